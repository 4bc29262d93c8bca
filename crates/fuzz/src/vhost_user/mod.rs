//! The fuzzer `vhost_user`: any sequence of messages, for a real disk or NIC on its real threads,
//! while the guest uses the rings and the front end spoils and shrinks its files.
//!
//! Each reply must be the one that is due. The back end may hang up only on a front end that has
//! misbehaved, and must say why. It writes only to memory that was shared. In the end the device must
//! work again after a reset, and leave no descriptor and no mapping behind.

mod backend;
mod message;
mod probe;
mod session;
mod vm;

use std::fs::File;
use std::os::unix::fs::FileExt;

use skvm_iocore::{Home, ring_bell};
use skvm_vring::feature_word;
use vhost::vhost_user::message::FrontendReq as Req;
use virtio_bindings::virtio_config::{VIRTIO_F_IN_ORDER, VIRTIO_F_RING_PACKED, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_MRG_RXBUF,
};
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;

use self::backend::{Backend, Host, RINGS};
use self::message::{Message, Spares};
use self::probe::{probe, until};
use self::session::Session;
use self::vm::{BUFFERS, LOG_ALL, PROTOCOL_FEATURES, RING_AREA, Vm};
use crate::block::Request;
use crate::front;
use crate::input::Input;
use crate::offload::{MACS, packet};

const MAX_STEPS: usize = 40;

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// No other thread may open files meanwhile.
pub(crate) fn run(input: &mut Input<'_>) {
    // The engine keeps some for ever.
    drop(front::endpoint());
    let before = open_descriptors();
    let mut backend = Backend::new(input.flag());
    let mut script = Script {
        vm: Vm::new(features(input)),
        spares: Spares::new(),
        session: Session::new(backend.connect()),
        backend,
        has_shrunk: false,
        shares_more: false,
    };
    let last_features = features(input);
    for _ in 0..MAX_STEPS {
        if input.is_empty() {
            break;
        }
        script.step(input);
    }
    script.end(last_features);
    until("all descriptors are closed", || {
        open_descriptors() <= before
    });
}

fn features(input: &mut Input<'_>) -> u64 {
    let usual = [VIRTIO_F_VERSION_1, PROTOCOL_FEATURES];
    let others = [
        LOG_ALL,
        VIRTIO_F_RING_PACKED,
        VIRTIO_RING_F_EVENT_IDX,
        VIRTIO_F_IN_ORDER,
        VIRTIO_NET_F_MRG_RXBUF,
        VIRTIO_NET_F_CSUM,
        VIRTIO_NET_F_GUEST_CSUM,
    ];
    input.features(&[&others[..], &usual].concat()) ^ feature_word(&usual)
}

struct Script {
    backend: Backend,
    session: Session,
    vm: Vm,
    spares: Spares,
    /// From then on, the back end may hang up at any time.
    has_shrunk: bool,
    shares_more: bool,
}

impl Script {
    fn step(&mut self, input: &mut Input<'_>) {
        let Self { session, vm, .. } = self;
        let mut is_proper = !self.has_shrunk;
        match input.below(16) {
            0 | 1 => {
                vm.introduce(session);
                (0..=input.below(RINGS)).for_each(|index| vm.start(session, index));
                // It may have asked for journals of no size.
                is_proper &= session.inflight.is_none();
            }
            2..6 => self.use_ring(input),
            6..11 => {
                let message = Message::choose(vm, &self.spares, input);
                session.asks = input.flag();
                let bytes = session.announce(message.request, &message.payload);
                let (first, rest) = bytes.split_at(bytes.len() - input.below(bytes.len().min(16)));
                session.front.write(first, &message.fds);
                if !rest.is_empty() {
                    session.front.write(rest, &[]);
                }
                self.shares_more |= message.shares_more;
                is_proper = false;
            }
            11 => {
                // A reset, as QEMU does it.
                (0..RINGS as u64)
                    .for_each(|index| session.send(Req::GET_VRING_BASE, &[index], &[]));
                vm.features = features(input);
                vm.clear_rings();
            }
            12 | 13 => self.spoil(input),
            14 => {
                let endpoint = &self.backend.endpoint;
                match input.below(4) {
                    0 => endpoint.seat().move_to(Home::Thread).unwrap(),
                    1 => drop(endpoint.refresh()),
                    choice => endpoint.set_paused(choice == 3).unwrap(),
                }
            }
            _ => {
                // Too few to be a request that shares anything.
                let len = input.below(24);
                session.front.write(input.bytes(len), &[]);
                return self.reconnect();
            }
        }
        if !self.session.settle() {
            let why = self.backend.endpoint.report().failure;
            assert!(
                !is_proper || self.has_shrunk,
                "a proper front end was dropped: {why:?}"
            );
            self.reconnect();
        }
    }

    /// The front end keeps its journals.
    fn reconnect(&mut self) {
        self.session.front.hang_up();
        let inflight = self.session.inflight.take();
        self.session = Session::new(self.backend.connect());
        self.session.inflight = inflight;
    }

    /// Offers a request, a frame or a buffer for one.
    fn use_ring(&mut self, input: &mut Input<'_>) {
        let (Vm { ram, rings, .. }, index) = (&mut self.vm, input.below(RINGS));
        let (mut bytes, room) = match &self.backend.host {
            Host::Disk(_) => {
                let request = Request::choose(input, 512);
                (request.bytes, request.room)
            }
            Host::Nic(..) if index % 2 == 1 => (packet(input, MACS[0], 12), 0),
            Host::Nic(..) => (Vec::new(), input.pick(&[2048, 64, 4])),
        };
        bytes.truncate(4096);
        let at = BUFFERS.start + 64 * input.below(200);
        ram.write(at, &bytes);
        let middle = at + bytes.len();
        let [readable, writable] = [at..middle, middle..middle + room.min(4096)]
            .map(|buffer| Vec::from_iter((!buffer.is_empty()).then_some(buffer)));
        for _ in 0..input.pick(&[1, 1, 8]) {
            rings[index].offer(ram, &readable, &writable);
        }
        if let (Host::Nic(tap, _), true) = (&self.backend.host, bytes.is_empty()) {
            tap.send(&packet(input, MACS[1], 12));
        }
        ring_bell(&self.vm.kick);
    }

    /// Writes to a file that the back end may have mapped, or shrinks it.
    fn spoil(&mut self, input: &mut Input<'_>) {
        let given = self.session.inflight.as_ref().map(|(_, file)| file);
        let journals = given.unwrap_or(&self.spares.journals);
        let (memory, log) = (&self.vm.ram.file, &self.vm.log);
        if input.rarely() {
            let file: &File = input.pick(&[memory, log, &self.spares.journals]);
            file.set_len(4096 * input.below(3) as u64).unwrap();
            self.has_shrunk = true;
        } else {
            let (file, start) = input.pick(&[(memory, RING_AREA.start), (journals, 0)]);
            let at = start + 2 * (usize::from(input.u16()) % 2048);
            // The back end's own file cannot grow.
            let _ = file.write_at(&input.number16().to_le_bytes(), at as u64);
            ring_bell(&self.vm.kick);
        }
    }

    fn end(mut self, features: u64) {
        if self.has_shrunk {
            self.reconnect();
        }
        let last = probe(&self.backend, &mut self.session, features);
        self.session.front.hang_up();
        self.backend.check();
        until("all memory is unmapped", || {
            !last.is_mapped() && !self.vm.is_mapped()
        });
        if !self.shares_more && !self.has_shrunk {
            self.vm.ram.accept(RING_AREA.start..BUFFERS.end);
            self.vm.ram.check("the memory that was never shared");
        }
    }
}

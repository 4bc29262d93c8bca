//! Two guests on one switch, each with a NIC and a disk.

use std::net::Ipv4Addr;

use skvm_control::config::RingLayout;
use skvm_control::status::State;
use skvm_rig::daemon::Daemon;
use skvm_rig::guest::Guest;
use skvm_rig::guest::checks::{self, Payload};

use crate::host::{self, Images, Mode};
use crate::soak;

/// One guest on each layout, so that traffic both ways tries each as sender and as receiver.
pub const BOTH_LAYOUTS: [RingLayout; 2] = [RingLayout::Split, RingLayout::Packed];

pub const NICS: [&str; 2] = ["a", "b"];
pub const DISKS: [&str; 2] = ["a-disk", "b-disk"];
pub const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2)];

/// The size of a disk, and of the payload that fills it.
const MIB: u32 = 4;

pub struct Pair {
    pub guests: [Guest; 2],
    pub daemon: Daemon,
    pub images: Images,
    mode: Mode,
    layouts: [RingLayout; 2],
}

impl Pair {
    pub fn boot(mode: Mode, layouts: [RingLayout; 2]) -> Self {
        let images = Images::new();
        let mut config = String::new();
        for side in [0, 1] {
            let ring = format!("ring = {}", serde_json::json!(layouts[side]));
            config += &host::net(NICS[side], ADDRESSES[side].octets()[3], &ring);
            config += &images.disk(DISKS[side], MIB, &ring);
        }
        let daemon = host::serve(mode, &config);
        let mut pair = Self {
            guests: [0, 1].map(|side| start(&daemon, side)),
            daemon,
            images,
            mode,
            layouts,
        };
        pair.set_address(0);
        pair.set_address(1);
        pair
    }

    /// Starts a new QEMU in the place of one that has died.
    pub fn start_again(&mut self, side: usize) {
        self.guests[side] = start(&self.daemon, side);
    }

    /// Needed after each boot.
    pub fn set_address(&mut self, side: usize) {
        checks::set_address(&mut self.guests[side], "eth0", ADDRESSES[side]).unwrap();
    }

    /// One guest pings the other, streams to it, and fills its own disk. Gives what it wrote.
    pub fn verify(&mut self, side: usize) -> Payload {
        let [guest, peer] = self.guests.get_disjoint_mut([side, 1 - side]).unwrap();
        let payload = Payload::new(guest, MIB).unwrap();
        checks::ping(guest, ADDRESSES[1 - side], 5, 1400).unwrap();
        checks::stream(&payload, guest, peer, ADDRESSES[1 - side]).unwrap();
        checks::write_disk(guest, "/dev/vda").unwrap();
        checks::read_disk(&payload, guest, "/dev/vda").unwrap();
        assert_eq!(self.images.digest(DISKS[side]), payload.digest);

        let polled = self.mode == Mode::PollingCore;
        for name in [NICS[side], DISKS[side]] {
            let device = self.daemon.device(name).unwrap();
            assert_eq!(device.state, State::Running, "{device:?}");
            assert_eq!(device.ring, Some(self.layouts[side]), "{device:?}");
            assert_eq!(device.cpus, polled.then(host::io_cpu).as_slice());
        }
        host::assert_no_faults(&self.daemon);
        payload
    }
}

fn start(daemon: &Daemon, side: usize) -> Guest {
    let spec = host::guest(daemon, &[NICS[side], DISKS[side]]);
    let spec = spec.kernel_arg("memhp_default_state=online");
    let spec = spec.qemu_args(["-m", "256M,slots=2,maxmem=1G"]);
    soak::equip(spec).start().unwrap()
}

//! One tenant that misbehaves in every way that we know.

use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use skvm_control::guard::{Report, ResponseState, State};
use skvm_rig::cache_feed::Feed;
use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::feature::{INDIRECT, MERGEABLE};
use skvm_rig::front::frame::numbered;
use skvm_rig::front::nic::Header;
use skvm_rig::front::rdma::Adapter;
use skvm_rig::front::wire;
use skvm_rig::guard::{Guard, Tenant};

use crate::attacks::{post_anything, rewrite, scribble};
use crate::flood::Flood;
use crate::garble::{send_each_malformed_message, send_random_messages};
use crate::honest;
use crate::host::{Host, IMAGE_LEN, LAYOUTS, SKVM, Setup, mac};
use crate::traffic::{Background, frame, random};
use crate::traps::{ON_BOTH_LAYOUTS, ON_SPLIT_RINGS, Target, spring};
use crate::wild_commands::command_anything;

const NIC: &str = "bad";
const DISK: &str = "bad-disk";
/// Ten times the default limit, and still over it under the cache guard's throttle.
const FLOOD: u32 = 4_200_000;

type Misdeed = fn(&Villain, &Host, &Guard, u64);

pub const MISDEEDS: [(&str, Misdeed); 12] = [
    ("it breaks its rings", |_, host, _, _| break_rings(host)),
    ("it sends malformed messages", |_, host, _, round| {
        garble(host, round)
    }),
    ("it floods its virtual function", Villain::flood_function),
    ("it forges frames", |_, host, _, round| {
        forge_frames(host, round)
    }),
    ("it posts any work requests", |_, host, _, round| {
        abuse_verbs(host, round, post_anything)
    }),
    ("it spies through the cache", Villain::spy),
    ("it asks its disk for anything", |_, host, _, round| {
        abuse_disk(host, round)
    }),
    ("it scribbles on its RDMA rings", |_, host, _, round| {
        abuse_verbs(host, round, scribble)
    }),
    (
        "it takes its memory away, goes deaf, and dies",
        |_, host, _, _| vanish(host),
    ),
    ("it gives any RDMA commands", |_, host, _, round| {
        abuse_verbs(host, round, command_anything)
    }),
    ("it rewrites requests under way", |_, host, _, round| {
        abuse_verbs(host, round, rewrite)
    }),
    ("it floods all its devices", |villain, host, _, _| {
        villain.flood(host).frames.expect_progress()
    }),
];

/// To the guards it is a process that counts writes, beside a victim, and a recording of their cache counts.
pub struct Villain {
    spy: Tenant,
    victim: Tenant,
    feed: Feed,
}

/// They go on until this is dropped, or the daemon dies.
pub struct Floods {
    frames: Background,
    _verbs: (Flood, [Adapter; 2]),
}

impl Villain {
    pub fn new() -> Self {
        let [spy, victim] =
            ["spy", "victim"].map(|name| Tenant::start(SKVM.as_ref(), name).unwrap());
        Self {
            spy,
            victim,
            feed: Feed::start("spy", "victim").unwrap(),
        }
    }

    fn victim(&self) -> String {
        format!("[[vm]]\nname = 'victim'\npid = {}\n", self.victim.pid())
    }

    pub fn devices(&self, setup: Setup) -> Setup {
        let setup = setup.section(&(self.victim() + &self.spy.config("")));
        let setup = [NIC, "peer", "flooder"]
            .iter()
            .fold(setup, |it, name| it.net(name, "vlan = 20"));
        setup
            .disk(DISK, "")
            .rdma("a", "network = 'bad'")
            .rdma("b", "network = 'bad'")
    }

    /// The guards' config.
    pub fn guards(&self) -> String {
        format!(
            "{}{}[guard]\nthrottle = 'signals'\n[guard.cache]\nmode = 'reactive'\nscope = 'listed'\n\
             protect = ['victim']\nhold_seconds = 1\nthrottle_percent = 50\nreplay = {:?}\n",
            self.victim(),
            self.spy.config(""),
            self.feed.path()
        )
    }

    fn flood_function(&self, _: &Host, guard: &Guard, _: u64) {
        self.spy.write_at(FLOOD).unwrap();
        guard
            .wait_for(|it| it.functions[0].state == State::Throttled)
            .unwrap();
        self.spy.rate(Duration::from_millis(300)).unwrap();
        self.spy.write_at(0).unwrap();
    }

    fn spy(&self, _: &Host, guard: &Guard, _: u64) {
        let alarms = |it: &Report| {
            it.cache
                .iter()
                .flat_map(|it| &it.vms)
                .map(|it| it.alarms)
                .sum::<u64>()
        };
        let before = alarms(&guard.wait_for(|_| true).unwrap());
        self.feed.attack(true);
        let is_answered = |it: &Report| {
            let mut responses = it.cache.iter().flat_map(|it| &it.responses);
            alarms(it) > before && responses.any(|it| it.state == ResponseState::Active)
        };
        guard.wait_for(is_answered).unwrap();
        self.feed.attack(false);
    }

    #[expect(clippy::unused_self, reason = "it is the villain's doing")]
    pub fn flood(&self, host: &Host) -> Floods {
        // The last flood's connection may not have been torn down yet.
        host.expect_state("flooder", skvm_control::status::State::Waiting);
        let mut nic = host.nic("flooder", 0);
        let broadcast = numbered([0xff; 6], nic.mac, 0, 1500);
        let frames =
            Background::repeat(move || _ = (0..1000).try_for_each(|_| nic.send(&broadcast)));
        let mut adapters = ["a", "b"].map(|name| host.adapter(name));
        let [a, b] = &mut adapters;
        let mut flood = Flood::between(a, b);
        flood.begin();
        Floods {
            frames,
            _verbs: (flood, adapters),
        }
    }
}

fn break_rings(host: &Host) {
    let on_both = LAYOUTS
        .into_iter()
        .flat_map(|layout| ON_BOTH_LAYOUTS.iter().map(move |case| (layout, case)));
    for (layout, case) in on_both.chain(ON_SPLIT_RINGS.iter().map(|case| (0, case))) {
        let mut disk = host.disk(DISK, layout | INDIRECT);
        spring(host, DISK, &mut disk.connection, Target::Disk, case);
        let mut nic = host.nic(NIC, layout | INDIRECT | MERGEABLE);
        for target in [Target::Transmit, Target::Receive] {
            nic.connection.reset().unwrap();
            nic.connection.start().unwrap();
            spring(host, NIC, &mut nic.connection, target, case);
        }
    }
}

fn garble(host: &Host, round: u64) {
    for name in [NIC, DISK] {
        send_each_malformed_message(host, name);
        (0..20).for_each(|seed| send_random_messages(host, name, 20 * round + seed));
    }
}

/// To and as the honest NICs, in their VLAN too, and with any offload header.
fn forge_frames(host: &Host, round: u64) {
    let (mut nic, mut rng) = (host.nic(NIC, 0), Rng::with_seed(round));
    for _ in 0..500 {
        let honest = mac(rng.choice(honest::NICS).unwrap());
        let [to, from] = [[honest, [0xff; 6]], [honest, nic.mac]].map(|it| rng.choice(it).unwrap());
        let mut frame = numbered(to, from, 0, rng.usize(60..3000));
        for _ in 0..rng.u8(..3) {
            let vlan = rng.choice([0, honest::VLAN, 20]).unwrap().to_be_bytes();
            frame.splice(12..12, [0x81, 0, vlan[0], vlan[1]]);
        }
        let noise = Vec::from_iter((0..12).map(|_| if rng.bool() { 0 } else { rng.u8(..) }));
        let header = if rng.bool() {
            Header::default()
        } else {
            Header::from_bytes(&noise)
        };
        nic.send_on(0, header, &frame).unwrap();
    }
    nic.flush().unwrap();
}

fn abuse_disk(host: &Host, round: u64) {
    let (mut disk, end) = (host.disk(DISK, 0), IMAGE_LEN / 512);
    for far in random(round, 20, u64::MAX - end) {
        let sector = end + far % (1 << (far % 64));
        for request in [
            Request::read(sector, 4096),
            Request::write(sector, &[1; 4096]),
            Request::discard(sector, u32::MAX, 0),
            Request::write_zeroes(sector, 8, 0),
            Request::of_kind(99),
        ] {
            assert_ne!(disk.run(&request).unwrap().status, Status::Ok);
        }
    }
}

fn vanish(host: &Host) {
    let (nic, disk) = (host.nic(NIC, 0), host.disk(DISK, 0));
    for connection in [&nic.connection, &disk.connection] {
        connection.memory().regions()[0].file.set_len(0).unwrap();
        connection.queues.last().unwrap().kick.write(1).unwrap();
        wire::wait_for_hangup(connection.stream()).unwrap();
    }
    let mut deaf = wire::connect(&host.socket(NIC)).unwrap();
    deaf.set_write_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    while deaf
        .write_all(&wire::message(wire::Request::GET_FEATURES, &[]))
        .is_ok()
    {}
    drop(deaf);
    for _ in 0..5 {
        let (mut nic, mut disk) = (host.nic(NIC, 0), host.disk(DISK, 0));
        for block in 0..40 {
            nic.send(&frame(NIC, "peer")).unwrap();
            disk.submit(0, &Request::write(8 * block, &[1; 4096]))
                .unwrap();
        }
    }
}

/// The attacks check that their seeds reach enough cases, and these do.
fn abuse_verbs(host: &Host, round: u64, attack: fn(&mut Rng, &Host, &mut Adapter, &mut Adapter)) {
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    attack(&mut Rng::with_seed(100 + round % 60), host, &mut a, &mut b);
}

//! Synthetic tenants that check every byte: four NICs, four disks and two RDMA adapters.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use skvm_rig::front::feature::{EVENT_IDX, FLUSH, INDIRECT, MERGEABLE, PACKED};
use skvm_rig::front::frame::numbered;
use skvm_rig::front::rdma::{Adapter, CompletionQueue, Status};
use skvm_rig::front::{Options, PATIENCE};

use crate::adapters::{gid, options};
use crate::conversation::Conversation;
use crate::host::{Guest, Host, Setup};
use crate::outages::Outages;
use crate::root;
use crate::scribe::Scribe;
use crate::traffic::Background;

pub const NICS: [&str; 4] = ["split-a", "split-b", "packed-a", "packed-b"];
pub const VLAN: u16 = 10;
pub const DISKS: [&str; 4] = ["direct", "cached", "packed", "qcow2"];
pub const ADAPTERS: [&str; 2] = ["near", "far"];
const BATCH: u64 = 32;
/// They leave the two CPUs of a small machine to the others.
const REST: Duration = Duration::from_millis(5);
const LIMIT: &str = "max_iops = 3000";

pub fn devices(setup: Setup, images: &Path) -> Setup {
    let image = images.join("qcow2");
    root::run("qemu-img create -q -f qcow2 -o size=8M", &[&image]);
    let setup = NICS
        .iter()
        .fold(setup, |it, name| it.net(name, &format!("vlan = {VLAN}")));
    let setup = ADAPTERS
        .iter()
        .fold(setup, |it, name| it.rdma(name, "network = 'honest'"));
    setup
        .disk("direct", LIMIT)
        .disk("cached", &format!("direct = false\n{LIMIT}"))
        .disk("packed", LIMIT)
        .disk_at("qcow2", &image, &format!("format = 'qcow2'\n{LIMIT}"))
}

pub struct Honest {
    frames: [Background; 2],
    verbs: Background,
    scribes: Vec<Scribe>,
}

impl Honest {
    pub fn start(host: &Host, outages: &Outages) -> Self {
        let frames = [(0, EVENT_IDX), (2, PACKED | MERGEABLE)].map(|(at, features)| {
            let names = [NICS[at], NICS[at + 1]];
            let mut link = Link {
                nics: names.map(|it| host.nic(it, features)),
                sockets: names.map(|it| host.socket(it)),
                outages: outages.clone(),
                kills: 0,
                sent: 0,
            };
            Background::repeat(move || link.round())
        });
        let scribes = DISKS
            .iter()
            .zip([0, INDIRECT, PACKED, EVENT_IDX])
            .map(|(name, features)| {
                let options = Options {
                    queue_size: 512,
                    ..Options::with(features | FLUSH)
                };
                Scribe::start(host.disk_with(name, &options), host.socket(name))
            });
        Self {
            frames,
            verbs: converse(ADAPTERS.map(|it| host.socket(it)), outages.clone()),
            scribes: scribes.collect(),
        }
    }

    #[track_caller]
    pub fn expect_progress(&self) {
        self.frames
            .iter()
            .chain([&self.verbs])
            .for_each(Background::expect_progress);
        self.scribes.iter().for_each(Scribe::expect_progress);
    }

    pub fn finish(self, host: &Host) {
        let frames: u64 = self
            .frames
            .map(Background::finish)
            .iter()
            .map(|it| it * BATCH)
            .sum();
        let requests: u64 = self.scribes.iter().map(Scribe::completed).sum();
        println!(
            "verified: {frames} frames, {requests} disk requests, {} rounds of RDMA",
            self.verbs.finish()
        );
        self.scribes.into_iter().for_each(|it| _ = it.finish());
        for name in [&NICS[..], &DISKS, &ADAPTERS].concat() {
            host.expect_counters(name, &[("faults", 0), ("protocol_errors", 0)]);
        }
    }
}

/// Two NICs that take turns to send. Any frame of a stranger's fails them.
struct Link {
    nics: [Guest; 2],
    sockets: [PathBuf; 2],
    outages: Outages,
    /// Those that it has recovered from.
    kills: u64,
    sent: u64,
}

impl Link {
    fn frame(&self, number: u64) -> Vec<u8> {
        let side = usize::from(number / BATCH % 2 == 1);
        let len = 60 + number * 37 % 1455;
        numbered(
            self.nics[1 - side].mac,
            self.nics[side].mac,
            number,
            len.try_into().unwrap(),
        )
    }

    fn round(&mut self) {
        let side = usize::from(self.sent / BATCH % 2 == 1);
        let batch = Vec::from_iter((self.sent..self.sent + BATCH).map(|it| self.frame(it)));
        let outcome = batch.iter().try_for_each(|it| self.nics[side].send(it));
        let (mut arrived, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        while arrived.len() < batch.len() && self.outages.kills() == self.kills {
            assert!(
                outcome.is_ok() && Instant::now() < deadline,
                "{} frames came: {outcome:?}",
                arrived.len()
            );
            sleep(REST);
            arrived.extend(self.nics[1 - side].arrived());
        }
        self.sent += BATCH;
        if self.outages.kills() == self.kills {
            assert!(arrived == batch, "frames {}.. are wrong", self.sent - BATCH);
            return;
        }
        // Some may be lost now, and the last ones may come twice. None may be changed.
        let outages = self.outages.clone();
        let _calm = outages.calm();
        self.kills = outages.kills();
        for (nic, socket) in self.nics.iter_mut().zip(&self.sockets) {
            nic.connection.reconnect(socket).unwrap();
        }
        self.nics.iter_mut().for_each(|it| it.flush().unwrap());
        arrived.extend(self.nics.iter_mut().flat_map(Guest::arrived));
        let recent = Vec::from_iter(
            (self.sent.saturating_sub(3 * BATCH)..self.sent).map(|it| self.frame(it)),
        );
        assert!(
            arrived.iter().all(|it| recent.contains(it)),
            "a frame changed in a kill"
        );
    }
}

/// An outage ends their connection, as documented, and they make a new one.
fn converse(sockets: [PathBuf; 2], outages: Outages) -> Background {
    let mut session = None;
    Background::repeat(move || {
        let (known, _, conversation) = session.get_or_insert_with(|| {
            let _calm = outages.calm();
            let [mut near, mut far] = [0, 1].map(|at| {
                Adapter::connect(&sockets[at], &options(ADAPTERS[at]), gid(ADAPTERS[at])).unwrap()
            });
            let conversation = Conversation::between(&mut near, &mut far);
            (outages.all(), [near, far], conversation)
        });
        let deadline = Instant::now() + PATIENCE;
        let next = |queue: &mut CompletionQueue| loop {
            let (done, is_excused) = (queue.poll().unwrap(), outages.all() != *known);
            match done {
                Some(done) if done.status == Status::Success || !is_excused => return Some(done),
                _ if is_excused => return None,
                _ => assert!(Instant::now() < deadline, "an RDMA request did not end"),
            }
            sleep(REST);
        };
        conversation.begin();
        if conversation.end_by(next).is_none() {
            session = None;
        }
    })
}

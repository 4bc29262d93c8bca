//! A device that dies between any two stores, again and again, under an independent driver.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fastrand::Rng;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, memfd_create};
use skvm_rig::front::feature::{IN_ORDER, PACKED};
use skvm_rig::front::memory::START;
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::{self, Memory};

use super::*;
use crate::word::mortal::{Death, die_after};
use crate::{Chain, GuestAddress, HeldChain, JournalFile, Layout, Queue, Region, RegionSpec};

const MEMORY: u64 = 1 << 20;
const TABLES: u64 = START + MEMORY / 2;

struct World {
    driver: front::Ring,
    memory: Arc<GuestMemory>,
    spec: QueueSpec,
    file: File,
    journals: JournalFile,
    keeper: Keeper,
    rng: Rng,
    /// The number of each chain that the device has not given back, by id.
    out: BTreeMap<u16, u32>,
    posted: u32,
}

/// A chain says its number by its lengths, which a recovery must keep.
fn number(chain: Chain<'_>) -> u32 {
    assert_eq!(chain.readable(), chain.writable());
    chain.readable()
}

impl World {
    fn new(seed: u64, size: u16, features: u64, keeper: Keeper) -> Self {
        let guest = Memory::new(MEMORY).unwrap();
        let alarm = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        let spec = RegionSpec {
            guest: GuestAddress(START),
            user: guest.user_address(START),
            len: MEMORY,
            offset: 0,
        };
        let region = Region::map(guest.regions()[0].file.as_fd(), spec, alarm.clone()).unwrap();
        let driver = front::Ring::new(&guest, size, features);
        let (areas, len) = (driver.areas(), JournalFile::len(1, size));
        let file = File::from(memfd_create("journal", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(len).unwrap();
        Self {
            memory: Arc::new(GuestMemory::default().with(region).unwrap()),
            spec: QueueSpec {
                features,
                size: size.into(),
                descriptors: guest.user_address(areas.descriptors),
                driver: guest.user_address(areas.driver),
                device: guest.user_address(areas.device),
            },
            journals: JournalFile::map(file.as_fd(), 0, len, size, alarm).unwrap(),
            rng: Rng::with_seed(seed),
            out: BTreeMap::new(),
            posted: 0,
            driver,
            file,
            keeper,
        }
    }

    fn post(&mut self) {
        for _ in 0..self.rng.u16(..=self.driver.size()) {
            let number = self.posted + 1;
            let mut buffers = vec![Buffer::readable(START, 0); self.rng.usize(..2)];
            buffers.extend([
                Buffer::readable(START, number),
                Buffer::writable(START, number),
            ]);
            let table = TABLES + 64 * u64::from(self.driver.next_id());
            let added = match self.rng.bool() {
                true => self.driver.add(&buffers),
                false => self.driver.add_indirect(table, &buffers),
            };
            let Ok(id) = added else { break };
            self.out.insert(id, number);
            self.posted = number;
        }
        self.driver.publish();
    }

    /// The driver itself refuses a chain that comes back twice.
    fn reap(&mut self) {
        while let Some(used) = self.driver.take().unwrap() {
            assert_eq!(self.out.remove(&used.id), Some(used.len));
        }
    }

    /// What QEMU says after a crash: a split ring's used index, and for a packed one, nothing new.
    fn claimed(&mut self) -> u32 {
        self.reap();
        match Layout::of(self.spec.features) {
            Layout::Split => self.driver.base(),
            Layout::Packed => Layout::Packed.start(),
        }
    }

    fn start(&mut self) -> Queue {
        let (claimed, spec) = (self.claimed(), self.spec);
        let journal = self.journals.journal(0, &spec, 7).unwrap();
        let position = recover(&self.memory, &spec, claimed, Some((&journal, self.keeper)));
        let mut queue = Queue::new(self.memory.clone(), spec, position.unwrap()).unwrap();
        queue.keep(journal);
        self.reap();
        queue
    }

    /// All that is out must be offered to `queue`: once, unchanged, and oldest first.
    fn expect_all(&self, queue: &mut Queue) {
        queue.fetch(usize::MAX).unwrap();
        let staged: Vec<_> = queue.staged().map(|it| (number(it), it.id())).collect();
        let out: BTreeSet<_> = self.out.iter().map(|(&id, &number)| (number, id)).collect();
        assert_eq!(staged, Vec::from_iter(out));
    }

    fn live(&mut self) -> ! {
        let mut queue = self.start();
        self.expect_all(&mut queue);
        let mut held: Vec<HeldChain> = Vec::new();
        loop {
            self.post();
            let staged = queue.fetch(self.rng.usize(1..40)).unwrap();
            for _ in 0..self.rng.usize(..=staged) {
                if self.keeper == Keeper::BackEnd {
                    let written = number(queue.staged().next().unwrap());
                    queue.complete(written);
                } else {
                    held.push(HeldChain::default());
                    queue.hold(held.last_mut().unwrap());
                }
            }
            self.rng.shuffle(&mut held);
            for mut chain in held.split_off(self.rng.usize(..=held.len())) {
                let written = number(chain.chain());
                queue.finish(&mut chain, written);
            }
            queue.publish();
            if self.rng.u8(..8) == 0 {
                held.drain(..)
                    .for_each(|mut chain| queue.abandon(&mut chain));
                queue.position();
                self.reap();
                self.expect_all(&mut queue);
            } else if self.rng.bool() {
                self.reap();
            }
        }
    }

    fn live_and_die(&mut self) {
        die_after(Some(self.rng.u32(..12 * self.spec.size)));
        let end = catch_unwind(AssertUnwindSafe(|| self.live())).unwrap_err();
        assert!(end.is::<Death>(), "after {} chains", self.posted);
        // The guest knows nothing of it.
        if self.rng.bool() {
            self.reap();
            self.post();
        }
    }
}

#[test]
fn whenever_a_device_dies_each_chain_is_used_once_and_in_order() {
    let disks = [0, PACKED].map(|features| (features, Keeper::FrontEnd));
    let nics = [PACKED, PACKED | IN_ORDER].map(|features| (features, Keeper::BackEnd));
    for (seed, (features, keeper)) in (1..).zip(disks.into_iter().chain(nics)) {
        for size in [4, 8, 32] {
            let mut world = World::new(seed, size, features, keeper);
            (0..3000).for_each(|_| world.live_and_die());
            assert!(world.posted > 1000, "{}", world.posted);
        }
    }
}

#[test]
fn a_nic_that_was_reset_while_the_daemon_was_away_starts_afresh() {
    let mut tried = 0;
    for seed in 0..300 {
        let mut world = World::new(seed, 8, PACKED, Keeper::BackEnd);
        (0..5).for_each(|_| world.live_and_die());
        world.start();
        // Where the last chain straddles the ring's end, a fresh ring can look the same.
        let past = world
            .journals
            .journal(0, &world.spec, 7)
            .unwrap()
            .read()
            .unwrap();
        if past.used.wrapping_sub(0x8000) < past.latest {
            continue;
        }
        world.driver.reset();
        world.out.clear();
        world.post();
        let mut queue = world.start();
        world.expect_all(&mut queue);
        tried += 1;
    }
    assert!(tried > 200, "{tried}");
}

#[test]
fn a_packed_ring_without_its_journal_asks_for_a_reset() {
    let mut world = World::new(1, 32, PACKED, Keeper::BackEnd);
    let mut queue = world.start();
    world.driver.add(&[Buffer::readable(START, 1)]).unwrap();
    world.driver.publish();
    queue.fetch(1).unwrap();
    queue.complete(0);
    queue.publish();
    let strangers = world.journals.journal(0, &world.spec, 8).unwrap();
    for journal in [None, Some((&strangers, Keeper::BackEnd))] {
        let found = recover(&world.memory, &world.spec, Layout::Packed.start(), journal);
        assert_eq!(found, Err(RingError::Lost));
    }
}

#[test]
fn whatever_a_front_end_writes_into_a_journal_does_no_harm() {
    for seed in 0..3000_u32 {
        let features = [0, PACKED][seed as usize % 2];
        let mut world = World::new(seed.into(), 8, features, Keeper::FrontEnd);
        (0..3).for_each(|_| world.live_and_die());

        for _ in 0..world.rng.u8(1..6) {
            let byte = [world.rng.u8(..), world.rng.u8(..9), 0xff][world.rng.usize(..3)];
            let at = world.rng.u64(40..JournalFile::len(1, 8));
            world.file.write_all_at(&[byte], at).unwrap();
        }
        let journal = world.journals.journal(0, &world.spec, 7).unwrap();
        let kept = Some((&journal, Keeper::FrontEnd));
        if let Ok(position) = recover(&world.memory, &world.spec, 0, kept) {
            let mut queue = Queue::new(world.memory.clone(), world.spec, position).unwrap();
            queue.keep(journal);
            let staged = queue.fetch(usize::MAX).unwrap_or(0);
            assert!(staged <= 8);
            (0..staged).for_each(|_| queue.hold(&mut HeldChain::default()));
        }
    }
}

#[test]
fn the_journal_of_version_1_is_laid_out_as_documented() {
    let mut world = World::new(1, 4, PACKED, Keeper::FrontEnd);
    let mut queue = world.start();
    world.driver.add(&[Buffer::writable(START, 5)]).unwrap();
    world.driver.add(&[Buffer::writable(START + 8, 6)]).unwrap();
    world.driver.publish();
    queue.fetch(2).unwrap();
    let mut held = [(); 2].map(|()| HeldChain::default());
    held.iter_mut().for_each(|held| queue.hold(held));
    queue.finish(&mut held[0], 3);
    queue.publish();
    let mut words = [[0; 8]; 18];
    world
        .file
        .read_exact_at(words.as_flattened_mut(), 0)
        .unwrap();
    let QueueSpec {
        descriptors,
        device,
        ..
    } = world.spec;
    assert_eq!(&words[0], b"skvmjnl\x01");
    let words = words.map(u64::from_le_bytes);
    assert_eq!(
        words[1..6],
        [7, descriptors, device, 1 << 32 | 4, 0x0001_0001_0000_8001]
    );
    world.file.write_all_at(&[2], 7).unwrap();
    let newer = world.journals.journal(0, &world.spec, 7).unwrap();
    let found = recover(
        &world.memory,
        &world.spec,
        0,
        Some((&newer, Keeper::FrontEnd)),
    );
    assert_eq!(found, Err(RingError::Journal(2)));
    assert_eq!(words[8], 3 << 32 | 1 << 16);
    assert_eq!(
        (words[12], &words[15..]),
        (0, &[2 << 16 | 1, START + 8, 2 << 32 | 6][..])
    );
}

#[test]
fn a_nic_goes_on_wherever_qemu_began_to_drop_its_frames() {
    let serve = |queue: &mut Queue| {
        let staged = queue.fetch(usize::MAX).unwrap();
        (0..staged).for_each(|_| queue.complete(0));
        queue.publish();
        queue.position()
    };
    for (sent, missed) in (0..16).flat_map(|sent| (0..4).map(move |missed| (sent, missed))) {
        let mut world = World::new(1, 8, PACKED, Keeper::BackEnd);
        let offer = |driver: &mut front::Ring, slots| {
            let id = driver.add(&vec![Buffer::readable(START, 1); slots]);
            driver.publish();
            id.unwrap()
        };
        let mut queue = world.start();
        for _ in 0..sent {
            offer(&mut world.driver, 1);
            serve(&mut queue);
            world.driver.take().unwrap().unwrap();
        }
        let waiting = [1, 2, 1, 2].map(|slots| offer(&mut world.driver, slots));
        let serial = (sent + [0, 1, 3, 4][missed]) % 16;
        let believed = if serial < 8 {
            0x8000 + serial
        } else {
            serial - 8
        };
        let claimed = serve(&mut Queue::new(world.memory.clone(), world.spec, believed).unwrap());

        let journal = world.journals.journal(0, &world.spec, 7).unwrap();
        let kept = Some((&journal, Keeper::BackEnd));
        let found = recover(&world.memory, &world.spec, claimed, kept);
        assert_eq!(found, Ok(claimed), "{sent} sent, {missed} missed");
        let back = std::iter::from_fn(|| Some(world.driver.take().unwrap()?.id));
        assert_eq!(Vec::from_iter(back), waiting);
    }
}

//! Each lane's statistics, in memory that the worker shares with the manager.
//!
//! So a sample costs the I/O threads nothing but a cache line, and wakes no thread of the worker's.
//! The manager takes what it reads as mere numbers: a broken worker can mislead it, and no more.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, ptr, slice};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use skvm_host::cpu::Cpu;

use crate::clock::Nanos;
use crate::lane::Work;
use crate::sync::lock;

/// The position that a free gauge shows.
const NOBODY: u32 = 0xffff;

/// What has been done for one lane, and for those that had its key before. The counts only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The time spent on useful work, in nanoseconds.
    pub busy_ns: u64,
    /// Frames or requests.
    pub operations: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The turns that served any.
    pub batches: u64,
    /// For each of those, the time since the thread had last looked at the lane, in nanoseconds.
    pub delay_ns: u64,
    /// How often a limit has held it back.
    pub holds: u64,
}

/// Where a lane is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Post {
    /// The id of its thread.
    pub thread: u32,
    /// The CPU, if that thread is an I/O core.
    pub core: Option<Cpu>,
    /// Whether the operator chose this.
    pub pinned: bool,
}

/// One lane's cache line. Only the thread that has the lane adds to it.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Gauge {
    /// Its tenancy, above the device's position, in 16 bits each; and below them the lane's key.
    id: AtomicU64,
    /// A [`Post`], or zero: the thread, above the CPU plus one, above one bit for `pinned`.
    post: AtomicU64,
    busy_ns: AtomicU64,
    operations: AtomicU64,
    bytes: AtomicU64,
    batches: AtomicU64,
    delay_ns: AtomicU64,
    holds: AtomicU64,
}

/// With one writer, this needs no locked instruction.
#[inline]
fn add(total: &AtomicU64, amount: u64) {
    total.store(total.load(Relaxed).wrapping_add(amount), Relaxed);
}

fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, (word & 0xffff_ffff) as u32)
}

impl Gauge {
    #[inline]
    pub(crate) fn count(&self, work: Work, waited: Nanos, spent: Nanos) {
        add(&self.busy_ns, spent);
        if work.operations > 0 {
            add(&self.operations, work.operations);
            add(&self.bytes, work.bytes);
            add(&self.batches, 1);
            add(&self.delay_ns, waited);
        }
    }

    pub(crate) fn count_hold(&self) {
        add(&self.holds, 1);
    }

    pub(crate) fn set_post(&self, post: Option<Post>) {
        let word = post.map_or(0, |post| {
            let core = post.core.map_or(0, |cpu| cpu.0 as u64 + 1);
            u64::from(post.thread) << 32 | core << 1 | u64::from(post.pinned)
        });
        self.post.store(word, Relaxed);
    }

    /// The position of its device, and the key of its lane.
    pub fn id(&self) -> (u32, u32) {
        let (high, key) = halves(self.id.load(Relaxed));
        (high & NOBODY, key)
    }

    /// Changes each time that it is claimed, when its counts start again from zero.
    pub fn tenancy(&self) -> u32 {
        halves(self.id.load(Relaxed)).0 >> 16
    }

    fn set_id(&self, tenancy: u32, position: u32, key: u32) {
        let high = tenancy << 16 | position.min(NOBODY);
        self.id
            .store(u64::from(high) << 32 | u64::from(key), Relaxed);
    }

    /// Where its lane is served, if there is one now.
    pub fn post(&self) -> Option<Post> {
        let (thread, rest) = halves(self.post.load(Relaxed));
        (thread != 0).then(|| Post {
            thread,
            core: (rest as usize >> 1).checked_sub(1).map(Cpu),
            pinned: rest & 1 == 1,
        })
    }

    /// The counts so far.
    pub fn totals(&self) -> Totals {
        Totals {
            busy_ns: self.busy_ns.load(Relaxed),
            operations: self.operations.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            batches: self.batches.load(Relaxed),
            delay_ns: self.delay_ns.load(Relaxed),
            holds: self.holds.load(Relaxed),
        }
    }
}

/// The gauges of one worker. It stays mapped for as long as the process lives.
pub struct Board {
    /// How many gauges have ever been in use. It and `edition` have the place of a gauge, before
    /// the first.
    used: &'static AtomicU64,
    edition: &'static AtomicU64,
    gauges: &'static [Gauge],
    /// Those that have been given back.
    free: Mutex<Vec<&'static Gauge>>,
}

impl Board {
    /// Makes the file of a board with room for `lanes`. Only gauges in use take up memory.
    pub fn create(lanes: usize) -> io::Result<OwnedFd> {
        let file = memfd_create(
            "skvm-board",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        ftruncate(&file, ((lanes + 1) * size_of::<Gauge>()) as u64)?;
        // A worker that could shrink it could kill the supervisor with SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    /// Maps a file from [`create`](Self::create).
    pub fn map(file: impl AsFd) -> io::Result<Self> {
        let len = usize::try_from(fstat(&file)?.st_size).map_err(io::Error::other)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, aligned to a page, cannot shrink and is never removed.
        // A gauge is all atomics, so any bytes are one, and another process may change them.
        let all: &[Gauge] = unsafe {
            let base = mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0)?;
            slice::from_raw_parts(base.cast(), len / size_of::<Gauge>())
        };
        let (head, gauges) = all.split_first().ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self {
            used: &head.id,
            gauges,
            edition: &head.post,
            free: Mutex::default(),
        })
    }

    /// Changes whenever a gauge is claimed or given back.
    pub fn edition(&self) -> u64 {
        self.edition.load(Acquire)
    }

    /// The gauges that are or were in use. One that is free shows the position 65,535.
    pub fn gauges(&self) -> &'static [Gauge] {
        let used = usize::try_from(self.used.load(Acquire)).unwrap_or(usize::MAX);
        &self.gauges[..used.min(self.gauges.len())]
    }

    /// A new gauge, for the lane `key` of the device at `position`.
    pub(crate) fn claim(&self, position: u32, key: u32) -> io::Result<&'static Gauge> {
        let mut free = lock(&self.free);
        let gauge = free.pop().or_else(|| {
            let new = self.gauges.get(self.gauges().len())?;
            self.used.fetch_add(1, Release);
            Some(new)
        });
        let gauge = gauge.ok_or_else(|| io::Error::other("there is no room for its statistics"))?;
        gauge.set_id(gauge.tenancy() + 1, position, key);
        self.edition.fetch_add(1, Release);
        Ok(gauge)
    }

    /// Takes back a gauge that no lane has any more.
    pub(crate) fn release(&self, gauge: &'static Gauge) {
        gauge.set_id(gauge.tenancy(), NOBODY, 0);
        let Gauge {
            id: _,
            post,
            busy_ns,
            operations,
            bytes,
            batches,
            delay_ns,
            holds,
        } = gauge;
        for word in [post, busy_ns, operations, bytes, batches, delay_ns, holds] {
            word.store(0, Relaxed);
        }
        lock(&self.free).push(gauge);
        self.edition.fetch_add(1, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_mapping_counts_another_reads() {
        let file = Board::create(1).unwrap();
        let (worker, manager) = (Board::map(&file).unwrap(), Board::map(&file).unwrap());
        let gauge = worker.claim(7, u32::MAX).unwrap();
        assert!(worker.claim(7, 0).is_err());
        let work = Work {
            operations: 3,
            bytes: 180,
        };
        gauge.count(work, 20, 500);
        let [seen] = manager.gauges() else { panic!() };
        assert_eq!((seen.id(), seen.post()), ((7, u32::MAX), None));
        assert_eq!((seen.totals().bytes, seen.totals().delay_ns), (180, 20));
        for (core, pinned) in [(None, true), (Some(Cpu(0)), false), (Some(Cpu(8191)), true)] {
            let post = Some(Post {
                thread: 1 << 22,
                core,
                pinned,
            });
            gauge.set_post(post);
            assert_eq!(seen.post(), post);
        }
    }

    #[test]
    fn a_gauge_that_is_given_back_serves_the_next_lane_from_zero() {
        let board = Board::map(Board::create(1).unwrap()).unwrap();
        for position in 0..3 {
            let before = board.edition();
            let gauge = board.claim(position, 1).unwrap();
            assert_eq!(
                (gauge.id(), gauge.totals()),
                ((position, 1), Totals::default())
            );
            assert_ne!(board.edition(), before);
            assert_eq!(gauge.tenancy(), position + 1);
            gauge.count_hold();
            board.release(gauge);
        }
    }

    #[test]
    fn a_worker_can_neither_shrink_the_board_nor_point_past_it() {
        let file = Board::create(2).unwrap();
        assert!(ftruncate(&file, 0).is_err());
        let board = Board::map(&file).unwrap();
        board.used.store(u64::MAX, Relaxed);
        assert_eq!(board.gauges().len(), 2);
    }
}

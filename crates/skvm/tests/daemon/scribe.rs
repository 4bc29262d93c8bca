//! A guest that keeps its disk busy and checks every block, and whose QEMU reconnects.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use skvm_rig::front::disk::{Request, SECTOR, Status};
use skvm_rig::front::{Disk, Error, PATIENCE};

const BLOCK: u32 = 4096;
const BLOCKS: usize = 512;
const DEPTH: usize = 128;

#[derive(Debug, Default)]
pub struct Tally {
    pub reconnections: usize,
}

#[derive(Default)]
struct Shared {
    completed: AtomicU64,
    stop: AtomicBool,
}

pub struct Scribe {
    shared: Arc<Shared>,
    thread: JoinHandle<Tally>,
}

/// What a block holds after `version` writes.
fn contents(block: usize, version: u64) -> Vec<u8> {
    let word = version * (1 << 20 | block as u64);
    word.to_le_bytes().repeat(BLOCK as usize / 8)
}

impl Scribe {
    /// The image must be empty.
    pub fn start(disk: Disk, socket: PathBuf) -> Self {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        let thread = thread::spawn(move || write(disk, &socket, &theirs));
        Self { shared, thread }
    }

    pub fn completed(&self) -> u64 {
        self.shared.completed.load(Relaxed)
    }

    /// Waits for more requests to end than can have been waiting to be seen.
    #[track_caller]
    pub fn expect_progress(&self) {
        let (before, deadline) = (self.completed(), Instant::now() + PATIENCE);
        while self.completed() <= before + DEPTH as u64 {
            assert!(!self.thread.is_finished() && Instant::now() < deadline);
            thread::sleep(Duration::from_micros(300));
        }
    }

    /// Waits for every request, and reads every block back.
    pub fn finish(self) -> Tally {
        self.shared.stop.store(true, Relaxed);
        self.thread.join().unwrap()
    }
}

/// The driver itself refuses a request that ends twice, and a lost one stalls the end.
fn write(mut disk: Disk, socket: &Path, shared: &Shared) -> Tally {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut tally = Tally::default();
    let mut versions = [0; BLOCKS];
    let mut idle: Vec<_> = (0..BLOCKS).collect();
    // Each request's block, and whether it reads that.
    let mut flying = HashMap::new();
    let mut unchecked = None;
    loop {
        if shared.stop.load(Relaxed) && flying.is_empty() && unchecked.is_none() {
            unchecked = Some(0..BLOCKS);
        }
        while flying.len() < DEPTH {
            let (block, reads) = match &mut unchecked {
                Some(blocks) => match blocks.next() {
                    Some(block) => (block, true),
                    None => break,
                },
                None if shared.stop.load(Relaxed) => break,
                None => (idle.swap_remove(rng.usize(..idle.len())), rng.bool()),
            };
            let sector = block as u64 * u64::from(BLOCK) / SECTOR;
            versions[block] += u64::from(!reads);
            let request = match reads {
                true => Request::read(sector, BLOCK),
                false => Request::write(sector, &contents(block, versions[block])),
            };
            flying.insert(disk.submit(0, &request).unwrap(), (block, reads));
        }
        match (flying.is_empty(), &unchecked) {
            (true, Some(_)) => return tally,
            (true, None) => continue,
            (false, _) => {}
        }
        match disk.complete() {
            Ok(done) => {
                let (block, reads) = flying.remove(&done.ticket).unwrap();
                assert_eq!(done.status, Status::Ok);
                let is_right = !reads || done.data == contents(block, versions[block]);
                assert!(
                    is_right,
                    "block {block} is not its version {}",
                    versions[block]
                );
                idle.push(block);
                shared.completed.fetch_add(1, Relaxed);
            }
            Err(Error::Disconnected) => {
                let deadline = Instant::now() + PATIENCE;
                while let Err(error) = disk.connection.reconnect(socket) {
                    assert!(Instant::now() < deadline, "{error}");
                    thread::sleep(Duration::from_millis(2));
                }
                tally.reconnections += 1;
            }
            Err(error) => panic!("{error}, with {} requests out", flying.len()),
        }
    }
}

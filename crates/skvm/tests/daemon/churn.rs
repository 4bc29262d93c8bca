//! I/O cores that come and go under load. The test takes the supervisor's place, and gives a real
//! worker the manager's orders far more often than any policy would.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use skvm_control::channel;
use skvm_control::config::Config;
use skvm_control::enclosure::Label;
use skvm_control::message::{Reply, Request};
use skvm_control::order::{Order, Rearrangement, Start};
use skvm_control::positions::Positions;
use skvm_control::sample::QueueId;
use skvm_host::cpu::{self, Cpu};
use skvm_iocore::Board;
use skvm_rig::front::feature::{BLK_MQ, EVENT_IDX, FLUSH, IN_ORDER, PACKED};
use skvm_rig::front::{Disk, Nic, Options};

use crate::host::{Guest, SKVM, create_image, mac_text, scratch};
use crate::traffic::{Background, eventually, random, stream, write_and_verify};

const FRAMES: u64 = 200;
const BLOCKS: u64 = 32;

struct Worker {
    child: Child,
    socket: UnixStream,
    board: Board,
}

impl Worker {
    fn start(config: Config) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        let mut command = Command::new(SKVM);
        let child = command
            .arg("worker")
            // Or it would ask us for its io_urings.
            .env("SKVM_SECCOMP", "off")
            .stdin(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let board = Board::create(8).unwrap();
        let positions = Positions::of(&config);
        channel::send(&socket, &Start { config, positions }, &[board.as_fd()]).unwrap();
        assert_eq!(channel::receive::<Reply>(&socket).unwrap().0, Reply::Done);
        Self {
            child,
            socket,
            board: Board::map(board).unwrap(),
        }
    }

    fn ask(&self, order: &Order, fds: &[BorrowedFd]) -> Reply {
        let (ours, theirs) = UnixStream::pair().unwrap();
        channel::send(&self.socket, order, &[&[theirs.as_fd()], fds].concat()).unwrap();
        drop(theirs);
        channel::receive(&ours).unwrap().0
    }

    /// Hands the worker the front end that `connect` makes at `socket`.
    fn serve<T>(&self, socket: &Path, image: Option<&File>, connect: impl FnOnce(&Path) -> T) -> T {
        let listener = UnixListener::bind(socket).unwrap();
        let name = socket.file_name().unwrap().to_str().unwrap();
        let second = image.map_or(Label::Journal, |_| Label::Backing);
        let order = Order::Connect(name.into(), vec![Label::Socket, second]);
        thread::scope(|scope| {
            scope.spawn(|| {
                let front_end = listener.accept().unwrap().0;
                let journal = tempfile::tempfile().unwrap();
                let fds = [front_end.as_fd(), image.unwrap_or(&journal).as_fd()];
                assert_eq!(self.ask(&order, &fds), Reply::Done);
            });
            connect(socket)
        })
    }

    /// The CPUs of the threads that are named as I/O cores.
    fn core_threads(&self) -> Vec<Cpu> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let names = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("comm")).ok());
        let cpus = names.filter_map(|name| name.trim().strip_prefix("iocore-")?.parse().ok());
        cpus.map(Cpu).collect()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn churn(changes: usize) {
    let folder = scratch();
    let path = |name| folder.path().join(name);
    let nic = |name| format!("[[net]]\nname = '{name}'\nmac = '{}'\n", mac_text(name));
    // A limit that is seldom reached, so that lanes move while they are held back, too.
    let disk = "[[disk]]\nname = 'd'\npath = 'image'\nmax_iops = 20000";
    fs::write(
        path("config"),
        format!("[cores]\npoll_us = 20\n{}{}{disk}", nic("a"), nic("b")),
    )
    .unwrap();
    create_image(&path("image"));
    let worker = Worker::start(Config::load(&path("config")).unwrap());

    let [mut a, mut b] = [("a", EVENT_IDX), ("b", PACKED | IN_ORDER)].map(|(name, features)| {
        let connect = |socket: &Path| Nic::connect(socket, &Options::with(features)).unwrap();
        Guest::new(name, worker.serve(&path(name), None, connect))
    });
    let network = Background::repeat(move || {
        stream(&mut a, &mut b, FRAMES);
        stream(&mut b, &mut a, FRAMES);
    });
    let image = File::options()
        .read(true)
        .write(true)
        .open(path("image"))
        .unwrap();
    let options = Options {
        queues: 2,
        ..Options::with(FLUSH | BLK_MQ)
    };
    let mut disk = worker.serve(&path("d"), Some(&image), |it| {
        Disk::connect(it, &options).unwrap()
    });
    let storage = Background::repeat(move || write_and_verify(&mut disk, BLOCKS));
    storage.expect_progress();

    let (cpus, gauges) = (cpu::allowed().unwrap(), worker.board.gauges());
    assert_eq!(gauges.len(), 4);
    let mut dice = random(3, 5 * changes, 1 << 20).into_iter();
    let mut roll = |sides: usize| usize::try_from(dice.next().unwrap()).unwrap() % sides;
    let mut cores = Vec::new();
    for step in 0..changes {
        let mut change = Rearrangement::default();
        let cpu = cpus[roll(cpus.len().min(3))];
        if cores.contains(&cpu) {
            cores.retain(|core| *core != cpu);
            change.remove.push(cpu);
        } else {
            cores.push(cpu);
            assert_eq!(worker.ask(&Order::AddCore(cpu), &[]), Reply::Done);
        }
        // The queues that are not named must leave a removed core by themselves.
        for gauge in gauges.iter().skip(step % 2).step_by(2) {
            let (device, index) = gauge.id();
            change.moves.push((
                QueueId { device, index },
                cores.get(roll(cores.len() + 1)).copied(),
            ));
        }
        assert_eq!(
            worker.ask(&Order::Rearrange(change.clone()), &[]),
            Reply::Done
        );
        eventually("every queue was in its place", || {
            gauges.iter().all(|gauge| {
                let core = gauge.post().unwrap().core;
                match change
                    .moves
                    .iter()
                    .find(|(it, _)| (it.device, it.index) == gauge.id())
                {
                    Some(&(_, wanted)) => core == wanted,
                    None => core.is_none_or(|cpu| cores.contains(&cpu)),
                }
            })
        });
        if step % 100 == 0 {
            network.expect_progress();
            storage.expect_progress();
        }
    }

    let (frames, blocks) = (network.finish() * FRAMES, storage.finish() * BLOCKS);
    eventually("all was counted, and once", || {
        let counted = gauges.iter().map(|gauge| gauge.totals().operations);
        counted.sum::<u64>() == 2 * frames + 2 * blocks
    });
    cores.sort();
    eventually("the threads of removed cores had ended", || {
        let mut threads = worker.core_threads();
        threads.sort();
        threads == cores
    });
    let Reply::Status(status) = worker.ask(&Order::Answer(Request::Status), &[]) else {
        panic!("no status");
    };
    assert_eq!(status.io_cores.len(), cores.len());
    assert!(
        status
            .devices
            .iter()
            .all(|it| it.counters["moves"] > changes as u64 / 5)
    );
}

#[test]
fn cores_come_and_go_two_thousand_times_and_nothing_is_lost_or_reordered() {
    churn(2000);
}

#[test]
#[ignore = "slow: make test-full"]
fn cores_come_and_go_twenty_thousand_times_and_nothing_is_lost_or_reordered() {
    churn(20_000);
}

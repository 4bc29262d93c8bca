//! What the daemon tells its service manager, heard on a socket of the test's own.

use std::fs::{self, File};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use skvm_rig::daemon::Daemon;
use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::{Disk, Options, PATIENCE};
use tempfile::TempDir;

use crate::SKVM;
use crate::root::{freeze, isolate, mount, run};

const NIC: &str = "[[net]]\nname = 'a'\nmac = '52:54:00:00:00:01'\n";
const PERIOD: Duration = Duration::from_millis(100);

struct Manager {
    socket: UnixDatagram,
    name: String,
    _folder: TempDir,
}

impl Manager {
    fn new() -> Self {
        Self::named("")
    }

    /// With the `prefix` `@`, its socket is in the abstract namespace.
    fn named(prefix: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notify").display().to_string();
        let address = match prefix {
            "@" => SocketAddr::from_abstract_name(&path),
            _ => SocketAddr::from_pathname(&path),
        };
        Self {
            socket: UnixDatagram::bind_addr(&address.unwrap()).unwrap(),
            name: format!("{prefix}{path}"),
            _folder: folder,
        }
    }

    fn command(&self) -> Command {
        let mut skvm = Command::new(SKVM);
        skvm.env("NOTIFY_SOCKET", &self.name);
        skvm.env("WATCHDOG_USEC", PERIOD.as_micros().to_string());
        skvm
    }

    fn start(&self, config: &str) -> Daemon {
        let daemon = Daemon::start_with(self.command(), config).unwrap();
        assert_eq!(self.next(), "READY=1");
        daemon
    }

    fn next_within(&self, patience: Duration) -> Option<String> {
        self.socket.set_read_timeout(Some(patience)).unwrap();
        let mut message = [0; 512];
        let len =
            rustix::io::retry_on_intr(|| rustix::io::read(&self.socket, &mut message[..])).ok()?;
        Some(String::from_utf8(message[..len].to_vec()).unwrap())
    }

    fn next(&self) -> String {
        self.next_within(PATIENCE).expect("a message")
    }

    /// The messages up to a silence of three periods, or the first hundred.
    fn rest(&self) -> Vec<String> {
        let messages = std::iter::from_fn(|| self.next_within(3 * PERIOD));
        messages.take(100).collect()
    }
}

#[test]
fn it_says_that_it_is_ready_then_alive_then_stopping() {
    for prefix in ["", "@"] {
        let manager = Manager::named(prefix);
        let mut daemon = manager.start(&format!("{NIC}[[disk]]\nname = 'b'\npath = 'absent'"));
        assert_eq!(
            manager.next(),
            "WATCHDOG=1\nSTATUS=devices: 0 of 2 running, 1 failed; I/O cores: 0"
        );
        assert!(daemon.stop().unwrap().success());
        assert!(manager.rest().pop().unwrap().starts_with("STOPPING=1\n"));
    }
}

#[test]
fn an_upgrade_is_no_stop_and_the_new_program_feeds_the_watchdog() {
    let manager = Manager::new();
    let daemon = manager.start(NIC);
    run(&format!("{SKVM} upgrade --config"), &[&daemon.config()]);
    let mut messages = std::iter::repeat_with(|| manager.next()).take(100);
    let news = messages.find(|it| !it.starts_with("WATCHDOG=1\n"));
    assert_eq!(news.as_deref(), Some("READY=1"));
    assert!(manager.next().starts_with("WATCHDOG=1\n"));
}

#[test]
fn a_daemon_that_cannot_start_is_never_ready() {
    let manager = Manager::new();
    let first = Daemon::start(SKVM.as_ref(), NIC).unwrap();
    let mut second = manager.command();
    let output = second.args(["serve", "-c"]).arg(first.config()).output();
    assert_eq!(output.unwrap().status.code(), Some(2));
    assert_eq!(manager.rest(), [""; 0]);
}

#[test]
fn the_watchdog_starves_while_the_worker_does_not_answer() {
    let manager = Manager::new();
    let daemon = manager.start(NIC);
    let worker = Pid::from_raw(daemon.status().unwrap().worker_pid.cast_signed()).unwrap();
    kill_process(worker, Signal::STOP).unwrap();
    let meanwhile = manager.rest();
    kill_process(worker, Signal::CONT).unwrap();
    assert!(meanwhile.len() < 100, "it is still fed");
    assert!(manager.next().starts_with("WATCHDOG=1\n"));
}

#[test]
fn the_watchdog_is_fed_while_a_disk_stalls_and_its_move_waits() {
    if !isolate() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let medium = folder.path().join("medium");
    File::create(&medium).unwrap().set_len(16 << 20).unwrap();
    run("mke2fs -q -t ext4", &[&medium]);
    let volume = mount("-o loop", &medium, folder.path().join("live"));
    let image = volume.path.join("image");
    fs::write(&image, vec![0; 1 << 20]).unwrap();
    let manager = Manager::new();
    let daemon = manager.start(&format!(
        "[cores]\nmin = 1\nmax = 1\n[[disk]]\nname = 'slow'\npath = {image:?}"
    ));
    let mut disk = Disk::connect(&daemon.socket("slow"), &Options::with(0)).unwrap();

    let frozen = freeze(&volume);
    disk.submit(0, &Request::write(0, &[5; 4096])).unwrap();
    let mut mover = Command::new(SKVM);
    mover.args(["device", "move", "slow", "--to", "thread", "-c"]);
    // More than its socket can have kept from before.
    let queue = fs::read_to_string("/proc/sys/net/unix/max_dgram_qlen").unwrap();
    let expect_feeding = || {
        for _ in 0..queue.trim().parse::<usize>().unwrap() + 5 {
            assert!(manager.next().starts_with("WATCHDOG=1\n"));
        }
    };
    expect_feeding();
    let mut mover = mover.arg(daemon.config()).spawn().unwrap();
    expect_feeding();
    assert!(disk.try_complete().unwrap().is_none());
    drop(frozen);
    assert_eq!(disk.complete().unwrap().status, Status::Ok);
    assert!(mover.wait().unwrap().success());
}

#[test]
fn the_watchdog_of_another_process_is_not_fed() {
    let manager = Manager::new();
    let mut skvm = manager.command();
    skvm.env("WATCHDOG_PID", "1");
    let _daemon = Daemon::start_with(skvm, NIC).unwrap();
    assert_eq!(manager.next(), "READY=1");
    assert!(manager.next().starts_with("STATUS="));
}

#[test]
fn the_worker_is_not_told_of_the_service_manager() {
    let manager = Manager::new();
    let daemon = manager.start(NIC);
    let worker = daemon.status().unwrap().worker_pid;
    let environment = fs::read(format!("/proc/{worker}/environ")).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    assert!(!environment.contains("NOTIFY_SOCKET") && !environment.contains("WATCHDOG"));
}

#[test]
fn a_service_manager_that_has_gone_costs_only_a_warning() {
    let skvm = Manager::new().command();
    let daemon = Daemon::start_with(skvm, NIC).unwrap();
    assert!(daemon.log().contains("cannot tell the service manager"));
}

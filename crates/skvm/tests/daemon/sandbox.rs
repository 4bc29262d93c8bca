//! The real worker tries what it must not do: with all guards, with each alone, and with none.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::{EACCES, ENOENT, ENOSYS, EPERM};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use skvm_control::sandbox::{Sandbox, Seccomp};
use skvm_rig::daemon::Daemon;
use skvm_rig::front::disk::Request;
use skvm_rig::guest::Spec;
use tempfile::TempDir;

use crate::host::{Host, SKVM, Setup};
use crate::root::skip;
use crate::worker::Worker;

/// What the filter refuses and reports.
const CALLS: [&str; 9] = [
    "create",
    "tcp",
    "abstract-socket",
    "datagrams",
    "ioctl",
    "signal",
    "fork",
    "execute",
    "map-code",
];

/// What the worker tries to reach.
struct Bait {
    folder: TempDir,
    _listeners: (TcpListener, UnixListener),
}

impl Bait {
    fn new(wires: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = SocketAddr::from_abstract_name(folder.path().as_os_str().as_bytes()).unwrap();
        let port = tcp.local_addr().unwrap().port().to_string();
        for wire in wires.iter().chain(&["trespass"]) {
            fs::write(folder.path().join(wire), &port).unwrap();
        }
        let _listeners = (tcp, UnixListener::bind_addr(&name).unwrap());
        Self { folder, _listeners }
    }

    /// The worker keeps our user, so that only the sandbox stands in its way.
    fn command(&self, seccomp: &str) -> Command {
        let mut skvm = Command::new(SKVM);
        let keep_user = || {
            // Only root can, and only root's worker would become nobody.
            let _ = remove_capability_from_bounding_set(CapabilitySet::SETUID);
            Ok(())
        };
        // SAFETY: that is one system call.
        unsafe { skvm.pre_exec(keep_user) };
        skvm.env("SKVM_TRIPWIRES", self.folder.path())
            .env("SKVM_SECCOMP", seccomp);
        skvm
    }
}

/// A daemon whose worker has trespassed, and the `errno` of each attempt.
fn trespass(seccomp: &str, wires: &[&str]) -> (Host, BTreeMap<String, i32>) {
    let bait = Bait::new(wires);
    let setup = Setup::new().nets(&["a", "b"]).cached_disk("disk");
    let host = setup.start_with(bait.command(seccomp));
    let deadline = Instant::now() + Duration::from_secs(20);
    while !host.log().contains("the trespass is over") {
        assert!(Instant::now() < deadline, "the worker has not trespassed");
        sleep(Duration::from_millis(5));
    }
    let outcome = |line: &str| {
        let (what, errno) = line.split_once("INFO trespass ")?.1.split_once(' ')?;
        Some((what.to_owned(), errno.parse().unwrap()))
    };
    let outcomes = host.log().lines().filter_map(outcome).collect();
    (host, outcomes)
}

fn expect_service(host: &Host) {
    let mut disk = host.disk("disk", 0);
    disk.perform(&Request::write(0, &[7; 4096])).unwrap();
    assert_eq!(fs::read(host.image("disk")).unwrap()[..4096], [7; 4096]);
}

#[test]
fn without_the_guards_every_trespass_succeeds_but_on_a_disks_ring() {
    let (host, mut outcomes) = trespass("off", &["no-landlock"]);
    assert_eq!(outcomes.len(), 14);
    outcomes.retain(|_, errno| *errno != 0);
    let failures = [
        ("execute".into(), ENOENT),
        ("ring-operation".into(), EACCES),
    ];
    assert_eq!(outcomes, BTreeMap::from(failures));
    let uid = rustix::process::geteuid().as_raw();
    assert_eq!(
        host.status().unwrap().sandbox,
        Sandbox {
            uid,
            ..Sandbox::default()
        }
    );
    assert_eq!(host.log().contains("WARN the worker stays root"), uid == 0);
    assert!(host.log().contains("WARN the worker has no seccomp filter"));
    expect_service(&host);
}

#[test]
fn a_forbidden_call_fails_and_is_reported_once_and_guests_are_still_served() {
    let (host, outcomes) = trespass("", &["no-landlock"]);
    for call in CALLS {
        assert_eq!(outcomes[call], ENOSYS, "{call}");
    }
    assert_eq!([outcomes["read"], outcomes["list"]], [EACCES, 0]);
    assert_eq!(host.status().unwrap().sandbox.refused_calls, 9);
    let log = host.log();
    let reports = log.lines().filter(|it| it.contains("system call socket("));
    let [report] = reports.collect::<Vec<_>>()[..] else {
        panic!("two calls of `socket` should make one line");
    };
    assert!(report.contains("to the thread \"trespass\""), "{report}");
    expect_service(&host);
}

#[test]
fn landlock_alone_closes_all_that_the_status_says() {
    let (host, outcomes) = trespass("off", &[]);
    let closed = host.status().unwrap().sandbox.landlock;
    // SAFETY: with this flag the call names no memory, and returns Landlock's version.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) };
    for (what, since, attempt, errno) in [
        ("files", 1, "read", EACCES),
        ("files", 1, "create", EACCES),
        ("files", 1, "list", EACCES),
        ("tcp", 4, "tcp", EACCES),
        ("signals", 6, "signal", EPERM),
        ("abstract_sockets", 6, "abstract-socket", EPERM),
    ] {
        let is_closed = version >= since;
        assert_eq!(closed.iter().any(|it| it == what), is_closed, "{what}");
        if !is_closed {
            skip(&format!("this kernel has no Landlock for {what}"));
        }
        let expected = if is_closed { errno } else { 0 };
        assert_eq!(outcomes[attempt], expected, "{attempt}");
    }
    assert_eq!(outcomes["list-threads"], 0);
}

#[test]
fn the_worker_can_neither_misuse_a_disks_ring_nor_make_one_of_its_own() {
    let (host, outcomes) = trespass("enforce", &[]);
    assert!(host.status().unwrap().sandbox.io_uring_from_supervisor);
    assert_eq!(outcomes["ring-operation"], EACCES);
    assert_eq!(outcomes["own-ring"], EPERM);
    expect_service(&host);
}

#[test]
fn a_filter_that_only_logs_lets_calls_pass() {
    let (host, outcomes) = trespass(" Log", &["no-landlock"]);
    assert_eq!([outcomes["tcp"], outcomes["map-code"]], [0, 0]);
    let sandbox = host.status().unwrap().sandbox;
    assert_eq!((sandbox.seccomp, sandbox.refused_calls), (Seccomp::Log, 0));
}

#[test]
fn an_unknown_mode_is_refused_with_the_known_ones() {
    let mut skvm = Command::new(SKVM);
    skvm.env("SKVM_SECCOMP", "no");
    let error = Daemon::start_with(skvm, "").err().unwrap().to_string();
    assert!(error.contains("set it to enforce, log or off"), "{error}");
}

#[test]
fn a_panic_in_the_sandbox_still_has_its_message_and_ends_the_worker() {
    let bait = Bait::new(&["panic"]);
    let mut skvm = bait.command("enforce");
    skvm.env("RUST_BACKTRACE", "1");
    let log = match Daemon::start_with(skvm, "") {
        Err(error) => error.to_string(),
        Ok(daemon) => {
            let deadline = Instant::now() + Duration::from_secs(20);
            while !daemon.log().contains("SIGABRT") && Instant::now() < deadline {
                sleep(Duration::from_millis(5));
            }
            daemon.log()
        }
    };
    let (_, last_words) = log.split_once("tripped").expect(&log);
    assert!(last_words.contains("SIGABRT"), "{log}");
    assert!(!last_words.contains("the sandbox has refused"), "{log}");
}

#[test]
fn every_thread_has_the_filter_and_no_privilege_also_after_an_upgrade() {
    let host = Setup::new().nets(&["a"]).cached_disk("disk").start();
    let (_nic, mut disk) = (host.nic("a", 0), host.disk("disk", 0));
    for _ in 0..2 {
        // This starts one of io_uring's threads, too.
        disk.perform(&Request::flush()).unwrap();
        let (worker, none) = (Worker::of(&host), "0".repeat(16));
        for (key, value) in [
            ("Seccomp", "2"),
            ("NoNewPrivs", "1"),
            ("CapInh", &none),
            ("CapPrm", &none),
            ("CapEff", &none),
            ("CapAmb", &none),
        ] {
            let values = worker.threads(key);
            assert!(values.len() >= 5, "{values:?}");
            assert!(values.iter().all(|it| it == value), "{key}: {values:?}");
        }
        let sandbox = host.status().unwrap().sandbox;
        assert_eq!(sandbox.seccomp, Seccomp::Enforce);
        assert!(sandbox.io_uring_from_supervisor);
        assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]);
    }
}

#[test]
fn the_worker_runs_as_the_user_that_is_named_and_keeps_no_inherited_descriptor() {
    if !crate::root::is_root() {
        return;
    }
    let mut skvm = Command::new("sh");
    skvm.args(["-c", "exec \"$@\" 9>/dev/zero", "sh", SKVM]);
    let host = Setup::new()
        .top_level("worker_user = 54321")
        .start_with(skvm);
    let status = host.status().unwrap();
    assert_eq!(status.sandbox.uid, 54321);
    assert!(
        Worker::of(&host)
            .threads("Uid")
            .iter()
            .all(|it| it.starts_with("54321"))
    );
    let has_it = |pid| {
        fs::read_link(format!("/proc/{pid}/fd/9")).is_ok_and(|it| it.as_os_str() == "/dev/zero")
    };
    assert_eq!(
        [status.supervisor_pid, status.worker_pid].map(has_it),
        [true, false]
    );
}

/// Its Landlock and its io_uring are likely to be older than those of a developer's machine.
#[test]
#[ignore = "boots an emulated host"]
fn all_of_this_holds_on_the_distributions_kernel() {
    let test = std::env::current_exe().unwrap();
    let spec = Spec::new("host").vcpus(2).memory_mib(1024).program(&test);
    let mut host = spec.program(SKVM).start().unwrap();
    host.set_patience(Duration::from_secs(300));
    let command = format!(
        "uname -r; mkdir -p '{}' \"$(dirname '{SKVM}')\"; ln -s /bin/skvm '{SKVM}'; '/bin/{}' sandbox:: 2>&1",
        env!("CARGO_TARGET_TMPDIR"),
        test.file_name().unwrap().display()
    );
    let output = host.run(&command).unwrap().text;
    println!("{output}");
    assert!(output.contains("test result: ok. 9 passed"));
}

//! `skvm top`.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use skvm_host::cpu;
use skvm_rig::daemon::Daemon;
use skvm_rig::tether::tether;

use crate::daemon::{self, SKVM, Traffic, eventually};
use crate::root::skip;
use crate::terminal::Terminal;

fn start_top(terminal: &Terminal, daemon: &Daemon) {
    let config = daemon.config();
    let line = format!(
        "clear; '{SKVM}' top --interval 0.1 -c '{}'; echo status=$?",
        config.display()
    );
    terminal.press(&[&line, "Enter"]);
    terminal.wait_for(&["q quit"]);
}

fn top_of(daemon: &Daemon) -> Terminal {
    let terminal = Terminal::open();
    start_top(&terminal, daemon);
    terminal
}

/// The shell's one child.
fn process(terminal: &Terminal) -> Pid {
    let shell = terminal.tmux(&["display-message", "-p", "#{pid}x#{pane_tty}"]);
    let tty = shell.trim().split_once('x').unwrap().1;
    let folders = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
    let mut tops = folders.filter(|folder| {
        let leads_to = |link, to: &str| {
            folder
                .join(link)
                .read_link()
                .is_ok_and(|it| it.as_os_str() == to)
        };
        leads_to("fd/1", tty) && fs::read(folder.join("comm")).is_ok_and(|name| name == b"skvm\n")
    });
    let folder = tops.next().unwrap();
    Pid::from_raw(
        folder
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .parse()
            .unwrap(),
    )
    .unwrap()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

#[test]
fn cores_rates_delays_and_decisions_show_at_80_by_24_and_more_columns_when_wider() {
    if cpu::allowed().unwrap().len() < 2 {
        return skip("it needs two CPUs");
    }
    // No thread that sleeps can meet this target, so the manager adds a core.
    let daemon = daemon::start("[cores]\nmax = 1\naim = 'latency'\ntarget_delay_us = 1", 0);
    let terminal = top_of(&daemon);
    terminal.wait_for(&["0 I/O cores (of 0 to 1)", "gone: the image", "None yet."]);

    let _traffic = Traffic::start(&daemon);
    terminal.wait_for(&["1 I/O core", "%] 2 dev", "ago add CPU"]);
    terminal.wait_until(|screen| {
        let line = screen.lines().find(|line| line.starts_with("left net running"));
        let cells = Vec::from_iter(line.unwrap_or_default().split(' '));
        matches!(cells[..], [.., "0", sent, bytes, "0", _, delay] if sent != "0" && bytes != "0" && delay.ends_with('s'))
    });
    let reason = daemon.status().unwrap().manager.decisions.remove(0).reason;
    terminal.press(&["d", "End"]);
    terminal.wait_until(|screen| {
        screen.replace('\n', " ").contains(&reason) && !screen.contains("DEVICE")
    });

    terminal.press(&["d"]);
    terminal.resize(140, 40);
    let screen = terminal.wait_for(&["RINGS", "RX B/s", "2 split"]);
    assert!(
        screen.lines().nth(39).unwrap().starts_with("q quit"),
        "{screen}"
    );

    let printed = Command::new(SKVM)
        .args(["top", "-c"])
        .arg(daemon.config())
        .output()
        .unwrap();
    let text = String::from_utf8(printed.stdout).unwrap();
    assert!(
        printed.status.success() && !text.contains('\u{1b}'),
        "{text}"
    );
    assert!(
        text.contains("DELAY") && text.contains("ago  add CPU"),
        "{text}"
    );
}

#[test]
fn a_thousand_devices_can_be_scrolled_sorted_and_searched() {
    let daemon = daemon::start("", 997);
    let terminal = top_of(&daemon);
    terminal.wait_for(&["of 1000: 1 failed, 999 waiting", "DELAY\ngone disk failed"]);
    terminal.press(&["End"]);
    terminal.wait_for(&["-1000 of 1000", "idle996: nothing lost"]);
    terminal.press(&["Right", "Right", "r"]);
    terminal.wait_for(&["DEVICE▼", "DELAY\nright net", "Devices 1-"]);
    terminal.press(&["/", "IDLE50", "Enter"]);
    terminal.wait_for(&["10 devices", "DELAY\nidle509 net"]);
    terminal.press(&["?"]);
    terminal.wait_for(&["reverse the order", "how long its work waited"]);
}

#[test]
fn it_outlasts_a_daemon_that_hangs_stops_and_comes_back() {
    let mut daemon = daemon::start("", 0);
    let terminal = top_of(&daemon);
    signal(daemon.pid(), Signal::STOP);
    let hung = std::panic::catch_unwind(|| {
        terminal.wait_for(&["The daemon does not answer"]);
        terminal.press(&["Left"]);
        terminal.wait_for(&["LOST/s▼"]);
    });
    signal(daemon.pid(), Signal::CONT);
    hung.unwrap();
    daemon.stop().unwrap();
    terminal.wait_for(&["The daemon has stopped", "left net waiting"]);
    let absent = Command::new(SKVM)
        .args(["top", "-c"])
        .arg(daemon.config())
        .output()
        .unwrap();
    assert_eq!(absent.status.code(), Some(3));

    let config = fs::read_to_string(daemon.config()).unwrap();
    fs::write(daemon.config(), config.replace("left", "renamed")).unwrap();
    let mut again = Command::new(SKVM);
    again
        .args(["serve", "-c"])
        .arg(daemon.config())
        .stderr(Stdio::null());
    let mut again = tether(&mut again, Signal::TERM).spawn().unwrap();
    terminal.wait_for(&["skvm: 0 I/O cores", "renamed net waiting"]);
    signal(again.id(), Signal::TERM);
    again.wait().unwrap();
}

#[test]
fn every_way_out_gives_the_terminal_back() {
    let daemon = daemon::start("", 0);
    let terminal = Terminal::open();
    for way in [
        Ok("q"),
        Ok("C-c"),
        Err(Signal::TERM),
        Err(Signal::INT),
        Err(Signal::HUP),
        Err(Signal::QUIT),
    ] {
        start_top(&terminal, &daemon);
        match way {
            Ok(key) => terminal.press(&[key]),
            Err(signal) => kill_process(process(&terminal), signal).unwrap(),
        }
        terminal.wait_for(&["status=0"]);
        terminal.expect_restored();
    }

    start_top(&terminal, &daemon);
    terminal.press(&["C-z"]);
    terminal.wait_for(&["Stopped"]);
    terminal.expect_restored();
    terminal.press(&["fg", "Enter"]);
    terminal.wait_for(&["left net waiting"]);
    terminal.press(&["?"]);
    terminal.wait_for(&["reverse the order"]);

    // A terminal that closes must not leave it running.
    let line = format!("/proc/{}/cmdline", process(&terminal).as_raw_pid());
    drop(terminal);
    eventually(
        || fs::read_to_string(&line).unwrap_or_default(),
        str::is_empty,
    );
}

#[test]
fn the_audits_open_findings_are_counted_and_listed() {
    // No test machine is fit for real-time work.
    let cpu = cpu::allowed().unwrap()[0];
    let daemon = daemon::start(&format!("[audit]\nrealtime_cpus = '{cpu}'"), 0);
    let terminal = top_of(&daemon);
    terminal.resize(140, 60);
    terminal.wait_for(&["Guard: none runs", "Audit: ", " finding"]);
    terminal.press(&["a"]);
    terminal.wait_for(&["FINDING", "rt-not-isolated"]);
}

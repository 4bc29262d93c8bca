//! The Prometheus endpoint.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use skvm_control::config::Config;
use skvm_rig::daemon::Daemon;

use crate::daemon::{self, eventually};
use crate::root;

pub const ANY_PORT: &str = "[metrics]\nlisten = '127.0.0.1:0'\n";

/// Where the daemon says that it listens.
pub fn address(daemon: &Daemon) -> String {
    let log = eventually(|| daemon.log(), |log| log.contains("/metrics\n"));
    let (_, rest) = log.split_once("http://").unwrap();
    rest.split_once('/').unwrap().0.to_owned()
}

pub fn ask(address: &str, request: &[u8]) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    socket.write_all(request).unwrap();
    io::read_to_string(socket).unwrap()
}

#[track_caller]
pub fn scrape(address: &str) -> String {
    let response = ask(address, b"GET /metrics HTTP/1.1\r\nHost: skvm\r\n\r\n");
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200 OK\r\n"), "{response}");
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())));
    body.to_owned()
}

pub fn expect_documented(text: &str) {
    let manual = include_str!("../../../../docs/monitoring.md");
    for family in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = family.split(' ').next().unwrap();
        assert!(
            manual.contains(&format!("`{name}`")),
            "docs/monitoring.md lacks {name}"
        );
    }
}

#[test]
fn a_scrape_passes_promtool_and_has_every_counter_of_the_status() {
    let cpu = skvm_host::cpu::allowed().unwrap()[0];
    let tables = format!(
        "{ANY_PORT}[cores]\npool = {cpu}\nmin = 1\n{}",
        include_str!("odd.toml")
    );
    let daemon = daemon::start(&tables, 0);
    let address = address(&daemon);
    let mut tenant = daemon::tenant(&daemon);
    for _ in 0..7 {
        tenant.ping().unwrap();
    }
    let samples = [
        r#"skvm_net_packets_total{device="left",kind="net",direction="transmit"} 7"#,
        r#"skvm_net_bytes_total{device="right",kind="net",direction="receive"} 700"#,
        r#"skvm_device_state{device="gone",kind="disk",state="failed"} 1"#,
        r#"skvm_device_state{device="a\"b\\c} é",kind="net",state="waiting"} 1"#,
        r#"skvm_device_state{device="left",kind="uplink",state="running"} 0"#,
        r#"skvm_manager_decisions_total{decision="undo"} 0"#,
        "skvm_io_cores 1",
    ];
    let has_all = |text: &str| {
        samples
            .iter()
            .all(|sample| text.lines().any(|line| line == *sample))
    };
    let text = eventually(|| scrape(&address), has_all);

    let file = daemon.config().with_file_name("scrape");
    fs::write(&file, &text).unwrap();
    crate::promtool::check(&file);

    for (name, kind) in [("left", "net"), ("gone", "disk")] {
        let start = format!("_total{{device=\"{name}\",kind=\"{kind}\"");
        let counters = daemon.device(name).unwrap().counters;
        assert_eq!(text.matches(&start).count(), counters.len(), "{counters:?}");
    }
    expect_documented(&text);
}

#[test]
fn other_requests_are_refused_with_their_own_status() {
    let daemon = daemon::start(ANY_PORT, 0);
    let address = address(&daemon);
    let endless = [b'a'; 8 << 10];
    for (request, status) in [
        (&b"GET /metrics?a=b HTTP/1.0\n\n"[..], "200"),
        (b"GET / HTTP/1.1\r\n\r\n", "404"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
        (b"\xff\x00 nonsense\r\n\r\n", "400"),
        (&endless, "431"),
    ] {
        assert_eq!(&ask(&address, request)[9..12], status);
    }
    assert!(ask(&address, b"HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("close\r\n\r\n"));
}

#[test]
fn clients_that_stay_silent_or_never_read_are_few_and_hold_up_nobody() {
    let daemon = daemon::start(ANY_PORT, 500);
    let address = address(&daemon);
    let descriptors = || {
        fs::read_dir(format!("/proc/{}/fd", daemon.pid()))
            .unwrap()
            .count()
    };
    let before = descriptors();
    let crowd = (0..200).map(|number| {
        let mut socket = TcpStream::connect(&address).unwrap();
        let request: &[u8] = [&b""[..], b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"][number % 3];
        let _ = socket.write_all(request);
        socket
    });
    let crowd: Vec<_> = crowd.collect();
    assert!(scrape(&address).contains("idle499"));
    assert!(
        descriptors() <= before + 32 + 4,
        "{before} became {}",
        descriptors()
    );
    daemon::tenant(&daemon).ping().unwrap();

    // The newest silent one was not pushed out, but its time runs out.
    let mut last = &crowd[198];
    last.set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    assert_eq!(last.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_reload_that_gives_a_position_to_another_device_gives_it_none_of_the_old_counts() {
    let daemon = daemon::start(ANY_PORT, 0);
    let address = address(&daemon);
    daemon::tenant(&daemon).ping().unwrap();
    let counted = |text: &str, name: &str| {
        let of_it = |line: &&str| line.contains("_total{") && line.contains(&format!("\"{name}\""));
        text.lines()
            .filter(of_it)
            .any(|line| !line.ends_with(" 0") && !line.ends_with(" 0.0"))
    };
    eventually(|| scrape(&address), |text| counted(text, "left"));
    let config = fs::read_to_string(daemon.config()).unwrap();
    fs::write(daemon.config(), config.replace("'left'", "'heir'")).unwrap();
    let mut reload = Command::new(daemon::SKVM);
    reload
        .args(["reload", "--force", "--config"])
        .arg(daemon.config());
    assert!(reload.output().unwrap().status.success());
    let text = eventually(|| scrape(&address), |text| text.contains("\"heir\""));
    assert!(!text.contains("\"left\""), "{text}");
    assert!(counted(&text, "right") && !counted(&text, "heir"), "{text}");
}

#[test]
fn a_chosen_port_that_is_taken_gives_one_line_and_is_used_once_it_is_free() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = other.local_addr().unwrap().port();
    let daemon = daemon::start(&format!("[metrics]\nlisten = {port}"), 0);
    eventually(
        || daemon.log(),
        |log| log.contains("Address already in use"),
    );
    drop(other);
    assert!(scrape(&address(&daemon)).contains("skvm_io_cores 0"));
    assert_eq!(daemon.log().matches("no metrics").count(), 1);
}

#[test]
fn the_default_is_on_loopback_and_a_second_daemon_goes_on_without() {
    if !root::isolate() {
        return;
    }
    root::run("ip link set lo up", &[]);
    let off = daemon::start("[metrics]\nenabled = false", 0);
    let first = daemon::start("[metrics]", 0);
    assert_eq!(address(&first), "127.0.0.1:7586");
    let second = daemon::start("[metrics]", 1);
    daemon::tenant(&second).ping().unwrap();
    assert_eq!(second.log().matches("no metrics").count(), 1);
    assert!(!scrape("127.0.0.1:7586").contains("idle000"));
    assert!(!off.log().contains("metrics"));
}

#[test]
fn an_address_is_read_as_people_write_it_but_never_guessed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |listen: &str| {
        fs::write(&file, format!("[metrics]\nlisten = {listen}")).unwrap();
        let config = Config::load(file.path()).map_err(|error| error.to_string())?;
        Ok::<_, String>(config.metrics.unwrap().listen.to_string())
    };
    for listen in ["80", "'80'", "' LocalHost:80'", "'127.0.0.1:80'"] {
        assert_eq!(load(listen).unwrap(), "127.0.0.1:80");
    }
    assert_eq!(load("'[::]:80'").unwrap(), "[::]:80");
    for listen in [
        "':80'",
        "'example.org:80'",
        "'127.0.0.1'",
        "'127.0.0.1:65536'",
    ] {
        assert!(
            load(listen)
                .unwrap_err()
                .contains("an IP address and a port")
        );
    }
}

//! How links are made and refused, and what the operator sees of that.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use skvm_control::fabric::State;

use super::sites::{ADDRESSES, PEERS, SECRET, Sites, converse, expect_up, plain, write_secret};
use crate::host::SKVM;

#[test]
fn one_table_serves_every_host_and_gives_one_link() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let hosts = sites.join([plain(), plain()]);
    for (site, host) in hosts.iter().enumerate() {
        host.expect_link(site, State::Own, "");
    }
    let status: Value = serde_json::from_str(&hosts[0].says("status --json")).unwrap();
    let (links, text) = (&status["fabric"]["links"], hosts[0].says("status"));
    let reason = links[1]["reason"].as_str().unwrap();
    assert!(reason.starts_with("on this host, no RDMA"), "{reason}");
    let expected = json!([
        {"peer": PEERS[0], "state": "self", "transport": null, "device": null, "reason": null},
        {"peer": PEERS[1], "state": "up", "transport": "tcp", "device": null, "reason": reason},
    ]);
    assert_eq!(*links, expected);
    assert!(
        text.contains(&format!("{}  up     tcp", PEERS[1])),
        "{text}"
    );
    assert!(text.contains(&format!("not by verbs: {reason}")), "{text}");
    for host in &hosts {
        assert_eq!(host.log().matches(" is up").count(), 1);
    }
}

#[test]
fn a_wrong_secret_gives_no_link_until_it_is_replaced() {
    let Some(sites) = Sites::new() else {
        return;
    };
    write_secret(sites.secrets[1].path(), &SECRET.to_lowercase(), 0o600);
    let far = sites.start(1, plain(), "");
    let watched = plain().section("[metrics]\n");
    let near = sites.start(0, watched, &format!("peers = ['{}']", ADDRESSES[1]));
    near.expect_link(1, State::Down, "another secret");
    let metrics = sites.at(0, || {
        let (mut socket, mut text) = (TcpStream::connect("127.0.0.1:7586").unwrap(), String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut text).map(|_| text).unwrap()
    });
    let line = format!("skvm_fabric_link_up{{peer=\"{}\"}} 0", PEERS[1]);
    assert!(metrics.contains(&line), "{metrics}");
    let links = far.in_fabric(|it| (it.refused >= 3).then(|| it.links.clone()));
    assert_eq!(links, []);
    for host in [&near, &far] {
        assert_eq!(host.log().matches("another secret").count(), 1);
    }
    let saved = format!("\u{feff}{}\r\n", SECRET.trim());
    write_secret(sites.secrets[1].path(), &saved, 0o600);
    expect_up(&[near, far]);
}

#[test]
fn an_exposed_secret_or_a_port_that_is_taken_stops_only_the_fabric() {
    let Some(sites) = Sites::new() else {
        return;
    };
    write_secret(sites.secrets[0].path(), SECRET, 0o644);
    let squatter = sites.at(0, || TcpListener::bind(PEERS[0]).unwrap());
    let far = sites.start(1, plain(), "");
    let keys = format!("peers = ['{}']", ADDRESSES[1]);
    let near = sites.start(0, plain().rdmas(&["a", "b"]), &keys);
    near.expect_link(1, State::Down, "no secret");
    assert!(near.says("status").contains("chmod 600"));
    near.upgrade(SKVM.as_ref()).unwrap();
    converse(&mut near.adapter("a"), &mut near.adapter("b"));

    write_secret(sites.secrets[0].path(), SECRET, 0o600);
    near.in_fabric(|it| it.failure.clone().filter(|it| it.contains("cannot listen")));
    drop(squatter);
    assert_eq!(
        near.in_fabric(|it| it.listen.filter(|_| it.failure.is_none()))
            .port(),
        7587
    );
    far.in_fabric(|it| {
        it.links
            .iter()
            .any(|it| it.state == State::Up)
            .then_some(())
    });
}

#[test]
fn a_reload_adds_the_fabric_and_changes_its_peers_but_nothing_else() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let far = sites.start(1, plain().rdmas(&["b"]), "transport = 'tcp'");
    let near = sites.at(0, || plain().rdmas(&["a"]).start());
    assert_eq!(near.status().unwrap().fabric, None);
    near.edit("[cores]", &(sites.table(0, "peers = []") + "[cores]"));
    assert_eq!(near.changes("reload"), ["add fabric links"]);
    let peers = format!("peers = ['{}']", ADDRESSES[1]);
    near.edit("peers = []", &peers);
    let change = format!("change fabric links (peers [] -> [\"{}\"])", PEERS[1]);
    assert_eq!(near.changes("reload"), [change]);
    near.expect_link(1, State::Up, "");
    assert_eq!(far.expect_link(0, State::Up, "").reason, None);
    converse(&mut near.adapter("a"), &mut far.adapter("b"));

    near.edit(&peers, "transport = 'tcp'");
    near.refuses("reload", &["fabric.transport", "restart"]);
    near.edit("transport = 'tcp'", "");
    near.says("reload");
    far.expect_link(0, State::Down, "closed the connection");
    near.in_fabric(|it| it.links.is_empty().then_some(()));
}

#[test]
fn a_host_that_insists_on_verbs_gets_no_link_without_them() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let far = sites.start(1, plain(), "transport = 'verbs'\ndevice = 'absent0'");
    let near = sites.start(0, plain(), &format!("peers = ['{}']", ADDRESSES[1]));
    near.expect_link(1, State::Down, "the peer's `transport` is \"verbs\"");
    far.expect_link(0, State::Down, "on this host, no RDMA device absent0");
}

#[test]
fn strangers_get_no_thread_and_one_line_and_keep_no_peer_out() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let far = sites.start(1, plain(), "");
    let threads = || {
        fs::read_dir(format!("/proc/{}/task", far.pid()))
            .unwrap()
            .count()
    };
    let before = threads();
    let stranger = |_| TcpStream::connect(PEERS[1]).unwrap();
    let mut crowd: Vec<_> = sites.at(0, || (0..300).map(stranger).collect());
    let last = crowd.last_mut().unwrap();
    last.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(last.read(&mut [0]).unwrap(), 0);
    assert!(threads() < before + 10);
    let near = sites.start(0, plain(), &format!("peers = ['{}']", ADDRESSES[1]));
    let hosts = [near, far];
    expect_up(&hosts);
    drop(crowd);
    hosts[1].in_fabric(|it| (it.refused == 300).then_some(()));
    assert_eq!(hosts[1].log().matches("fabric: refused").count(), 1);
}

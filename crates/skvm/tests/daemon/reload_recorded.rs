//! A recording, while devices come and go.

use std::fs::File;
use std::io::BufReader;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use skvm_iocm::recording::Reader;
use skvm_rig::tether::tether;

use crate::host::{SKVM, Setup, mac_text};
use crate::traffic::{eventually, stream};

#[test]
fn a_recording_names_each_device_that_has_had_a_position() {
    let mut host = Setup::new().net("a", "").start();
    host.stop().unwrap();
    let (file, mut serve) = (host.file("recording"), Command::new(SKVM));
    serve.args(["serve", "--config"]).arg(host.config());
    serve.arg("--record").arg(&file).stderr(Stdio::null());
    let mut daemon = tether(&mut serve, Signal::TERM).spawn().unwrap();
    eventually("it started", || host.status().is_ok());
    let mut a = host.nic("a", 0);
    for name in ["b", "c"] {
        host.says(&format!("device add net {name} mac={}", mac_text(name)));
        let mut nic = host.nic(name, 0);
        stream(&mut nic, &mut a, 10);
        host.wait_for(name, |it| it.service.batches > 0).unwrap();
        host.says(&format!("device remove {name} --force"));
    }
    kill_process(Pid::from_child(&daemon), Signal::TERM).unwrap();
    assert!(daemon.wait().unwrap().success());

    let mut reader = Reader::new(BufReader::new(File::open(&file).unwrap())).unwrap();
    let mut senders = Vec::new();
    while let Some((sample, _)) = reader.read().unwrap() {
        let busy = sample.queues.iter().filter(|queue| queue.operations > 0);
        let positions = busy.map(|queue| queue.id.device);
        senders.extend(positions.map(|it| (it, reader.name(it).unwrap().to_owned())));
    }
    senders.dedup();
    assert_eq!(senders, [(1, "b".to_owned()), (1, "c".to_owned())]);
    let replay = Command::new(SKVM)
        .args(["model", "replay"])
        .arg(file)
        .output();
    assert!(replay.unwrap().status.success());
}

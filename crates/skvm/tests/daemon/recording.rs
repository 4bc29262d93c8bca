//! `skvm serve --record`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::host::{Host, SKVM, Setup, create_image, scratch};
use crate::root::{freeze, isolate, mount, run};
use crate::traffic::{Background, eventually};

fn record(file: &Path) -> Host {
    let mut skvm = Command::new("sh");
    skvm.args(["-c", r#"exec "$@" --record "$0""#])
        .arg(file)
        .arg(SKVM);
    Setup::managed(0, 1, "")
        .nets(&["left", "right"])
        .start_with(skvm)
}

/// How many samples a replay finds, which must take the same decisions.
fn replay(file: &Path) -> u64 {
    let output = Command::new(SKVM)
        .args(["model", "replay", "--json"])
        .arg(file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    report["samples"].as_u64().unwrap()
}

#[test]
fn a_live_recording_has_every_sample_and_replays_to_the_same_decisions() {
    let folder = scratch();
    let file = folder.path().join("recording");
    let mut host = record(&file);
    let traffic = Background::bystanders(&host);
    let samples = || host.status().unwrap().manager.samples;
    eventually("it had taken samples", || samples() >= 100);
    traffic.finish();
    let taken = samples();
    assert!(host.stop().unwrap().success());
    assert!(replay(&file) >= taken);
}

#[test]
fn a_hung_disk_under_the_recording_does_not_keep_the_daemon_from_ending() {
    if !isolate() {
        return;
    }
    let folder = scratch();
    let medium = folder.path().join("medium");
    create_image(&medium);
    run("mkfs.ext4 -q", &[&medium]);
    let volume = mount("-o loop", &medium, folder.path().join("volume"));
    let file = volume.path.join("recording");
    let mut host = record(&file);
    eventually("the recording began", || file.metadata().unwrap().len() > 0);
    let frozen = freeze(&volume);
    let len = file.metadata().unwrap().len();
    sleep(Duration::from_millis(200));
    let has_ended = std::thread::scope(|scope| {
        let stopping = scope.spawn(|| host.stop());
        // Thaws the disk even if the wait fails, or the thread could not be joined.
        let _frozen = frozen;
        eventually("the daemon ended", || stopping.is_finished());
        stopping.join().unwrap().unwrap().success()
    });
    assert!(has_ended && host.log().contains("disk does not answer"));
    eventually("the rest was written", || {
        fs::metadata(&file).unwrap().len() > len
    });
}

//! The guest rig itself: tests that rely on it mean nothing if it hides a failure.

use std::time::Duration;

use serde_json::json;
use skvm_rig::guest::checks::Payload;
use skvm_rig::guest::{Output, Spec};

#[test]
fn a_guest_has_what_was_asked_for_and_reports_each_failure() {
    let spec = Spec::new("rig")
        .module("8021q")
        .program("/bin/bash")
        .file("/etc/deep/note", "hello")
        .kernel_arg("colour=green");
    // The guest must outlive the thread that started it.
    let started = std::thread::spawn(move || spec.start());
    let mut guest = started.join().unwrap().unwrap();

    guest.check("test -d /sys/module/8021q").unwrap();
    guest.check("grep colour=green /proc/cmdline").unwrap();
    let note = guest.check("/bin/bash -c 'echo $(</etc/deep/note)'");
    assert_eq!(note.unwrap(), "hello");
    let status = guest.qmp("query-status", json!({})).unwrap();
    assert_eq!(status["status"], "running");
    assert!(guest.qmp("no-such-command", json!({})).is_err());

    let output = guest.run("printf '%s\\n' 'a\\nb'\necho c >&2; exit 7");
    let text = "a\\nb\nc".to_owned();
    assert_eq!(output.unwrap(), Output { status: 7, text });
    assert!(guest.check("false | true; true").is_err());

    // A command arrives whole, though earlier commands' jobs end while it is read.
    guest.check("sleep 0.3 &").unwrap();
    guest.type_ahead("word=whole; ").unwrap();
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(guest.check("echo $word").unwrap(), "whole");

    let payload = Payload::new(&mut guest, 1).unwrap();
    guest.check("cp /tmp/payload /tmp/received").unwrap();
    payload.verify(&mut guest, "cp").unwrap();
    guest.check("printf x >>/tmp/received").unwrap();
    assert!(payload.verify(&mut guest, "cp").is_err());

    guest.check("echo '<0>last words' >/dev/kmsg").unwrap();
    guest.set_patience(Duration::from_millis(100));
    let error = guest.run("sleep 1000").unwrap_err().to_string();
    assert!(
        error.contains("passed while running `sleep 1000`"),
        "{error}"
    );
    assert!(error.contains("last words"), "{error}");
}

#[test]
fn qemus_complaint_is_in_the_error() {
    let started = Spec::new("rig").qemu_args(["-no-such-option"]).start();
    let error = started.err().expect("QEMU refuses").to_string();
    assert!(error.contains("-no-such-option: invalid option"), "{error}");
}

//! What a program without privilege cannot get from the driver.

use std::fs;

use skvm_rig::guest::{Guest, Spec};

use crate::host::{run, tool};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/rdma/guards.c");

pub fn equip(spec: Spec) -> Spec {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("guards");
    let flags = ["-Wall", "-Werror", SOURCE, "-libverbs", "-o"];
    run(tool("cc").args(flags).arg(&program));
    spec.file("/bin/guards", fs::read(program).unwrap())
}

pub fn check(guest: &mut Guest) {
    let answers = guest.check("chmod 666 /dev/infiniband/*; guards").unwrap();
    let expected = [
        "send its own memory: done",
        "wake for it, though last armed for solicited ones: done",
        "send another's memory: refused",
        "send by another's address handle: refused",
        "send by the system call: refused",
        "map its own ring: done",
        "map past its ring: refused",
        "map another's ring: refused",
        "register a read-only page for writing: refused",
    ];
    assert_eq!(answers.lines().collect::<Vec<_>>(), expected);
}

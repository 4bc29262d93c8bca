//! A real file system on a qcow2 overlay.

use std::fs;

use serde_json::json;
use skvm_control::status::State;
use skvm_rig::guest::checks::Payload;

use crate::host::{self, Images, Mode, counter, run, tool};

#[test]
fn a_file_system_on_an_overlay_of_a_compressed_template_survives_a_snapshot() {
    let images = Images::new();
    let tool_says = |program: &str, words: &str| {
        run(tool(program)
            .current_dir(images.path(""))
            .args(words.split(' ')))
    };
    tool_says("mke2fs", "-q -t ext4 plain 64M");
    tool_says("qemu-img", "convert -c -O qcow2 plain template");
    tool_says("qemu-img", "create -f qcow2 -b template -F qcow2 root");
    let (root, template) = (images.path("root"), images.path("template"));
    let pristine = fs::read(&template).unwrap();
    let config = format!(
        "[[disk]]\nname = 'root'\npath = {root:?}\nformat = 'qcow2'\nallowed_backing = {template:?}"
    );
    let daemon = host::serve(Mode::PollingCore, &config);
    let mut guest = host::guest(&daemon, &["root"])
        .module("ext4")
        .start()
        .unwrap();
    let payload = Payload::new(&mut guest, 4).unwrap();
    guest
        .check("mount -t ext4 /dev/vda /mnt; cp /tmp/payload /mnt/first; sync")
        .unwrap();

    guest.qmp("stop", json!({})).unwrap();
    daemon
        .wait_for("root", |it| it.state == State::Connected)
        .unwrap();
    tool_says("qemu-img", "snapshot -c paused root");
    guest.qmp("cont", json!({})).unwrap();
    let work = "echo 3 > /proc/sys/vm/drop_caches; cp /mnt/first /mnt/second; rm /mnt/first";
    guest
        .check(&format!("{work}; sync; fstrim /mnt; umount /mnt"))
        .unwrap();
    assert!(counter(&daemon, "root", "discards") > 0);
    host::assert_no_faults(&daemon);
    guest.qmp("stop", json!({})).unwrap();
    daemon
        .wait_for("root", |it| it.state == State::Connected)
        .unwrap();

    tool_says("qemu-img", "check root");
    assert!(fs::read(&template).unwrap() == pristine);
    for (source, file) in [("-l paused root", "first"), ("root", "second")] {
        tool_says("qemu-img", &format!("convert -O raw {source} plain"));
        let dump = format!("dump {file} {:?}", images.path(file));
        run(tool("debugfs")
            .args(["-R", &dump])
            .arg(images.path("plain")));
        assert_eq!(images.digest(file), payload.digest);
    }
    tool_says("e2fsck", "-fn plain");
}

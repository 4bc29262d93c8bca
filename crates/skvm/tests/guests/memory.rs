//! Guest memory that is plugged in later, or is not shared as vhost-user needs.

use serde_json::json;
use skvm_control::status::State;

use crate::host::{self, Images, Mode};
use crate::pair::{BOTH_LAYOUTS, Pair};
use crate::soak::Soak;

fn assert_the_cure_is_named(memory_args: &[&str]) {
    let images = Images::new();
    let config = host::net("nic", 1, "") + &images.disk("disk", 1, "");
    let daemon = host::serve(Mode::PollingCore, &config);
    for name in ["nic", "disk"] {
        let spec = host::guest(&daemon, &[name]).no_shared_memory();
        let mut guest = spec.qemu_args(memory_args).start().unwrap();
        // A NIC starts late in the boot. A guest whose disk is dead never finishes booting.
        if name == "nic" {
            guest.wait_until_booted().unwrap();
        }
        let failed = daemon.wait_for(name, |device| device.state == State::Failed);
        let reason = failed.unwrap().reason.unwrap();
        assert!(reason.contains("share=on"), "{name}: {reason}");
    }
    assert!(daemon.log().contains("share=on"));
}

#[test]
fn plain_guest_memory_is_reported_with_the_cure() {
    assert_the_cure_is_named(&[]);
}

#[test]
fn a_memory_backend_with_share_off_is_reported_with_the_cure() {
    assert_the_cure_is_named(&[
        "-object",
        "memory-backend-memfd,id=private,size=256M,share=off",
        "-machine",
        "memory-backend=private",
    ]);
}

#[test]
fn memory_is_plugged_in_under_io_and_then_used_for_it() {
    let mut pair = Pair::boot(Mode::PollingCore, BOTH_LAYOUTS);
    let soak = Soak::start(&mut pair);
    for (slot, side) in (0..2).flat_map(|slot| [(slot, 0), (slot, 1)]) {
        soak.wait_for_progress(&pair, side);
        let (guest, id) = (&mut pair.guests[side], format!("more{slot}"));
        let backend =
            json!({"qom-type": "memory-backend-memfd", "id": id, "size": 128 << 20, "share": true});
        guest.qmp("object-add", backend).unwrap();
        guest
            .qmp("device_add", json!({"driver": "pc-dimm", "memdev": id}))
            .unwrap();
    }
    // Linux takes pages from the highest zone first, so the buffers are now in the new memory.
    let grown =
        "until [ $(awk '/MemTotal/ { print $2 }' /proc/meminfo) -gt 400000 ]; do sleep 0.1; done";
    for guest in &mut pair.guests {
        guest.check(grown).unwrap();
    }
    soak.finish(&mut pair);
    pair.verify(0);
    pair.verify(1);
}

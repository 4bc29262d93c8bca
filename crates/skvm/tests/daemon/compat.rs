//! The features of each `compat` level. QEMU refuses a back end that comes back with fewer, and a
//! guest that has taken more cannot migrate to an older host. So these lists never change: a new
//! feature takes a new level.

use skvm_rig::front::{Connection, Options};

use vhost::vhost_user::VhostUserFrontend;

use crate::host::Setup;

/// LOG_ALL, ANY_LAYOUT, INDIRECT_DESC, EVENT_IDX, vhost-user's PROTOCOL_FEATURES, VERSION_1, RING_PACKED.
const RINGS: [u32; 7] = [26, 27, 28, 29, 30, 32, 34];
/// MTU, MRG_RXBUF, GUEST_ANNOUNCE, MQ, IN_ORDER.
const NIC: [u32; 5] = [3, 15, 21, 22, 35];
/// CSUM, GUEST_CSUM.
const CHECKSUMS: [u32; 2] = [0, 1];
/// GUEST_ and HOST_ TSO4, TSO6 and ECN.
const SEGMENTATION: [u32; 6] = [7, 8, 9, 11, 12, 13];
/// SEG_MAX, BLK_SIZE, FLUSH, MQ.
const DISK: [u32; 4] = [2, 6, 9, 12];
/// DISCARD, WRITE_ZEROES.
const WRITABLE: [u32; 2] = [13, 14];
const READ_ONLY: [u32; 1] = [5];

/// Of vhost-user: MQ, LOG_SHMFD, RARP, REPLY_ACK, RESET_DEVICE, CONFIGURE_MEM_SLOTS.
const PROTOCOL: [u32; 6] = [0, 1, 2, 3, 13, 15];
/// BACKEND_REQ, CONFIG, INFLIGHT_SHMFD.
const DISK_PROTOCOL: [u32; 3] = [5, 9, 12];

fn word(groups: &[&[u32]]) -> u64 {
    groups.concat().iter().map(|bit| 1 << bit).sum()
}

#[test]
fn level_1_offers_exactly_these_features() {
    let host = Setup::new()
        .top_level("compat = 1")
        .net("all", "")
        .net("checksums", "segmentation_offload = false")
        .net("plain", "checksum_offload = false")
        .disk("disk", "")
        .disk("read-only", "read_only = true")
        .start();
    let expected: [(&str, &[&[u32]]); 5] = [
        ("all", &[&RINGS, &NIC, &CHECKSUMS, &SEGMENTATION]),
        ("checksums", &[&RINGS, &NIC, &CHECKSUMS]),
        ("plain", &[&RINGS, &NIC]),
        ("disk", &[&RINGS, &DISK, &WRITABLE]),
        ("read-only", &[&RINGS, &DISK, &READ_ONLY]),
    ];
    for (name, groups) in expected {
        let connection = Connection::open(&host.socket(name), &Options::default(), 0).unwrap();
        assert_eq!(connection.offered(), word(groups), "{name}");
        let protocol = connection.ask(|it| it.get_protocol_features()).unwrap();
        let more: &[u32] = if groups.contains(&&DISK[..]) {
            &DISK_PROTOCOL
        } else {
            &[]
        };
        assert_eq!(protocol.bits(), word(&[&PROTOCOL, more]), "{name}");
    }
}

#[test]
fn a_level_that_this_build_lacks_is_refused() {
    let host = Setup::new().top_level("compat = 1").start();
    host.edit("compat = 1", "compat = 2");
    host.refuses("reload", &["compat = 2", "upgrade skvm"]);
    host.edit("compat = 2", "compat = 0");
    host.refuses("reload", &["compat = 0", "from 1 to 1"]);
}

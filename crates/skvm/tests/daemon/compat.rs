//! The features of each `compat` level. QEMU refuses a back end that comes back with fewer, and a
//! guest that has taken more cannot migrate to an older host. So these lists never change: a new
//! feature takes a new level.

use skvm_rig::front::{Connection, Options};

use crate::host::Setup;

/// ANY_LAYOUT, INDIRECT_DESC, EVENT_IDX, vhost-user's PROTOCOL_FEATURES, VERSION_1, RING_PACKED.
const RINGS: [u32; 6] = [27, 28, 29, 30, 32, 34];
/// MTU, MRG_RXBUF, MQ, IN_ORDER.
const NIC: [u32; 4] = [3, 15, 22, 35];
/// CSUM, GUEST_CSUM.
const CHECKSUMS: [u32; 2] = [0, 1];
/// GUEST_ and HOST_ TSO4, TSO6 and ECN.
const SEGMENTATION: [u32; 6] = [7, 8, 9, 11, 12, 13];
/// SEG_MAX, BLK_SIZE, FLUSH, MQ.
const DISK: [u32; 4] = [2, 6, 9, 12];
/// DISCARD, WRITE_ZEROES.
const WRITABLE: [u32; 2] = [13, 14];
const READ_ONLY: [u32; 1] = [5];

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
        let offered = (0..64).filter(|bit| connection.offered() >> bit & 1 == 1);
        let mut bits = groups.concat();
        bits.sort_unstable();
        assert_eq!(offered.collect::<Vec<_>>(), bits, "{name}");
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

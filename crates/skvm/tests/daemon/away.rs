//! A NIC that is in the config, while its guest runs on another host.

use skvm_rig::front::frame::{BROADCAST, numbered};

use crate::host::{Setup, mac};
use crate::root::isolate;
use crate::tap::tap;
use crate::traffic::frame;

#[test]
fn frames_for_a_guest_that_is_elsewhere_go_to_the_uplink_and_its_own_come_in() {
    if !isolate() {
        return;
    }
    let outside = tap("t0");
    let setup = Setup::new()
        .switch("default", "uplink = 't0'")
        .nets(&["a", "b"]);
    let host = setup.net("nosy", "mac_filter = false").start();
    let (mut a, mut nosy) = (host.nic("a", 0), host.nic("nosy", 0));
    let is_elsewhere = |a: &mut crate::host::Guest| {
        a.transmit(&frame("a", "b"));
        outside.expect(&frame("a", "b"));
        outside.send(&frame("b", "a"));
        a.expect(&frame("b", "a"));
    };
    // Its QEMU has yet to start; and then it waits for the guest to arrive.
    is_elsewhere(&mut a);
    let mut b = host.unstarted_nic("b", &Default::default(), Default::default());
    is_elsewhere(&mut a);

    b.start().unwrap();
    a.transmit(&numbered(mac("b"), mac("a"), 1, 60));
    b.expect(&numbered(mac("b"), mac("a"), 1, 60));

    // It has left again, and its old QEMU lingers.
    b.connection.stop().unwrap();
    is_elsewhere(&mut a);
    nosy.expect_nothing();
    host.expect_counters("b", &[("rx_dropped_down", 0)]);

    // What comes in for it is neither sent back nor shown to others.
    outside.send(&frame("far", "b"));
    host.expect_counters("b", &[("rx_dropped_down", 1)]);
    let hello = numbered(BROADCAST, mac("a"), 0, 60);
    a.transmit(&hello);
    outside.expect(&hello);
    assert_eq!(nosy.arrived(), [hello]);
}

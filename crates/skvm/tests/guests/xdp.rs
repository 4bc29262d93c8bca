//! A stock guest on AF_XDP. Each card is one end of a veth pair, and the test is at the other.

use std::net::Ipv4Addr;

use skvm_control::status::PathKind;
use skvm_rig::guest::checks;
use skvm_rig::guest::kernel::Kernel;

use crate::host::{self, Mode, net, run, tool};
use crate::root;
use crate::taps::{exchange, ip};

#[test]
fn a_stock_guest_exchanges_tcp_over_an_xdp_uplink_and_lends_its_buffers_to_a_card() {
    Kernel::find().unwrap();
    if !root::isolate() {
        return;
    }
    let address = |network, host| Ipv4Addr::new(10, 0, network, host);
    for network in [0, 1] {
        let (card, far) = (format!("card{network}"), format!("far{network}"));
        ip(&format!(
            "link add {card} numrxqueues 1 numtxqueues 1 type veth peer name {far} numrxqueues 1 numtxqueues 1"
        ));
        // On a real cable, checksums are finished.
        run(tool("ethtool").args(["-K", &far, "tx", "off"]));
        ip(&format!("address add {}/24 dev {far}", address(network, 1)));
        ip(&format!("link set {far} up"));
        // While a socket is changed the host gets the card's frames, and must not answer there.
        ip(&format!("link set {card} arp off up"));
    }
    let config = [
        "[[switch]]\nname = 'default'\nuplink = 'card0'\nuplink_type = 'xdp'\n".to_owned(),
        net("switched", 1, ""),
        net("lender", 2, "xdp = 'card1'\nzero_copy_receive = true"),
    ];
    let daemon = host::serve(Mode::PollingCore, &config.concat());
    let mut guest = host::guest(&daemon, &["switched", "lender"])
        .start()
        .unwrap();
    let lent = || {
        let nic = daemon.wait_for("lender", |nic| {
            nic.path
                .as_ref()
                .is_some_and(|it| it.kind == PathKind::ZeroCopy)
        });
        assert_eq!(nic.unwrap().path.unwrap().kernel_zero_copy, Some(false));
    };
    for network in [0, 1] {
        checks::set_address(&mut guest, &format!("eth{network}"), address(network, 2)).unwrap();
    }
    lent();
    for network in [0, 1] {
        exchange(&mut guest, address(network, 2), address(network, 1));
    }
    // A loan that had failed would not start again.
    lent();
    assert!(host::counter(&daemon, "lender", "rx_bytes") > 4 << 20);
    for command in ["stop", "cont"] {
        guest.qmp(command, serde_json::json!({})).unwrap();
    }
    lent();
    checks::ping(&mut guest, address(1, 1), 5, 1400).unwrap();
    guest
        .check("grep -qx 0 /sys/class/net/eth1/statistics/rx_length_errors")
        .unwrap();
    host::assert_no_faults(&daemon);
}

//! The tests of links once more, through libibverbs: in an emulated host that has soft-RoCE.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use skvm_control::fabric::{State, Transport};
use skvm_rig::guest::{Spec, rdma};

use super::breaks::survive;
use super::sites::{ADDRESSES, Sites, converse, expect_up, plain};
use crate::host::{Host, SKVM};
use crate::root::run;

const MARK: &str = "SKVM_TEST_SOFT_ROCE";
/// The route of `soft_roce.sh` that goes when `cable1` is down.
pub const ROUTE_BACK: &str = "route replace 10.9.0.1 dev cable1 src 10.9.0.2 table 11";

/// Whether this runs in that host.
pub fn is_here() -> bool {
    std::env::var_os(MARK).is_some()
}

#[test]
#[ignore = "boots an emulated host"]
fn all_of_this_holds_through_an_rdma_device() {
    if is_here() {
        a_relay_has_no_privilege_and_leaves_nothing_behind_in_an_upgrade();
        a_relay_that_dies_breaks_its_link();
        return a_link_falls_back_on_tcp_if_the_devices_cannot_reach_each_other();
    }
    let test = std::env::current_exe().unwrap();
    let spec = Spec::new("host").vcpus(2).memory_mib(2048).module("veth");
    let spec = spec.program(&test).program(SKVM).program("/bin/ip");
    let spec = spec.file("/soft_roce.sh", *include_bytes!("soft_roce.sh"));
    let spec = rdma::with_programs(spec).and_then(rdma::with_soft_roce);
    let mut host = spec.unwrap().start().unwrap();
    host.set_patience(Duration::from_secs(900));
    let scratch = env!("CARGO_TARGET_TMPDIR");
    let prepare = format!("mkdir -p '{scratch}' \"$(dirname '{SKVM}')\"; ln -s /bin/skvm '{SKVM}'");
    host.check(&format!("{prepare}; /soft_roce.sh")).unwrap();

    let tests = "soft_roce:: breaks:: routing:: across_a_link::";
    let command = format!(
        "{MARK}=1 '/bin/{}' --include-ignored --test-threads 1 {tests} 2>&1",
        test.file_name().unwrap().display()
    );
    let output = host.run(&command).unwrap().text;
    println!("{output}");
    assert!(output.contains("test result: ok."));
    assert!(tests.split(' ').all(|it| output.contains(it)));
    // The transfers alone are tens of megabytes, in packets of 4 KiB.
    for device in ["rxe0", "rxe1"] {
        let counter = format!("cat /sys/class/infiniband/{device}/ports/1/hw_counters/rcvd_pkts");
        let packets: u64 = host.check(&counter).unwrap().trim().parse().unwrap();
        println!("{device} has received {packets} packets");
        assert!(packets > 4000);
    }
}

/// The `status` of each child of the supervisor but the worker.
fn relays(host: &Host) -> Vec<(i32, String)> {
    let (parent, worker) = (host.pid(), host.status().unwrap().worker_pid);
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let relay = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let is_relay = pid != worker && status.contains(&format!("PPid:\t{parent}\n"));
        is_relay.then_some((pid.cast_signed(), status))
    };
    processes.filter_map(relay).collect()
}

fn a_relay_has_no_privilege_and_leaves_nothing_behind_in_an_upgrade() {
    let sites = Sites::new().unwrap();
    let hosts = sites.join([plain().top_level("worker_user = 54321"), plain()]);
    for _ in 0..2 {
        let [(_, status)] = relays(&hosts[0]).try_into().unwrap();
        for line in ["Uid:\t54321", "Seccomp:\t2", "CapPrm:\t0000000000000000"] {
            assert!(status.contains(line), "{status}");
        }
        hosts[0].upgrade(SKVM.as_ref()).unwrap();
        expect_up(&hosts);
    }
}

fn a_relay_that_dies_breaks_its_link() {
    survive(
        |_, hosts| {
            let relay = Pid::from_raw(relays(&hosts[1])[0].0).unwrap();
            kill_process(relay, Signal::KILL).unwrap();
        },
        |_, hosts| {
            let line = "the relay to the RDMA device has ended";
            hosts[1].in_fabric(|_| hosts[1].log().contains(line).then_some(()));
        },
    );
}

fn a_link_falls_back_on_tcp_if_the_devices_cannot_reach_each_other() {
    let sites = Sites::new().unwrap();
    // Soft-RoCE's packets then no longer fit the way.
    run(&format!("ip {ROUTE_BACK} mtu lock 1000"), &[]);
    let far = sites.start(1, plain().rdmas(&["b"]), "");
    let peers = format!("peers = ['{}']", ADDRESSES[1]);
    let near = sites.start(0, plain().rdmas(&["a"]), &peers);
    let link = near.expect_link(1, State::Up, "");
    assert_eq!(link.transport, Some(Transport::Tcp));
    assert!(link.reason.unwrap().contains("nothing has arrived"));
    converse(&mut near.adapter("a"), &mut far.adapter("b"));
    assert!(relays(&near).is_empty());
    run(&format!("ip {ROUTE_BACK}"), &[]);
}

//! Unmodified programs between two guests.

use skvm_rig::guest::Spec;
use skvm_rig::guest::checks::Payload;
use skvm_rig::guest::kernel::Kernel;
use skvm_rig::guest::rdma::{IPV4_GID, LIBRARIES};

use super::guards;
use super::pair::{CLIENT, Pair, SERVER};
use crate::host::{self, Mode};
use crate::pair::{ADDRESSES, NICS};

/// Two polling guests may share a CPU, and each exchange then costs a time slice.
const EXCHANGES: u32 = 20;

fn preload() -> String {
    format!("{LIBRARIES}/rsocket/librspreload.so")
}

fn equip(spec: Spec) -> Spec {
    // Busybox's netcat is linked statically, so nothing can be preloaded into it.
    guards::equip(spec)
        .program("/bin/nc.traditional")
        .copy(preload())
}

fn describe(pair: &mut Pair) {
    let report = pair.guests[SERVER].check("ibv_devinfo -v").unwrap();
    let address = format!("::ffff:{}, RoCE v2", ADDRESSES[SERVER]);
    for words in ["skvm0", "PORT_ACTIVE", "Ethernet", "ATOMIC_HCA", &address] {
        assert!(report.contains(words), "{words}: {report}");
    }
}

fn ping_pong(pair: &mut Pair) {
    for program in [
        "ibv_rc_pingpong -c",
        "ibv_rc_pingpong -c -e",
        "ibv_rc_pingpong -c -e -N",
        "ibv_ud_pingpong -c -e -s 4096",
        "ibv_srq_pingpong -c -e -q 4",
    ] {
        let before = pair.counter(SERVER, "rx_messages");
        let serving = format!("{program} -g {IPV4_GID} -n {EXCHANGES}");
        for report in pair.converse(&serving, &format!("{serving} {}", ADDRESSES[SERVER])) {
            assert!(
                report.contains(&format!("{EXCHANGES} iters in")),
                "{report}"
            );
            assert!(!report.contains("invalid data"), "{report}");
        }
        assert!(pair.counter(SERVER, "rx_messages") >= before + u64::from(EXCHANGES));
    }
}

fn perftest(pair: &mut Pair) {
    for (verb, bytes) in [
        ("write", 65536),
        ("read", 65536),
        ("send", 4096),
        ("atomic", 8),
    ] {
        let before = pair.counter(CLIENT, "tx_messages");
        let mut test = pair.perftest();
        let bandwidth = test
            .bandwidth(&format!("ib_{verb}_bw"), bytes, 500)
            .unwrap();
        let latency = test
            .latency(&format!("ib_{verb}_lat"), bytes, EXCHANGES)
            .unwrap();
        assert!(bandwidth.messages_per_second > 0.0 && latency.typical > 0.0);
        assert!(
            pair.counter(CLIENT, "tx_messages") >= before + 500,
            "{verb}"
        );
    }
}

fn sockets(pair: &mut Pair) {
    let payload = Payload::new(&mut pair.guests[CLIENT], 2).unwrap();
    let counters = |pair: &Pair| {
        let nic = host::counter(&pair.daemon, NICS[SERVER], "rx_bytes");
        [pair.counter(SERVER, "rx_bytes"), nic]
    };
    let before = counters(pair);
    let netcat = format!("LD_PRELOAD={} nc.traditional -n", preload());
    pair.converse(
        &format!("{netcat} -l -p 5001 >/tmp/received"),
        &format!("{netcat} -q 1 {} 5001 </tmp/payload", ADDRESSES[SERVER]),
    );
    payload
        .verify(&mut pair.guests[SERVER], "rsockets")
        .unwrap();
    let after = counters(pair);
    assert!(after[0] - before[0] >= 2 << 20, "{before:?} {after:?}");
    assert!(after[1] - before[1] < 4096, "{before:?} {after:?}");
}

fn run_all(mut pair: Pair) {
    describe(&mut pair);
    ping_pong(&mut pair);
    pair.rping();
    perftest(&mut pair);
    sockets(&mut pair);
    guards::check(&mut pair.guests[SERVER]);
    pair.assert_sound();
}

#[test]
fn debians_verbs_and_socket_programs_run_between_two_guests() {
    run_all(Pair::boot(Mode::ThreadPerDevice, equip));
}

#[test]
#[ignore = "slow: downloads a second kernel"]
fn they_also_run_on_linux_6_12_with_two_vcpus_and_a_polling_core() {
    let kernel = Kernel::of_package("linux-image-6.12-cloud-amd64").unwrap();
    assert!(kernel.release.starts_with("6.12."), "{kernel:?}");
    let adapt = |spec| equip(spec).kernel(kernel.clone()).vcpus(2);
    run_all(Pair::boot(Mode::PollingCore, adapt));
}

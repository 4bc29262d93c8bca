//! Weights, limits, and cycles burnt for each frame.

use std::thread::sleep;
use std::time::{Duration, Instant};

use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::feature::{BLK_MQ, EVENT_IDX, FLUSH, NET_MQ};
use skvm_rig::front::frame::numbered;
use skvm_rig::front::nic::HEADER_LEN;
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::{Connection, Options};

use crate::host::{Host, LAYOUTS, MODES, Setup, mac};
use crate::traffic::{Background, eventually, stream, write_and_verify};
use crate::worker::Worker;

/// What a limited device may have saved up.
const BURST: f64 = 0.05;

/// Fills every transmit queue of the NIC `name` with `count` frames of `len` bytes.
fn flood(host: &Host, name: &str, queues: usize, count: u16, len: usize) -> Connection {
    let options = Options {
        queues,
        queue_size: count,
        ..Options::with(NET_MQ)
    };
    let mut nic = Connection::open(&host.socket(name), &options, 2 * queues).unwrap();
    let frame = [
        vec![0; HEADER_LEN],
        numbered(mac("nobody"), mac(name), 0, len),
    ]
    .concat();
    let at = nic.memory().allocate(frame.len() as u64);
    nic.memory().write(at, &frame);
    for queue in nic.queues.iter_mut().skip(1).step_by(2) {
        for _ in 0..count {
            let buffer = Buffer::readable(at, frame.len().try_into().unwrap());
            queue.ring.add(&[buffer]).unwrap();
        }
        queue.notify().unwrap();
    }
    nic.start().unwrap();
    nic
}

/// How many frames `a` sends for each one of `b`, while both have more than one I/O core can take.
fn ratio(a_keys: &str, a_queues: usize, b_keys: &str) -> f64 {
    let host = Setup::new().net("a", a_keys).net("b", b_keys).start();
    let _nics =
        [("a", a_queues), ("b", 1)].map(|(name, queues)| flood(&host, name, queues, 1 << 15, 60));
    let sent = || {
        let status = host.status().unwrap();
        ["a", "b"].map(|name| status.device(name).unwrap().counters["tx_packets"])
    };
    let before = sent();
    eventually("both have sent", || {
        (0..2).all(|at| sent()[at] > before[at] + 1000)
    });
    let after = sent();
    assert!(
        after.iter().all(|&sent| sent < 1 << 15),
        "one ran out of frames"
    );
    (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64
}

#[test]
fn devices_that_compete_for_an_io_core_share_it_by_weight() {
    let ratio = ratio(
        "burn_cycles = 200000\nweight = 300",
        1,
        "burn_cycles = 200000",
    );
    assert!((2.3..3.9).contains(&ratio), "{ratio}");
}

#[test]
fn neither_more_queues_nor_costlier_frames_win_a_larger_share() {
    let queues = ratio("burn_cycles = 200000", 8, "burn_cycles = 200000");
    assert!((0.7..1.4).contains(&queues), "{queues}");
    let costly = ratio("burn_cycles = 600000", 1, "burn_cycles = 200000");
    assert!((0.23..0.47).contains(&costly), "{costly}");
}

#[test]
fn a_devices_own_thread_has_the_nice_value_of_its_weight() {
    let setup = Setup::with_cores(0, "").net("low", "weight = 33");
    let host = setup.net("high", "weight = 305").start();
    let _nics = ["low", "high"].map(|name| host.nic(name, 0));
    let worker = Worker::of(&host);
    eventually("both threads ran", || {
        worker.nice("io-low") == Some(5) && worker.nice("io-high").is_some()
    });
    // A container's root may lack the right to raise a limit, too.
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", worker.pid)).unwrap();
    let may_rise = limits
        .lines()
        .any(|line| line.starts_with("Max nice") && line.contains("25"));
    assert_eq!(worker.nice("io-high"), Some(if may_rise { -5 } else { 0 }));
}

/// Checks that `work`, which is `amount` for a limit of `rate`, is not done too soon.
#[track_caller]
fn expect_limited(amount: u64, rate: u64, work: impl FnOnce()) {
    let start = Instant::now();
    work();
    // The last frame or request is let through before it is paid for.
    let least = 0.95 * amount as f64 / rate as f64 - BURST;
    assert!(
        start.elapsed().as_secs_f64() > least,
        "{:?}",
        start.elapsed()
    );
}

#[test]
fn a_limited_nic_is_slowed_and_loses_nothing() {
    for (cores, layout) in MODES.into_iter().zip(LAYOUTS) {
        let setup = Setup::with_cores(cores, "").net("a", "max_tx_packets_per_second = 5000");
        let host = setup.net("b", "max_tx_bytes_per_second = 500_000").start();
        let [mut a, mut b] = ["a", "b"].map(|name| host.nic(name, layout | EVENT_IDX));
        expect_limited(1500, 5000, || stream(&mut a, &mut b, 1500));
        let mut bytes = 0;
        let start = Instant::now();
        while bytes < 150_000 {
            stream(&mut b, &mut a, 200);
            bytes = host.counter("b", "tx_bytes");
        }
        assert!(start.elapsed().as_secs_f64() > 0.95 * bytes as f64 / 500_000.0 - BURST);
        for name in ["a", "b"] {
            assert!(host.counter(name, "holds") > 0);
        }
    }
}

#[test]
fn a_limited_disk_is_slowed_over_all_its_queues_and_loses_nothing() {
    for cores in MODES {
        let setup = Setup::with_cores(cores, "").disk("ops", "max_iops = 2000");
        let host = setup
            .disk("bytes", "max_bytes_per_second = 8_192_000")
            .start();
        let options = Options {
            queues: 4,
            ..Options::with(FLUSH | BLK_MQ)
        };
        for name in ["ops", "bytes"] {
            let mut disk = host.disk_with(name, &options);
            expect_limited(600, 2000, || write_and_verify(&mut disk, 300));
        }
    }
}

#[test]
fn a_request_larger_than_the_limit_is_served_and_then_paid_for() {
    let host = Setup::new()
        .disk("d", "max_bytes_per_second = 1_000_000")
        .start();
    let mut disk = host.disk("d", 0);
    expect_limited(400 << 10, 1_000_000, || {
        for len in [400 << 10, 512] {
            assert_eq!(disk.run(&Request::read(0, len)).unwrap().status, Status::Ok);
        }
    });
}

#[test]
fn a_flood_gets_its_limit_and_no_more_and_keeps_no_thread_awake() {
    for cores in MODES {
        let setup = Setup::with_cores(cores, "").nets(&["left", "right"]);
        let host = setup
            .net("flood", "max_tx_packets_per_second = 100")
            .start();
        let start = Instant::now();
        let mut nic = flood(&host, "flood", 4, 1024, 60);
        Worker::of(&host).expect_rest();
        assert!(host.device("flood").unwrap().service.limited);
        Background::bystanders(&host).finish();
        for queue in nic.queues.iter_mut().skip(1).step_by(2) {
            eventually("each of its queues had a turn", || {
                // Kicks buy nothing.
                queue.kick.write(1).unwrap();
                queue.ring.has_used()
            });
        }
        let sent = host.counter("flood", "tx_packets") as f64;
        assert!(
            sent <= 100.0 * (start.elapsed().as_secs_f64() + BURST) + 4.0,
            "{sent}"
        );
    }
}

#[test]
fn a_device_that_owes_much_still_moves_and_stops_at_once() {
    let host = Setup::new().net("a", "max_tx_bytes_per_second = 1").start();
    let mut nic = flood(&host, "a", 1, 256, 1514);
    host.expect_counters("a", &[("tx_packets", 1)]);
    host.move_device("a", skvm_control::message::Place::Thread)
        .unwrap();
    nic.reset().unwrap();
    sleep(Duration::from_millis(20));
    host.expect_counters("a", &[("tx_packets", 1)]);
}

#[test]
fn burnt_cycles_show_as_work_and_as_the_delay_of_others() {
    let setup = Setup::new().net("slow", "burn_cycles = 1_000_000");
    let host = setup.nets(&["left", "right"]).start();
    let _nic = flood(&host, "slow", 1, 1 << 15, 60);
    let traffic = Background::bystanders(&host);
    let waited = |it: &skvm_control::status::Device| it.service.delay_us > Some(50.0);
    let left = host.wait_for("left", waited).unwrap();
    assert!(left.rates["tx_packets"] > 0.0 && left.service.batches > 0);
    traffic.finish();
    // No CPU counts ten cycles in a nanosecond.
    let slow = host.device("slow").unwrap();
    assert!(slow.counters["busy_ns"] > (slow.counters["tx_packets"] - 1) * 100_000);
    assert!(slow.service.busy > 10.0 * left.service.busy);
}

#[test]
fn a_request_that_was_taken_is_finished_however_much_the_disk_owes() {
    // Without a write cache, each write is followed by a flush of the daemon's own.
    let host = Setup::new().disk("d", "max_bytes_per_second = 1").start();
    let mut disk = host.disk_with("d", &Options::default());
    disk.perform(&Request::write(0, &[7; 4096])).unwrap();
}

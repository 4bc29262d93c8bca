//! The plans `io-cores` and `guest-apps`, and the docs' example of a user's own tool.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use skvm_lab::analysis::Analysis;
use skvm_lab::reading::Reading;

use crate::bench::{BRIEF, Bench, Ended, RATE};

const EXAMPLE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../docs/examples/mongodb-ycsb.toml"
);

fn run(bench: &Bench, plan: &[&str], sets: &[&str]) -> Ended {
    let sets = sets.iter().flat_map(|it| ["--set", it]);
    bench.run(&plan.iter().copied().chain(sets).collect::<Vec<_>>())
}

/// Each case's first run, whose headline must be above 0.
fn readings(bench: &Bench) -> Vec<Reading> {
    let store = bench.store();
    let cases = bench.cases().into_iter().filter(|it| !it.1.is_empty());
    let readings = cases.map(|(case, runs)| {
        let reading = store.reading(&runs[0]).unwrap();
        assert!(
            reading.number(case.case.metric.as_ref().unwrap()) > Some(0.0),
            "{reading:?}"
        );
        reading
    });
    readings.collect()
}

#[test]
fn a_guest_on_skvm_has_its_network_and_its_disk_and_is_charged_for_them() {
    let bench = Bench::new("");
    let sets = [
        "variant=skvm",
        "io_cores=0",
        "workload=disk-read",
        "max_repeats=1",
        "seconds=1",
        "disk_mib=4",
    ];
    run(&bench, &["io-cores", "--quick"], &sets).with(0);
    assert_eq!(bench.endings(), ["done"]);
    let [reading] = &readings(&bench)[..] else {
        panic!()
    };
    let (cores, iops) = reading
        .number("host_cpu")
        .zip(reading.number("iops"))
        .unwrap();
    let analysis = Analysis::of(&bench.store(), 1).unwrap();
    let cost = analysis.groups[0].results[0].cost.unwrap().value;
    assert!(
        (cost * iops / cores - 1.0).abs() < 1e-9,
        "{cost} from {reading:?}"
    );
    assert!(bench.hosts_are_gone());
}

#[test]
fn a_back_end_that_cannot_be_had_is_skipped_or_refused() {
    let host = "[[host]]\nname = 'vm'\nkind = 'guest'\nbackend = '{{ backend }}'\nio_cores = '{{ count }}'\n";
    let values = "[values]\nbackend = 'skvm'\ncount = '9999'\n";
    let bench = Bench::new(&format!(
        "{BRIEF}{values}{host}[[workload]]\nname = 'w'\ncommand = 'echo rate 1'\n{RATE}"
    ));
    run(&bench, &["plan.toml"], &[]);
    assert!(
        bench.endings()[0].starts_with("skipped: it needs 10000 CPUs"),
        "{:?}",
        bench.endings()
    );
    run(&bench, &["plan.toml"], &["backend=dpdk"])
        .with(2)
        .saying("choose qemu, vhost or skvm");
    run(&bench, &["plan.toml"], &["count=many"])
        .with(2)
        .saying("a whole number, or auto");
}

/// Stand-ins for MongoDB and YCSB: one listens, and the other prints a result in YCSB's form.
fn run_example(result: &str) -> Bench {
    let bench = Bench::new("");
    fs::create_dir(bench.path("bin")).unwrap();
    bench.write("result", result);
    for (name, command) in [
        ("mongod", "socat TCP4-LISTEN:27017,fork /dev/null"),
        ("ycsb.sh", "cat \"$BENCH/result\""),
    ] {
        bench.write(
            &format!("bin/{name}"),
            format!("#!/bin/sh\nexec {command}\n"),
        );
        fs::set_permissions(bench.path("bin").join(name), Permissions::from_mode(0o755)).unwrap();
    }
    let folder = bench.folder().display();
    let (mongod, ycsb) = (
        format!("mongod={folder}/bin/mongod"),
        format!("ycsb={folder}"),
    );
    run(
        &bench,
        &[EXAMPLE],
        &[&mongod, &ycsb, "variant=native", "cores=1", "max_repeats=1"],
    );
    bench
}

#[test]
fn the_example_of_a_users_own_tool_reads_ycsb_and_fails_with_it() {
    let listed = Bench::new("")
        .run(&[EXAMPLE, "--dry-run", "--set", "cores=1"])
        .with(0);
    assert!(
        listed.output.contains("2 cases to run"),
        "{}",
        listed.output
    );

    let result = include_str!("ycsb.txt");
    let bench = run_example(result);
    assert_eq!(bench.endings(), ["done"]);
    let figures = ["ops_per_s", "read_latency_p99", "update_latency_p99"]
        .map(|it| readings(&bench)[0].number(it));
    assert_eq!(figures, [Some(12500.0), Some(2911.0), Some(3407.0)]);

    let failed = run_example(&format!("{result}[READ-FAILED], Operations, 7\n"));
    assert!(
        failed.endings()[0].contains("[READ-FAILED], Operations, 7"),
        "{:?}",
        failed.endings()
    );
}

#[test]
#[ignore = "slow"]
fn the_quick_form_of_guest_apps_measures_every_workload() {
    let bench = Bench::new("");
    run(&bench, &["guest-apps", "--quick"], &[]).with(0);
    assert_eq!(bench.endings(), ["done"; 18]);
    assert_eq!(readings(&bench).len(), 18);
}

#[test]
#[ignore = "slow"]
fn the_quick_form_of_io_cores_measures_both_back_ends() {
    let bench = Bench::new("");
    run(&bench, &["io-cores", "--quick"], &[]).with(0);
    assert_eq!(bench.endings(), ["done"; 6]);
    assert_eq!(readings(&bench).len(), 6);
}

#[test]
#[ignore = "slow"]
fn two_guests_share_one_skvm_in_the_other_workloads() {
    let bench = Bench::new("");
    let sets = [
        "variant=skvm-threads",
        "guests=2",
        "workload=tcp-send,memcached,disk-write",
        "max_repeats=1",
    ];
    run(&bench, &["io-cores", "--quick"], &sets).with(0);
    assert_eq!(bench.endings(), ["done"; 3]);
    assert_eq!(readings(&bench)[2].number("jobs"), Some(2.0));
}

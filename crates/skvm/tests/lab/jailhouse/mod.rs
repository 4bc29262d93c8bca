//! The platform `jailhouse`, on a stand-in: the hypervisor needs hardware of its own and a patched kernel.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::bench::{Bench, Ended};
use crate::root::is_root;

fn run(enabled: &str, cell: &str) -> (Bench, Ended) {
    let bench = Bench::new("");
    bench.write("machine.sh", include_str!("machine.sh"));
    bench.write("jailhouse", include_str!("tool.sh"));
    fs::set_permissions(bench.path("jailhouse"), Permissions::from_mode(0o755)).unwrap();
    bench.write("enabled", format!("{enabled}\n"));
    bench.write("root cell", cell);
    let cell = format!("root_cell={}", bench.path("root cell").display());
    let sets = [
        "platform=host,jailhouse",
        "variant=default",
        "workload=system-call",
        "max_repeats=2",
        &cell,
    ];
    let sets = sets.into_iter().flat_map(|it| ["--set", it]);
    let words = Vec::from_iter(["mitigation-cost", "--quick"].into_iter().chain(sets));
    let ended = Bench::finish(bench.command(&["unshare", "--mount", "sh", "machine.sh"], &words));
    (bench, ended)
}

#[test]
fn the_hypervisor_is_there_for_each_run_in_the_cell_and_for_no_other() {
    if is_root() {
        let (bench, ended) = run("0", "sound");
        ended.with(0);
        assert_eq!(bench.endings(), ["done"; 2]);
        assert_eq!(bench.lines("calls"), ["enable", "disable"].repeat(2));
    }
}

#[test]
fn a_cell_that_does_not_start_has_no_figures() {
    if is_root() {
        let (bench, ended) = run("0", "broken");
        ended.with(1);
        let endings = bench.endings();
        assert!(
            endings[0] == "done" && endings[1].starts_with("failed"),
            "{endings:?}"
        );
    }
}

#[test]
fn a_hypervisor_that_runs_already_is_left_alone_and_nothing_is_compared() {
    if is_root() {
        let (bench, ended) = run("1", "sound");
        ended.with(1);
        let ending = &bench.endings()[1];
        assert!(ending.contains("Jailhouse runs already"), "{ending}");
        assert_eq!(bench.read("calls"), "");
    }
}

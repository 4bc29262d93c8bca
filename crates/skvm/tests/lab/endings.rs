//! However a campaign ends, its servers stop, its settings go back, and it can resume.

use rustix::process::{Pid, Signal, kill_process};

use crate::bench::{BRIEF, Bench, RATE, Running};

/// Its third run waits while the file `hold` exists. One server ignores SIGTERM if asked to, and
/// two others have left their session.
const PLAN: &str = r#"
[values]
stubborn = false
[[variant]]
name = "a"
apply = 'echo changed >"$BENCH/setting"'
restore = 'test ! -e "$BENCH/stuck" || { echo it is stuck; exit 1; }; echo restored >"$BENCH/setting"'
[[service]]
command = '''
! $stubborn || trap "" TERM
setsid sh -c 'echo $$ >"$BENCH/daemon"; exec sleep 999 7<&-' &
setsid sh -c 'echo $$ >"$BENCH/nameless"; exec env -i sleep 999' &
echo $$ >"$BENCH/server"; exec sleep 999'''
[[workload]]
name = "w"
command = '''
cat "$dir/../agent.pid" | cut -d " " -f 1 >"$BENCH/agent"
echo $$ >"$BENCH/client"
echo >>"$BENCH/runs"
if [ "$(wc -l <"$BENCH/runs")" = 3 ]; then : >"$BENCH/held"; exec sleep 999; fi
echo rate 1'''
"#;

fn bench() -> Bench {
    Bench::new(&format!("{}{PLAN}{RATE}", BRIEF.replace('2', "4")))
}

fn hold<'a>(bench: &'a Bench, arguments: &[&str]) -> Running<'a> {
    let running = bench.start(bench.command(&[], arguments));
    bench.until("held", || bench.path("held").exists());
    assert!(bench.lives("server") && bench.lives("daemon") && bench.read("setting") == "changed\n");
    running
}

fn is_clean(bench: &Bench) -> bool {
    let lives = ["server", "daemon", "nameless", "client"]
        .iter()
        .any(|it| bench.lives(it));
    !lives && bench.read("setting") == "restored\n" && bench.hosts_are_gone()
}

fn resume(bench: &Bench, arguments: &[&str]) {
    bench
        .run(arguments)
        .with(0)
        .saying("Campaign 1 resumes, with 2 runs stored");
    assert_eq!(
        (bench.cases()[0].1.len(), bench.lines("runs").len()),
        (4, 5)
    );
    assert!(is_clean(bench));
}

#[test]
fn an_interrupt_puts_everything_back_before_the_lab_ends() {
    let (bench, arguments) = (bench(), ["plan.toml"]);
    let running = hold(&bench, &arguments);
    bench
        .run(&arguments)
        .with(2)
        .saying("is running this plan already");
    running.signal(Signal::INT);
    running.wait().with(3).saying("the same command resumes");
    assert!(is_clean(&bench));
    resume(&bench, &arguments);
    bench.run(&arguments).with(0).saying("Campaign 2 begins");
}

#[test]
fn after_a_kill_the_host_puts_everything_back_and_only_one_run_is_lost() {
    let bench = bench();
    hold(&bench, &["plan.toml"]).signal(Signal::KILL);
    bench.until("clean", || is_clean(&bench));
    resume(&bench, &["plan.toml"]);
}

#[test]
fn what_a_killed_host_has_left_is_put_back_by_the_next_campaign() {
    let bench = bench();
    let running = hold(&bench, &["plan.toml"]);
    running.signal(Signal::STOP);
    kill_process(
        Pid::from_raw(bench.read("agent").trim().parse().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    drop(running);
    assert!(bench.lives("server") && bench.read("setting") == "changed\n");
    bench.write(
        "other.toml",
        format!("{BRIEF}[[workload]]\nname = 'w'\ncommand = 'true'\njudge = 'elapsed'"),
    );
    bench.run(&["other.toml"]).with(0);
    assert!(is_clean(&bench));
}

#[test]
fn a_server_that_ignores_sigterm_is_killed() {
    let bench = bench();
    bench
        .run(&[
            "plan.toml",
            "--set",
            "stubborn=true",
            "--set",
            "max_repeats=1",
        ])
        .with(0);
    assert!(is_clean(&bench));
}

#[test]
fn a_setting_that_cannot_be_restored_stops_the_campaign_and_is_named() {
    let bench = bench();
    bench.write("stuck", "");
    let words =
        "the `apply` of variant `a` on main was not undone: it is stuck; put that back by hand";
    bench.run(&["plan.toml"]).with(3).saying(words);
    bench
        .run(&["plan.toml"])
        .with(3)
        .saying("in an earlier campaign");
    assert_eq!(bench.lines("runs").len(), 1);

    std::fs::remove_file(bench.path("stuck")).unwrap();
    bench.run(&["plan.toml", "--set", "max_repeats=1"]).with(0);
    assert!(is_clean(&bench));
}

#[test]
fn a_changed_plan_or_fresh_resumes_nothing() {
    let bench = bench();
    hold(&bench, &["plan.toml"]).signal(Signal::KILL);
    bench.until("clean", || is_clean(&bench));
    bench
        .run(&["plan.toml", "--set", "max_repeats=1"])
        .with(0)
        .saying("Campaign 2 begins");
    bench
        .run(&["plan.toml", "--fresh"])
        .with(0)
        .saying("Campaign 3 begins");
}

#[test]
fn a_setting_that_two_namespaces_share_gets_its_first_value_back() {
    let plan = r#"
        host = [{ name = "client" }, { name = "server" }]
        [run]
        warmup_seconds = 0
        min_repeats = 1
        max_repeats = 1
        [[variant]]
        name = "a"
        apply = 'cp "$BENCH/setting" old; echo changed >"$BENCH/setting"'
        restore = 'test $host = client || sleep 0.3; cp old "$BENCH/setting"'
        [[workload]]
        name = "w"
        hosts = "server"
        command = 'if [ -e "$BENCH/wait" ]; then : >"$BENCH/held"; exec sleep 999; fi'
        judge = "elapsed""#;
    let bench = Bench::new(plan);
    bench.write("setting", "first");
    bench.run(&["plan.toml"]).with(0);
    assert_eq!(bench.read("setting"), "first");

    bench.write("wait", "");
    let running = bench.start(bench.command(&[], &["plan.toml"]));
    bench.until("held", || bench.path("held").exists());
    running.signal(Signal::KILL);
    bench.until("clean", || bench.hosts_are_gone());
    assert_eq!(bench.read("setting"), "first");
}

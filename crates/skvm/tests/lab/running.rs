//! `skvm lab run` on namespaces: what runs, in which order, and what is stored.

use std::collections::BTreeSet;

use skvm_host::facts::Facts;
use skvm_lab::store::RunState;

use crate::bench::{BRIEF, Bench, RATE};

const TWO: &str = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n";

fn workload(script: &str) -> String {
    format!("[[workload]]\nname = 'w'\ncommand = '''{script}'''\n")
}

#[test]
fn the_steps_of_a_run_come_in_order_and_are_undone_in_reverse() {
    let log = |word: &str| format!("'echo {word} >>\"$BENCH/log\"'");
    let mut plan = "[run]\nmin_repeats = 2\nmax_repeats = 2\nseconds = 9\n".to_owned();
    plan += &format!(
        "[[variant]]\nname = 'v'\napply = {}\ncheck = {}\nrestore = {}\n",
        log("apply"),
        log("check"),
        log("restore")
    );
    for phase in ["prepare", "setup"] {
        plan += &format!(
            "[[{phase}]]\ncommand = {}\nundo = {}\n",
            log(phase),
            log(&format!("un{phase}"))
        );
    }
    for phase in ["validate", "before", "after"] {
        plan += &format!("[[{phase}]]\ncommand = {}\n", log(phase));
    }
    plan += "[[service]]\nready = 'test -e up'\nundo = 'rm up'\n";
    plan += "command = '''trap 'echo stop >>\"$BENCH/log\"; exit' TERM; echo serve >>\"$BENCH/log\"; : >up; sleep 99 & wait'''\n";
    let bench = Bench::new(
        &(plan + &workload("echo run$seconds >>\"$BENCH/log\"; echo rate $seconds") + RATE),
    );
    bench.run(&["plan.toml"]).with(0);
    let run = |validate| {
        format!("apply check setup serve {validate}run1 before run9 after stop unsetup restore")
    };
    assert_eq!(
        bench.lines("log").join(" "),
        format!("prepare {} {} unprepare", run("validate "), run(""))
    );
    let (case, store) = (bench.cases().remove(0).0, bench.store());
    assert_eq!(
        store.values(case.id, "rate").unwrap(),
        [9.0, 9.0],
        "the warm-up does not count"
    );
    assert!(bench.hosts_are_gone());
}

#[test]
fn variants_are_interleaved_in_an_order_that_the_seed_decides() {
    let run = "[run]\nmin_repeats = 8\nmax_repeats = 8\nwarmup_seconds = 0\n";
    let order = |seed| {
        let bench = Bench::new(&format!(
            "{run}{TWO}{}{RATE}",
            workload("echo $variant >>\"$BENCH/log\"; echo rate 1")
        ));
        bench.run(&["plan.toml", "--seed", seed]).with(0);
        bench
            .lines("log")
            .chunks(2)
            .map(<[_]>::concat)
            .collect::<Vec<_>>()
    };
    let first = order("2");
    assert_eq!(
        BTreeSet::from_iter(first.iter().map(String::as_str)),
        ["ab", "ba"].into()
    );
    assert_eq!(first, order("2"));
    assert_ne!(first, order("3"));
}

#[test]
fn a_steady_case_stops_at_the_fewest_runs_and_a_noisy_one_at_the_cap() {
    let run =
        "[run]\nmin_repeats = 3\nmax_repeats = 6\nwarmup_seconds = 0\n[matrix]\nnoise = [1, 500]\n";
    let script =
        "echo >>$noise$variant; echo rate $((1000 + $(wc -l <$noise$variant) % 2 * noise))";
    let bench = Bench::new(&format!("{run}{TWO}{}{RATE}", workload(script)));
    bench.run(&["plan.toml"]).with(0);
    assert_eq!(
        bench
            .cases()
            .iter()
            .map(|it| it.1.len())
            .collect::<Vec<_>>(),
        [3, 3, 6, 6]
    );
}

#[test]
fn a_parameter_stays_one_argument_whatever_it_holds() {
    let values = [
        "two words",
        "",
        "'; touch $BENCH/hit; '",
        "$(touch $BENCH/hit)",
        "{{ 7 * 7 }}",
        "*",
        "a\n}\nb",
        "\\",
    ];
    let plan = format!(
        r#"[run]
        min_repeats = 1
        max_repeats = 1
        warmup_seconds = 0
        [matrix]
        text = {}
        [[variant]]
        name = "v'\n\""
        wrap = ["env", "WRAPPED={{{{ text }}}}"]
        apply = 'true'
        restore = 'true'
        [[workload]]
        name = "list"
        command = ["printf", "<%s>", "{{{{ text }}}}"]
        judge = "elapsed"
        [[workload]]
        name = "script"
        command = 'test "$WRAPPED" = "$text"; printf "<%s>" "$text"'
        judge = "elapsed""#,
        serde_json::json!(values)
    );
    let bench = Bench::new(&plan);
    bench.run(&["plan.toml", "--name", "<script>"]).with(0);
    let printed = bench
        .cases()
        .into_iter()
        .map(|it| String::from_utf8(bench.store().output(it.1[0].id).unwrap()).unwrap());
    assert_eq!(
        printed.collect::<Vec<_>>(),
        [values, values]
            .concat()
            .iter()
            .map(|it| format!("<{it}>"))
            .collect::<Vec<_>>()
    );
    assert!(!bench.path("hit").exists());
    assert!(!bench.read("lab-1.html").contains("<script>"));
}

#[test]
fn a_run_that_goes_wrong_is_failed_and_not_fast() {
    let plan = r#"
        [matrix]
        fault = ["none", "status", "late", "silent", "errors", "dies", "daemon", "wrong", "off", "unfit", "once"]
        [[variant]]
        name = "v"
        check = 'test $fault != off'
        [[service]]
        when = "fault in ['dies', 'daemon']"
        command = 'test $fault = daemon || { until rm go; do sleep 0.01; done 2>/dev/null; echo crash; exit 9; }'
        [[validate]]
        command = 'case $fault in wrong) echo bad sum; exit 1;; unfit) echo no card; exit 77;; esac'
        [[workload]]
        name = "w"
        timeout_seconds = 1
        fail_if = '^[1-9]\d* errors'
        command = '''
        echo $fault >>"$BENCH/timed"
        case $fault in
        status) echo rate 99; echo oops >&2; exit 3;;
        late) sleep 99;;
        silent) exit;;
        errors) echo 12 errors;;
        dies) : >go; sleep 0.5;;
        once) test -e seen || { : >seen; exit 1; };;
        esac
        echo rate 5'''
        "#;
    let bench = Bench::new(&format!("{BRIEF}{plan}{RATE}"));
    bench.run(&["plan.toml"]).with(1);
    assert_eq!(
        bench.endings(),
        [
            "done",
            "failed: the command ended with status 3: oops",
            "failed: the command did not end within its timeout_seconds, 1",
            "failed: metric `rate`: nothing in the output matches 'rate (\\S+)'",
            "failed: it printed `12 errors`",
            "failed: service step 1 on main ended with status 9: crash",
            "failed: service step 1 on main has ended; keep it in the foreground",
            "failed: validate step 1 on main ended with status 1: bad sum",
            "failed: the `check` of variant `v` on main ended with status 1",
            "skipped: no card",
            "done",
        ]
    );
    let counted = |runs: &[skvm_lab::store::StoredRun]| {
        runs.iter().filter(|it| it.state == RunState::Ok).count()
    };
    assert_eq!(
        bench
            .cases()
            .iter()
            .map(|it| counted(&it.1))
            .collect::<Vec<_>>(),
        [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2]
    );
    assert!(
        !bench
            .lines("timed")
            .iter()
            .any(|it| ["wrong", "off", "unfit"].contains(&&**it))
    );
}

#[test]
fn each_run_has_every_hosts_cpu_and_facts_and_metrics_from_other_hosts() {
    let plan = r#"
        [[host]]
        name = "client"
        [[host]]
        name = "busy"
        role = "server"
        [[host]]
        name = "unused"
        [[service]]
        on = "server"
        command = 'echo 40 >watts; while :; do :; done'
        [[workload]]
        name = "w"
        command = 'busybox ping -qc 1 -W 9 $address_busy >/dev/null; sleep 0.5; echo "{\"end\": {\"rate\": 2.5}}"'
        metric = [
            { name = "rate", unit = "1/s", json = "/end/rate", factor = 1000 },
            { name = "power", unit = "W", on = "busy", command = ["cat", "watts"] },
        ]"#;
    let bench = Bench::new(&format!("{BRIEF}{plan}"));
    bench.run(&["plan.toml"]).with(0);
    let (store, run) = (bench.store(), bench.cases().remove(0).1.remove(0));
    let reading = store.reading(&run).unwrap();
    let number = |name| reading.number(name).unwrap();
    assert_eq!((number("rate"), number("power")), (2500.0, 40.0));
    assert!(
        number("cpu[busy]") > 2.0 * number("cpu[client]") && number("cpu[busy]") < 1.5,
        "{reading:?}"
    );
    let hosts = store.hosts(run.id).unwrap();
    assert_eq!(
        hosts
            .iter()
            .map(|it| (&*it.name, &*it.role))
            .collect::<Vec<_>>(),
        [("busy", "server"), ("client", "client")]
    );
    let facts: Facts = serde_json::from_str(&hosts[0].facts).unwrap();
    assert_eq!(
        facts.kernel.release.get().unwrap(),
        rustix::system::uname().release().to_str().unwrap()
    );
}

#[test]
fn a_host_has_its_cores_to_itself_or_its_case_is_skipped() {
    let plan = r#"
        [matrix]
        cores = [1, 9999]
        [[host]]
        name = "client"
        [[host]]
        name = "server"
        [[setup]]
        command = 'sed -n "s/Cpus_allowed_list:\s*//p" /proc/self/status >"$BENCH/$host"; test "$(nproc)" = $cpu_count'
        [[workload]]
        name = "w"
        hosts = "server"
        cores = { server = "{{ cores }}" }
        command = 'true'
        judge = "elapsed""#;
    let (bench, mut cpus) = (
        Bench::new(&format!("{BRIEF}{plan}")),
        skvm_host::cpu::allowed().unwrap(),
    );
    bench.run(&["plan.toml"]).with(0);
    assert_eq!(
        bench.endings()[1],
        format!(
            "skipped: it needs 10000 CPUs, and this machine has {}",
            cpus.len()
        )
    );
    let top = cpus.split_off(cpus.len() - 1);
    assert_eq!(
        ["client", "server"].map(|it| skvm_host::cpu::parse_list(bench.read(it).trim()).unwrap()),
        [cpus, top]
    );
}

#[test]
fn a_missing_program_is_fetched_without_installing_it_or_its_cases_are_skipped() {
    let plan = "[[tool]]\nprogram = 'hello'\n[[workload]]\nname = 'w'\ncommand = ['hello']\njudge = 'elapsed'";
    let bench = Bench::new(&format!("{BRIEF}{plan}"));
    let run = |arguments| {
        let mut command = bench.command(&[], arguments);
        command.env("XDG_CACHE_HOME", bench.path("cache"));
        Bench::finish(command)
    };
    run(&["plan.toml", "--no-fetch"])
        .with(3)
        .saying("every case was skipped");
    assert_eq!(
        bench.endings(),
        ["skipped: on this machine, hello is not installed; install the package hello"]
    );
    run(&["plan.toml"])
        .with(0)
        .saying("Fetching the package hello");
    assert_eq!(
        bench.store().output(bench.cases()[0].1[0].id).unwrap(),
        b"Hello, world!\n"
    );
    assert!(!std::path::Path::new("/usr/bin/hello").exists());
}

#[test]
#[ignore = "slow"]
fn of_100_real_comparisons_of_a_variant_with_itself_at_most_10_differ() {
    let plan = format!(
        "[run]\nwarmup_seconds = 0\nmin_repeats = 3\nmax_repeats = 5\nprecision_percent = 5\n[matrix]\nn = {:?}\n{TWO}{}judge = 'elapsed'",
        Vec::from_iter(0..100),
        workload("head -c 5000000 /dev/zero | sha256sum")
    );
    let analysis = Bench::new(&plan)
        .run(&["plan.toml", "--json"])
        .with(0)
        .json();
    let groups = analysis["groups"].as_array().unwrap();
    let differs = |group: &&serde_json::Value| {
        let ratio = &group["results"][1]["comparison"]["ratio"];
        ratio["low"].as_f64().unwrap() > 1.0 || ratio["high"].as_f64().unwrap() < 1.0
    };
    let found = groups.iter().filter(differs).count();
    println!("{found} of {} differ", groups.len());
    assert!(groups.len() == 100 && found <= 10);
}

#[test]
fn a_known_tools_failed_requests_count_though_the_plan_has_a_metric_of_its_own() {
    let wrk = "Running 1s test @ http://127.0.0.1/\n  1 threads and 1 connections\n  500 requests in 1.00s, 1.00MB read\n  \
        Non-2xx or 3xx responses: 500\nRequests/sec: 500.00\nTransfer/sec: 1.00MB\nrate 7\n";
    let bench = Bench::new(&format!("{BRIEF}{}{RATE}", workload("cat \"$BENCH/wrk\"")));
    bench.write("wrk", wrk);
    bench.run(&["plan.toml"]).with(1);
    bench.write("wrk", wrk.replace("Non-2xx or 3xx responses: 500", ""));
    bench.run(&["plan.toml"]).with(0);
}

#[test]
fn each_run_is_announced_with_the_share_that_is_done_and_the_time_left() {
    let bench = Bench::new(&format!("{BRIEF}{TWO}{}{RATE}", workload("echo rate 1")));
    let said = bench.run(&["plan.toml"]).with(0).errors;
    let percent = |line: &str| {
        let (percent, rest) = line.split_once("%, about ")?;
        assert!(rest.contains(" left: "), "{line}");
        percent.trim().parse::<u8>().ok()
    };
    let percents = Vec::from_iter(said.lines().filter_map(percent));
    assert!(matches!(percents[..], [0, _, _, 50..100]), "{said}");
}

#[test]
fn a_terminal_has_a_bar_instead() {
    let bench = Bench::new(&format!(
        "{BRIEF}{TWO}{}{RATE}",
        workload("sleep 0.2; echo rate 1")
    ));
    let terminal = ["sh", "-c", r#"script -qec "$*" /dev/null"#, "sh"];
    let mut command = bench.command(&terminal, &["plan.toml"]);
    command.env("TERM", "xterm");
    let screen = Bench::finish(command).with(0).output;
    assert!(
        screen.contains('░') && screen.contains("% about "),
        "{screen}"
    );
    assert!(!screen.contains("%, about "), "{screen}");
}

//! The figures that each tool's output gives.

use skvm_lab::import::{self, Error};

use super::{assert_metric, only, output, outputs, refusal, runs};

#[test]
fn each_output_gives_the_figures_that_it_shows() {
    for line in include_str!("values.tsv").lines().skip(1) {
        let [file, place, name, value, unit] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let run = &runs(&output(file))[place.parse::<usize>().unwrap() - 1];
        assert!(file.starts_with(&run.tool), "{line}: {}", run.tool);
        assert_eq!(run.failure, None, "{line}");
        assert_metric(
            run,
            name.trim_start_matches('*'),
            value.parse().unwrap(),
            unit,
        );
        if let Some(name) = name.strip_prefix('*') {
            assert_eq!(run.headline.as_deref(), Some(name), "{line}");
        }
    }
}

#[test]
fn each_format_has_an_output_and_claims_no_other() {
    let outputs = outputs();
    for format in import::FORMATS {
        assert!(
            outputs.iter().any(|it| it.0.starts_with(format)),
            "{format}"
        );
        for (name, text) in outputs.iter().filter(|it| !it.0.starts_with(format)) {
            let error = import::read_as(format, text.as_bytes()).unwrap_err();
            // Seen as a list, a bare histogram is a table.
            let is_table = error.to_string().contains("has several columns");
            assert!(
                error == Error::NoResult(format) || is_table,
                "{name}: {error}"
            );
        }
    }
}

#[test]
fn a_run_whose_requests_failed_is_failed_and_not_fast() {
    let refused_by_memcached = format!(
        "server 127.0.0.1:11211 handle error response: SERVER_ERROR\n{}",
        output("memtier.txt")
    );
    for (text, why) in [
        (output("wrk-404.txt"), "54876 of 54876 requests failed"),
        (output("ab-404.txt"), "50 of 50 requests failed"),
        (output("fio-error.txt"), "error 28"),
        (output("iperf3-refused.json"), "Connection refused"),
        (output("sysbench-refused.txt"), "unable to connect"),
        (
            output("memaslap.txt").replace("get_misses", "verify_failed: 900\nget_misses"),
            "900 of 74587",
        ),
        (refused_by_memcached, "SERVER_ERROR"),
        (
            "unable to connect to 127.0.0.1:80 Connection refused\n".to_owned(),
            "refused",
        ),
    ] {
        let failure = only(&text).failure.unwrap_or_default();
        assert!(failure.contains(why), "{failure:?} lacks {why:?}");
    }
}

#[test]
fn one_error_in_a_thousand_requests_is_only_noted() {
    let with = |errors: u32| {
        let line =
            format!("  Socket errors: connect 0, read {errors}, write 0, timeout 0\nRequests/sec");
        only(&output("wrk.txt").replace("Requests/sec", &line))
    };
    assert_eq!(
        (with(50).failure, with(50).notes),
        (None, vec!["50 of 50433 requests failed".to_owned()])
    );
    assert!(with(51).failure.is_some());
}

#[test]
fn pages_of_another_length_do_not_fail_ab() {
    let failed = |kinds: &str| {
        let text = output("ab-twice.txt").replace(
            "Failed requests:        0",
            &format!("Failed requests:        900\n   ({kinds})"),
        );
        runs(&text)[0].failure.is_some()
    };
    assert!(!failed(
        "Connect: 0, Receive: 0, Length: 900, Exceptions: 0"
    ));
    assert!(failed("Connect: 0, Receive: 900, Length: 0, Exceptions: 0"));
}

#[test]
fn a_server_whose_client_left_has_the_throughput_of_its_intervals() {
    let run = only(
        r#"{"start": {"connected": [], "accepted_connection": {}, "test_start": {"protocol": "UDP"}},
            "intervals": [{"sum": {"bytes": 9, "seconds": 1, "omitted": true}},
                          {"sum": {"bytes": 1000, "seconds": 1}}, {"sum": {"bytes": 500, "seconds": 1}}],
            "end": {"sum": {"bits_per_second": 0}}, "error": "the client has terminated"}"#,
    );
    assert_metric(&run, "throughput_end_sum", 0.0, "bit/s");
    assert_metric(&run, "throughput_received", 6000.0, "bit/s");
    assert_eq!(run.failure, None);
}

#[test]
fn reports_of_fio_on_the_way_are_not_repeats() {
    let report = |timestamp: u32, elapsed: u32, iops: u32| {
        let job = format!(
            r#"{{"jobname": "a", "elapsed": {elapsed}, "read": {{"iops": {iops}, "bw": 1}}}}"#
        );
        format!(
            "{{\"fio version\": \"fio-3.33\", \"timestamp\": {timestamp}, \"jobs\": [{job}]}}\n"
        )
    };
    let runs = runs(&[report(105, 5, 70), report(110, 10, 80), report(121, 10, 90)].concat());
    let rates: Vec<_> = runs.iter().map(|it| it.number("iops").unwrap()).collect();
    assert_eq!(rates, [80.0, 90.0]);
}

#[test]
fn fio_before_version_3_is_read() {
    let run = only(
        "fio-2.2.10\nold: (groupid=0, jobs=1): err= 0: pid=7: Mon Jan  1 00:00:00 2018\n  \
         read : io=40960KB, bw=4096.0KB/s, iops=1024, runt= 10000msec\nRun status group 0 (all jobs):\n",
    );
    assert_metric(&run, "read_iops", 1024.0, "IOPS");
    assert_metric(&run, "read_throughput", 4096.0 * 1024.0, "byte/s");
}

#[test]
fn mpstat_takes_no_average_and_no_table_of_interrupts_for_an_interval() {
    let run = only(
        "01:00:00 PM CPU %usr %sys %idle\n01:00:01 PM all 10,00 0,00 90,00\n\n\
         01:00:00 PM CPU intr/s\n01:00:01 PM all 55,50\n\n\
         01:00:01 PM CPU %usr %sys %idle\n01:00:02 PM all 20,00 1,00 79,00\n\
         Moyenne : all 99,00 0,50 0,50\n",
    );
    assert_metric(&run, "intervals", 2.0, "count");
    assert_metric(&run, "usr_mean", 15.0, "%");
}

#[test]
fn netperf_is_read_by_its_keys_too() {
    let run = only(
        "OMNI Send TEST from 0.0.0.0 () port 0 AF_INET to 192.0.2.7 () port 0 AF_INET\n\
         THROUGHPUT=1.50\nTHROUGHPUT_UNITS=10^9bits/s\nP99_LATENCY=-1\nMAX_LATENCY=70\n",
    );
    assert_metric(&run, "throughput", 1.5e9, "bit/s");
    assert_eq!(
        (run.number("latency_p99"), run.number("latency_max")),
        (None, Some(70.0))
    );
}

#[test]
fn perf_stat_counts_an_event_of_two_groups_once() {
    let rows =
        "1.000100000,7,,cycles,9,100.00,,\n1.000100000,5,,cpu/event=0x3c,umask=0/,9,100.00,,\n";
    let run = only(&(rows.repeat(2) + "1.000100000,,,,,,0.25,stalled cycles per insn\n"));
    assert_metric(&run, "cycles_sum", 7.0, "count");
    assert_metric(&run, "cpu/event=0x3c,umask=0/_sum", 5.0, "count");
}

#[test]
fn what_cannot_be_read_safely_is_refused_with_its_cure() {
    for (text, cure) in [
        (
            "1,33,msec,task-clock,1332066,100,00,0,013,CPUs utilized\n",
            "LC_ALL=C",
        ),
        ("3;fio-3.33;job;0;0;54916;54861\n", "--output-format=json"),
        ("1,250\n2,500\n", "write a decimal point"),
        ("1\n2\nthree\n4\n", "line 3, \"three\", is not one number"),
        ("ms\nNaN\n2\n3\n", "line 2, \"NaN\", is not one number"),
        ("2\n#DIV/0!\n3\n", "is not one number"),
        (
            "7,,cycles,9,100.00,,\n5x,,branches,9,100.00,,\n",
            "\"5x,,branches,9,100.00,,\" is damaged",
        ),
        (
            "1.000100000  7  cycles\n2.000100000  5x  cycles\n",
            "is damaged",
        ),
        ("1 ms\n2\n", "give all one unit"),
        (
            "Dear reader,\nhere is no result.\n",
            "one of: ab, cyclictest",
        ),
        ("\u{1f}\u{8b}\u{8}\0\0\0", "unpack it"),
        (" \n", "it is empty"),
    ] {
        assert!(refusal(text).contains(cure), "{}", refusal(text));
    }
}

#[test]
fn a_file_may_hold_several_tools() {
    let runs = runs(&(output("wrk.txt") + &output("perf-stat.txt") + &output("wrk.txt")));
    let tools: Vec<_> = runs.iter().map(|it| it.tool.as_str()).collect();
    assert_eq!(tools, ["perf-stat", "wrk", "wrk"]);
}

#[test]
fn limits_of_size_are_kept() {
    assert_eq!(
        import::read(&vec![b'1'; import::MAX_BYTES + 1]),
        Err(Error::TooLarge)
    );
    let many = "Running with 1*40 (== 40) tasks.\nTime: 0.100\n".repeat(import::MAX_RUNS + 1);
    assert!(refusal(&many).contains("more than 10000 runs"));
    let deep = format!("{{\"fio version\": {}", "[".repeat(100_000));
    assert!(refusal(&deep).contains("recursion limit"));
}

//! The plan `tls-offload`, on real nginx, OpenSSL and wrk.

use std::process::Command;

use crate::bench::{Bench, Ended};

/// One case of each variant, run once, but for `sets`.
fn command(bench: &Bench, sets: &[&str]) -> Command {
    let brief = [
        "cipher=TLS_AES_128_GCM_SHA256",
        "cores=1",
        "tls_at=server",
        "workload=throughput",
        "warmup_seconds=0",
        "max_repeats=1",
        "connections=2",
    ];
    let is_set = |default: &&str| {
        sets.iter()
            .any(|it| it.split('=').next() == default.split('=').next())
    };
    let sets = brief
        .iter()
        .filter(|it| !is_set(it))
        .chain(sets)
        .flat_map(|it| ["--set", it]);
    bench.command(
        &[],
        &["tls-offload", "--quick", "--json"]
            .into_iter()
            .chain(sets)
            .collect::<Vec<_>>(),
    )
}

fn with_card(kind: &str, fault: &str) -> (Bench, Ended) {
    let bench = Bench::new("");
    bench.write("offload.c", include_str!("offload.c"));
    bench.write("counter", "0");
    let mut cc = Command::new("cc");
    cc.args([
        "-Wall",
        "-Wextra",
        "-Werror",
        "-shared",
        "-fPIC",
        "-o",
        "card.so",
        "offload.c",
        "-lcrypto",
    ]);
    assert!(cc.current_dir(bench.folder()).status().unwrap().success());
    let [module, counter] = [("module", "card.so"), ("counter", "counter")]
        .map(|it| format!("{}={}", it.0, bench.path(it.1).display()));
    let mut command = command(&bench, &[&format!("{kind}=card"), &module, &counter]);
    command
        .env("OFFLOAD_FAULT", fault)
        .env("OFFLOAD_COUNTER", bench.path("counter"));
    let ended = Bench::finish(command);
    (bench, ended)
}

#[test]
fn the_aes_instructions_save_the_server_cpu_for_each_bit() {
    let bench = Bench::new("");
    Bench::finish(command(&bench, &["tls_at=server,proxy", "mtu=9000"])).with(0);
    assert_eq!(bench.endings(), ["done"; 4]);
    let cost = |(case, runs): &(skvm_lab::store::StoredCase, Vec<_>)| {
        let reading = bench.store().reading(&runs[0]).unwrap();
        reading
            .number(&format!("cpu[{}]", case.case.parameters["tls_at"]))
            .unwrap()
            / reading.number("throughput").unwrap()
    };
    let costs: Vec<_> = bench.cases().iter().map(cost).collect();
    assert!(costs[0] > costs[1] && costs[2] > costs[3], "{costs:?}");
    assert!(bench.hosts_are_gone());
}

#[test]
fn a_sound_provider_passes_and_a_wrong_or_bypassed_one_fails_its_cases() {
    expect_only_a_sound_card_to_pass("provider");
}

#[test]
fn a_sound_engine_passes_and_a_wrong_or_bypassed_one_fails_its_cases() {
    expect_only_a_sound_card_to_pass("engine");
}

fn expect_only_a_sound_card_to_pass(kind: &str) {
    for (fault, ending) in [
        ("", "done"),
        ("wrong", "wrong answer for SHA-256 (FIPS 180)"),
        (
            "long",
            "the offload and software disagree on HMAC-SHA-256 of 1048591 bytes",
        ),
        ("empty", "from card, and would bypass it"),
        (
            "idle",
            "the counter of card stood still, so it was bypassed",
        ),
    ] {
        let (bench, ended) = with_card(kind, fault);
        ended.with((!fault.is_empty()).into());
        let endings = bench.endings();
        assert!(
            endings[0] == "done" && endings[1].ends_with(ending),
            "{endings:?}"
        );
    }
}

#[test]
fn a_server_that_agrees_on_another_cipher_or_answers_with_errors_fails() {
    for (directives, words) in [
        (
            "ssl_protocols TLSv1.3;",
            "the handshake chose TLS_AES_256_GCM_SHA384, not AES128-SHA",
        ),
        ("if ($server_protocol = HTTP/1.1) { return 503; }", "fail"),
    ] {
        let (bench, directives) = (Bench::new(""), format!("directives={directives}"));
        Bench::finish(command(
            &bench,
            &[
                "variant=offload",
                "cipher=AES128-SHA",
                "max_failures=1",
                &directives,
            ],
        ))
        .with(1)
        .saying(words);
    }
}

#[test]
fn the_aes_instructions_never_pass_for_an_offload_that_was_not_named() {
    let bench = Bench::new("");
    Bench::finish(command(&bench, &["module=/absent/card.so"]))
        .with(1)
        .saying("set engine or provider");
}

#[test]
#[ignore = "slow"]
fn the_quick_form_finds_the_gain_from_the_aes_instructions() {
    let bench = Bench::new("");
    let analysis = bench
        .run(&["tls-offload", "--quick", "--json"])
        .with(0)
        .json();
    let findings = analysis["findings"].as_array().unwrap();
    assert!(
        findings
            .iter()
            .any(|it| it["kind"] == "better" && it["workload"] == "throughput"),
        "{findings:#?}"
    );
    assert!(bench.read("lab-1.html").contains("<svg"));
}

#[test]
#[ignore = "slow"]
fn every_cipher_suite_works_and_so_does_a_server_in_a_guest() {
    let bench = Bench::new("");
    let ciphers = "cipher=AES128-SHA,AES128-GCM-SHA256,ECDHE-ECDSA-AES128-SHA,ECDHE-RSA-AES128-SHA";
    Bench::finish(command(&bench, &[ciphers, "workload=connections"])).with(0);
    assert_eq!(bench.endings(), ["done"; 8]);
    Bench::finish(command(
        &bench,
        &[
            "kind=guest",
            "variant=offload",
            "seconds=3",
            "connections=4",
        ],
    ))
    .with(0);
    assert_eq!(
        bench.store().hosts(bench.cases()[0].1[0].id).unwrap()[1].kind,
        "guest"
    );
}

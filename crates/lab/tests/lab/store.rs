//! The database, with several users, sudden deaths and old files.

use std::env;
use std::io::{BufRead, BufReader, Read, stdin};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use skvm_lab::analysis::Analysis;
use skvm_lab::report::{self, export};
use skvm_lab::store::{CampaignState, Error, Filter, NewCampaign, Store};

use crate::made_up::{self, case};

fn names(store: &Store, filter: &Filter) -> Vec<String> {
    let (found, _) = store.search(filter, 0, 1000).unwrap();
    found.into_iter().map(|it| it.campaign.name).collect()
}

#[test]
fn two_writers_and_a_reader_work_at_once_and_the_reader_sees_only_whole_campaigns() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lab.db");
    let write = || {
        let mut store = Store::create(&path).unwrap();
        let cases = ["software", "qat"].map(|it| case("w", "", it, &[1.0, 2.0, 3.0]));
        for _ in 0..40 {
            made_up::store(&mut store, "test", &cases);
        }
    };
    thread::scope(|scope| {
        let writers = [scope.spawn(write), scope.spawn(write)];
        let store = Store::create(&path).unwrap();
        while writers.iter().any(|it| !it.is_finished()) {
            match store.latest_campaign() {
                Ok(latest) => assert_eq!(Analysis::of(&store, latest.id).unwrap().counts.runs, 6),
                Err(error) => assert!(matches!(error, Error::Unknown(..)), "{error}"),
            }
        }
        assert_eq!(names(&store, &Filter::default()).len(), 80);
    });
}

/// Stores one run, and stops in the middle of storing so many that they have reached the disk.
fn write_until_killed(path: &Path) {
    let mut store = Store::create(path).unwrap();
    let campaign = store
        .write(|it| it.add_campaign(&NewCampaign::default()))
        .unwrap();
    let _hold = store.hold(campaign).unwrap();
    let case = store
        .write(|it| it.add_case(campaign, &case("w", "", "qat", &[]).case))
        .unwrap();
    store
        .write(|it| it.add_run(case, &made_up::run(1.0)))
        .unwrap();
    let _ = store.write(|writer| {
        for at in 0..100 {
            let mut run = made_up::run(2.0);
            run.output = vec![at; 100_000];
            writer.add_run(case, &run)?;
        }
        println!("in mid-write");
        let _ = stdin().read(&mut [0]);
        Ok(())
    });
}

#[test]
fn a_writer_that_is_killed_loses_only_what_it_was_writing_and_shows_as_interrupted() {
    if let Some(path) = env::var_os("SKVM_TEST_WRITER") {
        return write_until_killed(path.as_ref());
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lab.db");
    let mut writer = Command::new(env::current_exe().unwrap())
        .args(["a_writer_that_is_killed", "--nocapture"])
        .env("SKVM_TEST_WRITER", &path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines();
    assert!(lines.any(|it| it.unwrap().ends_with("in mid-write")));
    assert!(folder.path().join("lab.db-wal").metadata().unwrap().len() > 1 << 20);
    let in_state = |store: &Store, state: &str| {
        let state = state.to_owned();
        names(
            store,
            &Filter {
                state,
                ..Filter::default()
            },
        )
        .len()
    };
    let store = Store::open(&path).unwrap();
    assert_eq!(store.campaign(1).unwrap().state, CampaignState::Running);
    assert_eq!(
        (in_state(&store, "running"), in_state(&store, "interrupted")),
        (1, 0)
    );
    drop(store);
    writer.kill().unwrap();
    writer.wait().unwrap();

    let mut store = Store::open(&path).unwrap();
    assert_eq!(store.campaign(1).unwrap().state, CampaignState::Interrupted);
    assert_eq!(
        (in_state(&store, "running"), in_state(&store, "interrupted")),
        (0, 1)
    );
    store.write(|it| it.add_run(1, &made_up::run(3.0))).unwrap();
    assert_eq!(store.values(1, "rate").unwrap(), [1.0, 3.0]);
    let raw = rusqlite::Connection::open(&path).unwrap();
    let check: String = raw
        .pragma_query_value(None, "integrity_check", |it| it.get(0))
        .unwrap();
    assert_eq!(check, "ok");
}

#[test]
fn a_database_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lab.db");
    let raw = rusqlite::Connection::open(&path).unwrap();
    raw.execute_batch(include_str!("store-1.sql")).unwrap();
    drop(raw);
    let mut store = Store::open(&path).unwrap();
    let mut runs = Vec::new();
    export::json(&store, &store.campaign_numbers().unwrap(), &mut runs).unwrap();
    let runs: serde_json::Value = serde_json::from_slice(&runs).unwrap();
    let runs = runs["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 5);
    assert_eq!(runs[0]["case"]["parameters"]["cores"], "1");
    assert_eq!(runs[0]["metrics"]["version"]["value"], "4.1");
    assert_eq!(runs[0]["histogram"]["bins"][1][1], 2);
    assert_eq!(runs[4]["reason"], "timed out");
    assert_eq!(store.output(1).unwrap(), b"Requests/sec: 100\n");

    let analysis = Analysis::of(&store, store.find_campaign("old").unwrap().id).unwrap();
    let page = report::html(&store, &analysis).unwrap();
    for part in [
        "qat is faster than software",
        "Linux 6.1.0",
        "no such engine",
        "2 runs: a note",
        "&lt;Made up",
    ] {
        assert!(page.contains(part), "{part}: {analysis}");
    }
    assert_eq!(made_up::store(&mut store, "new", &[]), 2);
}

#[test]
fn campaigns_are_found_by_number_name_and_what_they_hold() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::create(&folder.path().join("lab.db")).unwrap();
    let fio = case("disk", "depth=1", "skvm", &[1.0]).each_run(|it| it.reading.tool = "fio".into());
    made_up::store(
        &mut store,
        "100% Old",
        &[fio, case("web", "cores=2", "qat", &[1.0])],
    );
    made_up::store(&mut store, "1", &[case("web", "cores=4", "skvm", &[1.0])]);
    made_up::store(&mut store, "2031", &[]);
    made_up::store(&mut store, "2031", &[]);
    assert_eq!(
        ["1", "2031"].map(|it| store.find_campaign(it).unwrap().id),
        [1, 4]
    );
    for (filter, expected) in [
        (r#"{"name": "old"}"#, &["100% Old"][..]),
        (r#"{"name": "%"}"#, &["100% Old"]),
        (r#"{"name": "' OR 1 --"}"#, &[]),
        (r#"{"plan": "other"}"#, &[]),
        (r#"{"workload": "web", "variant": "skvm"}"#, &["1"]),
        (
            r#"{"parameter": "cores", "plan": "made-up"}"#,
            &["1", "100% Old"],
        ),
        (r#"{"parameter": "cores=2"}"#, &["100% Old"]),
        (r#"{"tool": "fio", "state": "done"}"#, &["100% Old"]),
    ] {
        assert_eq!(
            names(&store, &serde_json::from_str(filter).unwrap()),
            expected,
            "{filter}"
        );
    }
    let page = |offset| {
        let (found, has_more) = store.search(&Filter::default(), offset, 2).unwrap();
        (found[0].campaign.id, found[1].runs, has_more)
    };
    assert_eq!([page(0), page(2)], [(4, 0, true), (2, 2, false)]);
}

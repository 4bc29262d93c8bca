//! Files as campaigns.

use skvm_lab::import::{File, Stored};
use skvm_lab::reading::Better;
use skvm_lab::store::{CaseState, Store};
use tempfile::TempDir;

use super::output;

fn database() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::create(&folder.path().join("lab.db")).unwrap();
    (folder, store)
}

fn import(store: &mut Store, text: &str, unit: Option<&str>) -> Stored {
    File::read(text.into(), None, unit)
        .unwrap()
        .store(store, "mine")
        .unwrap()
}

#[test]
fn the_runs_of_a_file_are_repeats_that_keep_its_bytes() {
    let (_folder, mut store) = database();
    let text = output("ab-twice.txt").replace('\n', "\r\n");
    let stored = import(&mut store, &text, None);
    let [case] = &store.cases(stored.campaign).unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        (case.state, case.case.better),
        (CaseState::Done, Some(Better::Higher))
    );
    assert_eq!(
        store.values(case.id, "requests_per_s").unwrap(),
        [9326.14, 67549.31]
    );
    for run in store.runs(case.id).unwrap() {
        assert_eq!(store.output(run.id).unwrap(), text.as_bytes());
    }
}

#[test]
fn different_tests_of_one_tool_are_not_repeats() {
    let (_folder, mut store) = database();
    let stored = import(&mut store, &output("perf-bench.txt"), None);
    let cases = store.cases(stored.campaign).unwrap();
    assert_eq!(cases.len(), 7);
    assert_eq!(cases[0].case.parameters["test"], "epoll/wait");
}

#[test]
fn a_failed_run_gives_its_case_no_figure() {
    let (_folder, mut store) = database();
    let failed = import(&mut store, &output("wrk-404.txt"), None);
    assert_eq!(
        store.cases(failed.campaign).unwrap()[0].state,
        CaseState::Failed
    );
    let mixed = import(
        &mut store,
        &(output("wrk-404.txt") + &output("wrk.txt")),
        None,
    );
    let case = store.cases(mixed.campaign).unwrap()[0].id;
    assert_eq!(store.values(case, "requests_per_s").unwrap(), [50267.69]);
}

#[test]
fn a_file_is_stored_once_unless_it_gains_a_unit() {
    let (_folder, mut store) = database();
    let text = output("cyclictest-sparse.txt");
    let first = import(&mut store, &text, None);
    let saved = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
    assert_eq!(
        import(&mut store, &saved, None),
        Stored {
            is_new: false,
            ..first
        }
    );
    assert!(import(&mut store, &text, Some("ns")).is_new);
    assert!(!import(&mut store, &text, Some("ns")).is_new);
    assert!(import(&mut store, &text.replace("000006", "000007"), None).is_new);
}

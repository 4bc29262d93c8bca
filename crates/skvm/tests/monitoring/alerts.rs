//! The alert rules of `packaging/prometheus`.

use std::collections::BTreeSet;
use std::fs;

use regex_lite::Regex;
use serde_json::Value;

use crate::daemon::eventually;
use crate::prometheus::{PACKAGING, Prometheus};
use crate::promtool::program;

/// The first group of each match.
pub fn matches<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    let groups = pattern.captures_iter(text).map(|it| it.get(1).unwrap());
    groups.map(|it| it.as_str()).collect()
}

#[test]
fn each_alert_fires_when_it_should_and_not_when_it_is_close() {
    let [rules, cases] =
        ["rules", "test"].map(|it| format!("{PACKAGING}/prometheus/skvm.{it}.yml"));
    for words in [
        ["check", "rules", "--lint-fatal", &rules],
        ["test", "rules", "--", &cases],
    ] {
        let verdict = program("promtool").args(words).output().unwrap();
        assert!(verdict.status.success(), "{verdict:?}");
    }
    let [rules, cases] = [rules, cases].map(|it| fs::read_to_string(it).unwrap());
    let alerts = BTreeSet::from_iter(matches(r"- alert: (\w+)", &rules));
    let tested = BTreeSet::from_iter(matches(r#"alertname(?:="|: )(\w+)"#, &cases));
    assert_eq!(alerts, tested);
    let manual = include_str!("../../../../docs/monitoring.md");
    assert_eq!(alerts, BTreeSet::from_iter(matches(r"`(Skvm\w+)`", manual)));
}

/// The unit tests make their series up, so a misspelt name would pass them.
pub fn name_only_what_is_exported(prometheus: &Prometheus) {
    let audits = || prometheus.query("skvm_audit_vms").len().to_string();
    eventually(audits, |count| count == "1");
    let groups = prometheus.get("rules", &[])["groups"].take();
    let rules = groups.as_array().unwrap().iter();
    let rules = Vec::from_iter(rules.flat_map(|it| it["rules"].as_array().unwrap()));
    assert!(!rules.is_empty());
    for rule in rules {
        assert_eq!(rule["health"], "ok", "{rule}");
        let query = rule["query"].as_str().unwrap();
        let mut labels = BTreeSet::new();
        for selector in matches(r"\b((?:skvm_\w+|up)\b(?:\{[^}]*\})?)", query) {
            let series = prometheus.query(selector);
            assert!(!series.is_empty(), "nothing exports {selector}");
            let names = |it: &Value| it["metric"].as_object().unwrap().clone();
            labels.extend(series.iter().flat_map(names).map(|it| it.0));
            for choices in matches(r#"=~"([^"]*)""#, selector) {
                for choice in choices.split('|') {
                    let one = selector.replace(choices, choice);
                    assert!(!prometheus.query(&one).is_empty(), "nothing exports {one}");
                }
            }
        }
        assert!(!labels.is_empty(), "{query} has no metric of ours");
        let texts = ["summary", "cure"].map(|key| rule["annotations"][key].as_str().expect(key));
        let lists = matches(r"\b(?:by|without|on|ignoring) ?\(([^)]+)\)", query);
        let printed = texts.iter().flat_map(|it| matches(r"\$labels\.(\w+)", it));
        for label in lists.iter().flat_map(|it| it.split(", ")).chain(printed) {
            assert!(labels.contains(label), "no label {label} in {query}");
        }
    }
}

pub fn tell_of_the_spy_and_the_failed_disk(prometheus: &Prometheus, host: &str) {
    let wanted = [
        format!("The VM spy on {host} may be spying"),
        format!("The device gone on {host} is not being served"),
    ];
    eventually(
        || prometheus.get("alerts", &[]).to_string(),
        |alerts| wanted.iter().all(|it| alerts.contains(it)),
    );
}

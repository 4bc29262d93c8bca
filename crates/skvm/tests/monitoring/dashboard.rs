//! The dashboard of `packaging/grafana`, with its variables filled in as Grafana does it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::alerts::matches;
use crate::daemon::eventually;
use crate::prometheus::Prometheus;

fn dashboard() -> Value {
    serde_json::from_str(include_str!("../../../../packaging/grafana/skvm.json")).unwrap()
}

fn variable(name: &str) -> Value {
    let list = dashboard()["templating"]["list"].take();
    let found = list
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == name);
    found.expect(name).clone()
}

/// Wherever they are, so that none hides in a collapsed row.
fn targets(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(fields) if fields.contains_key("expr") => vec![value],
        Value::Object(fields) => fields.values().flat_map(targets).collect(),
        Value::Array(items) => items.iter().flat_map(targets).collect(),
        _ => Vec::new(),
    }
}

/// `None` chooses "All".
fn fill(query: &Value, host: Option<&str>, device: Option<&str>) -> String {
    let mut query = query.as_str().unwrap().replace("$__rate_interval", "5s");
    for (name, choice) in [("host", host), ("device", device)] {
        let all = variable(name)["allValue"].take();
        query = query.replace(&format!("${name}"), choice.or(all.as_str()).unwrap());
    }
    query
}

fn ask(prometheus: &Prometheus, target: &Value, query: &str) -> Vec<Value> {
    match target["instant"] == true {
        true => prometheus.query(query),
        false => prometheus.query_range(query),
    }
}

/// NaN draws nothing, and a legend needs its labels.
fn can_be_drawn(series: &Value, target: &Value) -> bool {
    let sample = series.get("values").map_or(&series["value"], |it| &it[0]);
    let legend = target["legendFormat"].as_str().unwrap_or_default();
    let labels = matches(r"\{\{(\w+)\}\}", legend);
    let number: f64 = sample[1].as_str().unwrap().parse().unwrap();
    number.is_finite() && labels.iter().all(|it| series["metric"][it].is_string())
}

pub fn every_query_returns_data(prometheus: &Prometheus) {
    let dashboard = dashboard();
    assert!(!targets(&dashboard).is_empty());
    for target in targets(&dashboard) {
        let query = fill(&target["expr"], None, None);
        let look = || {
            let series = ask(prometheus, target, &query);
            match !series.is_empty() && series.iter().all(|it| can_be_drawn(it, target)) {
                true => String::new(),
                false => format!("{query} gives {series:?}"),
            }
        };
        eventually(look, str::is_empty);
    }
}

/// The first of `hosts` has all the devices.
pub fn the_variables_choose_hosts_and_devices(prometheus: &Prometheus, hosts: &[String; 2]) {
    let choices = |name, host| {
        let query = fill(&variable(name)["query"], host, None);
        let arguments = matches(r"^label_values\((.*)\)$", &query)[0];
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let values = prometheus.get(&format!("label/{label}/values"), &[("match[]", selector)]);
        serde_json::from_value::<BTreeSet<String>>(values).unwrap()
    };
    assert_eq!(choices("host", None), hosts.clone().into());
    assert!(choices("device", Some(&hosts[0])).contains("left"));
    assert!(choices("device", Some(&hosts[1])).is_empty());

    for target in targets(&dashboard()) {
        let query = fill(&target["expr"], Some("another"), None);
        assert!(ask(prometheus, target, &query).is_empty(), "{query}");
        let query = fill(&target["expr"], None, Some("left"));
        for series in ask(prometheus, target, &query) {
            let device = series["metric"].get("device");
            assert!(device.is_none_or(|it| it == "left"), "{query}");
        }
    }
}

#[test]
fn each_panel_has_an_id_and_a_place_of_its_own_and_the_chosen_data_source() {
    assert_eq!(variable("datasource")["query"], "prometheus");
    let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
    for panel in dashboard()["panels"].as_array().unwrap() {
        assert!(ids.insert(panel["id"].as_u64().unwrap()), "{panel}");
        let [x, y, w, h] = ["x", "y", "w", "h"].map(|it| panel["gridPos"][it].as_u64().unwrap());
        let mut covered = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
        assert!(covered.all(|it| it.0 < 24 && cells.insert(it)), "{panel}");
        if panel["type"] != "row" {
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{panel}");
            assert!(!targets(panel).is_empty(), "{panel}");
        }
    }
}

//! Reading tools' output. `outputs/` is from Debian's programs on loopback, except that the files
//! of netperf, perftest, memtier and rtla, and a few small ones, are made up in their tool's form.

mod damage;
mod latency;
mod storing;
mod values;

use std::fs;
use std::path::Path;

use skvm_lab::import;
use skvm_lab::reading::Reading;

const OUTPUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/import/outputs");

fn output(name: &str) -> String {
    fs::read_to_string(Path::new(OUTPUTS).join(name)).unwrap()
}

/// Each file's name and text, in order.
fn outputs() -> Vec<(String, String)> {
    let names = fs::read_dir(OUTPUTS)
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut outputs: Vec<_> = names.map(|name| (name.clone(), output(&name))).collect();
    outputs.sort();
    outputs
}

fn runs(text: &str) -> Vec<Reading> {
    import::read(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn only(text: &str) -> Reading {
    let [run] = runs(text).try_into().unwrap();
    run
}

fn refusal(text: &str) -> String {
    import::read(text.as_bytes()).unwrap_err().to_string()
}

#[track_caller]
fn assert_metric(run: &Reading, name: &str, value: f64, unit: &str) {
    assert_eq!(run.number(name), Some(value), "{name} in {run:?}");
    assert_eq!(run.metrics[name].unit, unit, "{name}");
}

//! Prometheus's own opinion of some metrics.

use std::collections::HashSet;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// One of Prometheus's programs. `scripts/setup.sh` unpacks it into the cache on a machine that lacks it.
pub fn program(name: &str) -> Command {
    let home = env::home_dir().unwrap_or_default();
    let cache = env::var_os("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
    let unpacked = cache.join("skvm").join(name);
    Command::new(if unpacked.exists() {
        unpacked
    } else {
        name.into()
    })
}

#[track_caller]
pub fn check(file: &Path) {
    let mut promtool = program("promtool");
    promtool
        .args(["check", "metrics"])
        .stdin(File::open(file).unwrap());
    let verdict = promtool
        .output()
        .expect("promtool starts; `make test` installs it");
    assert!(
        verdict.status.success() && verdict.stderr.is_empty(),
        "{verdict:?}"
    );

    // promtool does not look for a series that comes twice.
    let text = fs::read_to_string(file).unwrap();
    let series = Vec::from_iter(text.lines().map(|line| line.rsplit_once(' ').unwrap().0));
    assert_eq!(HashSet::<_>::from_iter(&series).len(), series.len());
}

//! The two ways to install skvm give a program that works far from its source tree.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::SOURCE;
use crate::deb::{Deb, succeed};

fn expect_demo(skvm: &Path) {
    let elsewhere = tempfile::tempdir().unwrap();
    let mut demo = Command::new(skvm);
    demo.args(["demo", "--json"]).current_dir(elsewhere.path());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO")) {
        demo.env_remove(name);
    }
    let output = demo.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["figures"][0]["value"].as_f64().unwrap() > 0.0);
}

#[test]
#[ignore = "slow: make test-full"]
fn the_package_of_make_deb_is_clean_and_runs_the_demo() {
    let deb = Deb::make();
    deb.lint();
    expect_demo(&deb.path("usr/bin/skvm"));
}

/// This builds the last commit, without any change that has been made since.
#[test]
#[ignore = "slow: make test-full"]
fn cargo_installs_a_program_from_git_that_runs_the_demo() {
    let prefix = tempfile::tempdir().unwrap();
    let source = Path::new(SOURCE).canonicalize().unwrap();
    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--locked", "skvm", "--git"]);
    install.arg(format!("file://{}", source.display()));
    // In the checkout's own folder, cargo would take the program that is there for this one.
    install
        .arg("--target-dir")
        .arg(prefix.path().join("target"));
    succeed(install.arg("--root").arg(prefix.path()));
    expect_demo(&prefix.path().join("bin/skvm"));
}

//! `skvm check` and `skvm init`, on the files that a real libvirt writes.

use std::fs;
use std::process::Command;

use serde_json::Value;
use skvm_control::config::Config;

use crate::SKVM;
use crate::instance::Libvirt;

#[test]
fn a_domain_is_judged_by_what_libvirt_has_done_with_it() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().to_str().unwrap();
    for (name, format) in [("a", "raw"), ("b", "raw"), ("c", "qcow2")] {
        let image = format!("{folder}/{name}.{format}");
        let mut create = Command::new("qemu-img");
        create.args(["create", "-q", "-f", format, &image, "1M"]);
        assert!(create.status().unwrap().success());
    }
    // Other tests run VMs of the same name.
    let uuid = format!("00000000-0000-4000-8000-{:012}", std::process::id());
    let (definition, config) = (
        format!("{folder}/domain.xml"),
        format!("{folder}/skvm.toml"),
    );
    fs::write(
        &definition,
        format!(include_str!("existing.xml"), uuid = uuid, folder = folder),
    )
    .unwrap();
    let libvirt = Libvirt::start();
    let skvm = |args: &[&str]| {
        libvirt
            .beside(Command::new(SKVM).args(args))
            .output()
            .unwrap()
    };
    let check =
        || serde_json::from_slice::<Value>(&skvm(&["check", "--json", &uuid]).stdout).unwrap();
    let ids = |report: &Value, part: usize| {
        let findings = report["parts"][part]["findings"].as_array().unwrap();
        Vec::from_iter(findings.iter().map(|it| it["id"].as_str().unwrap())).join(" ")
    };

    libvirt.run(&format!("define {definition}"));
    libvirt.run(
        "snapshot-create-as web1 monday --disk-only --diskspec vda,snapshot=no --diskspec vdb,snapshot=no",
    );
    let defined = check();
    assert_eq!(defined["vm"]["pid"], Value::Null);
    assert_eq!(
        [2, 3].map(|disk| ids(&defined, disk)),
        ["block-layer", "snapshots qcow2"]
    );

    libvirt.run("start --paused web1");
    libvirt.run("blkdeviotune web1 vdb --live --total-iops-sec 100");
    let running = check();
    let line = fs::read(format!("/proc/{}/cmdline", running["vm"]["pid"])).unwrap();
    assert!(String::from_utf8_lossy(&line).contains(&uuid));
    assert_eq!(ids(&running, 2), "io-limits");

    let output = skvm(&["init", &uuid, "--config", &config]);
    assert!(output.status.success(), "{output:?}");
    let disks = Config::load(config.as_ref()).unwrap().disks;
    assert_eq!(
        Vec::from_iter(disks.iter().map(|it| it.path.clone())),
        [scratch.path().join("a.raw")]
    );
}

//! The proposed placement, applied as it is printed.

use std::process::Command;

use serde_json::Value;
use skvm_host::mask::CpuMask;

use crate::host::{CONFIG, CPU, Host};
use crate::instance::Libvirt;
use crate::shell::findings;

/// Their ids are 7 and 1.
const IO_THREADS: &str = "<iothreads>2</iothreads><iothreadids><iothread id='7'/></iothreadids>";

fn count(report: &Value) -> usize {
    report["findings"].as_array().unwrap().len()
}

#[test]
fn the_printed_xml_and_settings_are_valid_and_give_fewer_findings() {
    let host = Host::new();
    for name in ["web1", "web2"] {
        host.define(name, IO_THREADS);
    }
    let before = host.report("");
    let printed = host.text("placement --root .");
    for block in printed.split("\n\n") {
        let (title, setting) = block.split_once('\n').unwrap();
        if title == "# db" {
            let file = "etc/pve/qemu-server/100.conf";
            host.write(file, host.read(file) + setting);
            continue;
        }
        let file = host.define(
            title.trim_matches(['<', '!', '-', ' ', '>']),
            &format!("{IO_THREADS}{block}"),
        );
        let verdict = Command::new("virt-xml-validate")
            .arg(host.path(&file))
            .output();
        let verdict = verdict.expect("virt-xml-validate starts; `make test` installs it");
        assert!(verdict.status.success(), "{verdict:?}");
    }
    let after = host.report("");
    // Three pairs leave their cores, and two of them their cache.
    assert_eq!(count(&after), count(&before) - 5, "{printed}");
    assert!(findings(&after, "shared-smt-core").is_empty());
    assert_eq!(host.text("placement --root ."), "");
}

#[test]
fn the_pins_spare_the_cpus_of_the_daemon_and_of_the_noise_from_a_snapshot_too() {
    let host = Host::new();
    host.write(
        CONFIG,
        "vm = [{ name = 'web1', tenant = 'acme' }, { name = 'web2', tenant = 'acme' }]\n\
         [cores]\npool = '1-7'\nmin = 1\n[guard.cache]\nspare_cpus = '4'\n",
    );
    host.text("snapshot --root . -o kept.tar.gz");
    for root in [".", "kept.tar.gz"] {
        let plan = host.json(&format!("placement --root {root}"));
        let vms = plan["placement"]["vms"].as_array().unwrap().iter();
        let dealt: CpuMask = vms
            .map(|it| it["cpus"].as_str().unwrap().parse::<CpuMask>().unwrap())
            .collect();
        assert_eq!(dealt.to_string(), "0-2,5-6", "{plan}");
    }
}

#[test]
fn libvirt_takes_the_commands_whatever_a_domain_is_called() {
    // virsh refuses CPUs that this machine lacks.
    let host = Host::bare();
    host.write(&format!("{CPU}/online"), "0-1");
    let names = ["it's $(a) `b` & \"c\"", "--7"];
    for (name, cpu) in names
        .into_iter()
        .zip(["<cpu><model>Haswell</model></cpu>", ""])
    {
        let file = host.define(name, IO_THREADS);
        host.write(
            &file,
            host.read(&file).replace("<cpu mode='host-model'/>", cpu),
        );
    }
    let libvirt = Libvirt::start();
    let run = |script: &str| {
        let uri = "qemu+unix:///session?socket=$XDG_RUNTIME_DIR/libvirt/libvirt-sock";
        let script = format!("export LIBVIRT_AUTOSTART=0 LIBVIRT_DEFAULT_URI=\"{uri}\"\n{script}");
        let mut shell = Command::new("sh");
        let shell = libvirt.beside(shell.args(["-ec", &script]));
        let output = shell
            .current_dir(host.path("etc/libvirt/qemu"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}\n{output:?}");
    };
    let copy_back = "rm ./*.xml; cp \"$XDG_CONFIG_HOME\"/libvirt/qemu/*.xml .";
    run(&format!(
        "for file in ./*.xml; do virsh define \"$file\"; done; {copy_back}"
    ));

    let before = host.report("");
    run(&host.text("placement --root . --commands"));
    let flags = findings(&before, "guest-cpu-flags");
    assert_eq!(
        (flags.len(), findings(&before, "shared-core").len()),
        (2, 1)
    );
    flags.iter().for_each(|it| run(it["fix"].as_str().unwrap()));
    run(copy_back);
    assert_eq!(count(&host.report("")), count(&before) - 3);
}

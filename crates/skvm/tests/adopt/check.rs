//! `skvm check`.

use serde_json::json;

use crate::host::{Host, verdicts};

#[test]
fn a_plain_vm_loses_nothing_and_is_found_by_name_uuid_or_file() {
    let host = Host::new();
    let report = host.check("web");
    let expected = [
        "net0 ready",
        "vda ready",
        "sda stays",
        "memory ready",
        "vm ready",
    ];
    assert_eq!(verdicts(&report), expected);
    assert_eq!(report["vm"]["memory_bytes"], 2u64 << 30);
    for word in [
        "0a1b2c3d-0000-4000-8000-000000000001",
        "etc/libvirt/qemu/web.xml",
    ] {
        assert_eq!(host.check(word), report);
    }
    let text = String::from_utf8(host.skvm(&["check", "web"]).stdout).unwrap();
    assert!(
        text.ends_with("\nnet0, vda can move without loss.\n"),
        "{text}"
    );
}

#[test]
fn a_running_domain_is_judged_by_its_status_and_its_definition_together() {
    let report = Host::new().check("db");
    let expected = [
        "net0 loses filter bandwidth",
        "net1 ready",
        "net2 blocked network model",
        "vda loses block-job snapshots",
        "vdb loses io-limits",
        "vdc blocked ceph",
        "vdd blocked encryption",
        "sda blocked transient bus",
        "memory ready",
        "vm ready",
    ];
    assert_eq!(verdicts(&report), expected);
    let facts = ["pid", "vcpus", "pinned_cpus"].map(|key| report["vm"][key].clone());
    assert_eq!(facts, [json!(4242), json!(2), json!([4, 6, 7])]);
}

#[test]
fn a_proxmox_vm_is_judged_by_its_jobs_storage_and_firewall() {
    let host = Host::new();
    let shop = host.check("100");
    let expected = [
        "net0 ready",
        "net1 blocked vlan",
        "net2 loses pending",
        "virtio0 loses backups replication snapshots",
        "virtio1 ready",
        "virtio2 blocked ceph io-limits",
        "ide2 stays",
        "memory ready",
        "vm ready",
    ];
    assert_eq!(verdicts(&shop), expected);
    let facts =
        ["name", "vcpus", "memory_bytes", "snapshot_names"].map(|key| shop["vm"][key].clone());
    assert_eq!(
        facts,
        [json!("shop"), json!(4), json!(1 << 30), json!(["before"])]
    );
    let disk = shop["parts"][3].to_string();
    assert!(
        disk.contains("(nightly, by-pool)") && disk.contains("/dev/pve/vm-100-disk-0"),
        "{disk}"
    );

    host.write("etc/pve/corosync.conf", "");
    let expected = [
        "net0 loses firewall bandwidth",
        "net1 ready",
        "virtio0 ready",
        "memory ready",
        "vm loses high-availability migration",
    ];
    assert_eq!(verdicts(&host.check("mail")), expected);

    for (keys, is_blocked) in [("numa: 1", true), ("numa: 1\nhugepages: 2", false)] {
        let conf = format!("name: mail\nnet0: virtio=BC:24:11:00:00:09,bridge=vmbr0\n{keys}\n");
        host.write("etc/pve/qemu-server/101.conf", &conf);
        assert_eq!(
            host.check("mail").to_string().contains("private-numa"),
            is_blocked
        );
    }
}

#[test]
fn memory_loses_only_what_the_host_gives_it_now() {
    let host = Host::new();
    let memory = |vm| verdicts(&host.check(vm)).into_iter().nth_back(1).unwrap();
    host.write("sys/kernel/mm/ksm/run", "1\n");
    host.write(
        "sys/kernel/mm/transparent_hugepage/enabled",
        "always [madvise] never\n",
    );
    host.write(
        "sys/kernel/mm/transparent_hugepage/shmem_enabled",
        "advise [never]\n",
    );
    assert_eq!(memory("web"), "memory loses ksm transparent-huge-pages");
    assert_eq!(memory("db"), "memory ready");
    host.write(
        "sys/kernel/mm/transparent_hugepage/shmem_enabled",
        "[advise] never\n",
    );
    assert_eq!(memory("web"), "memory loses ksm");
}

#[test]
fn a_file_that_cannot_be_read_is_never_taken_for_no_loss() {
    let host = Host::new();
    host.write("var/lib/libvirt/qemu/snapshot/web/cut.xml", "<domainsnap");
    assert_eq!(verdicts(&host.check("web"))[4], "vm loses unread");

    // Away from its node, nothing says whether the VM's firewall is on.
    let elsewhere = Host::empty();
    elsewhere.write("100.conf", host.read("etc/pve/qemu-server/100.conf"));
    assert!(verdicts(&elsewhere.check("100.conf"))[0].ends_with("firewall"));
}

#[test]
fn a_file_as_windows_saves_it_reads_the_same() {
    let host = Host::new();
    for file in ["etc/libvirt/qemu/web.xml", "etc/pve/qemu-server/100.conf"] {
        let clean = host.check(file);
        let text = format!("\u{feff}\n{}", host.read(file)).replace('\n', "\r\n");
        host.write(file, &text);
        assert_eq!(host.check(file), clean);
        host.write(
            file,
            Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
        );
        assert_eq!(host.check(file), clean);
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let host = Host::new();
    host.write("etc/pve/qemu-server/102.conf", "name: web\nmemory: 512\n");
    crate::root::run("mkfifo", &[&host.path("etc/libvirt/qemu/pipe.xml")]);
    let deep = "<domain>".repeat(300_000);
    for (word, contents, cause) in [
        ("web", None, "several VMs are called \"web\""),
        ("wbe", None, "this host has db, web, shop and 2 more"),
        ("wbe", None, "pipe.xml: not a regular file"),
        ("/dev/zero", None, "larger than 4 MiB"),
        ("a", Some("<network/>"), "a VM is a <domain>"),
        ("a", Some("<domain><name>"), "bad XML"),
        ("a", Some(&*deep), "nodes limit"),
        ("a", Some("<!DOCTYPE a [<!ENTITY b 'c'>]><domain/>"), "DTD"),
        (
            "a",
            Some("memory: lots"),
            "`memory: lots`: expected a number of MiB",
        ),
        ("a", Some("rootfs: a\nmemory: 1"), "container"),
        ("a", Some(""), "neither a libvirt domain nor"),
    ] {
        contents.inspect(|contents| host.write(word, contents));
        let complaint = host.refusal(&["check", word]);
        assert!(complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn a_running_vm_is_found_by_its_process_id_unless_that_is_a_proxmox_id() {
    let host = Host::new();
    assert_eq!(host.check("4242"), host.check("db"));
    for pid in [100, 777] {
        host.write(&format!("proc/{pid}/cmdline"), "kvm\0-name\0plain\0");
    }
    assert_eq!(host.check("777")["vm"]["pid"], 777);
    assert_eq!(host.check("100")["vm"]["name"], "shop");
}

#[test]
fn a_stuck_process_is_named_and_hides_no_other_vm() {
    let host = Host::new();
    host.write("proc/9/cmdline", "kvm\0-name\0plain\0");
    // Reading a pipe without a writer blocks, as reading the real file would.
    host.write("proc/4242/status", "");
    crate::root::run("mkfifo", &[&host.path("proc/4242/cmdline")]);
    let complaint = host.refusal(&["check", "other"]);
    assert!(
        complaint.contains("4242/cmdline: the process is stuck"),
        "{complaint}"
    );
    assert_eq!(host.check("plain")["vm"]["pid"], 9);
    assert_eq!(host.check("db")["vm"]["pid"], 4242);
}

#[test]
fn a_disk_that_writes_through_loses_that_under_every_manager() {
    let host = Host::new();
    let domain = "etc/libvirt/qemu/web.xml";
    host.write(
        domain,
        host.read(domain)
            .replace("cache='none'", "cache='writethrough'"),
    );
    assert_eq!(verdicts(&host.check("web"))[1], "vda loses write-through");
    assert!(host.init(&["web"]).0.disks.is_empty());
    assert_eq!(
        host.init(&["web", "--accept", "write-through"])
            .0
            .disks
            .len(),
        1
    );

    host.write(
        "etc/pve/qemu-server/102.conf",
        "virtio0: /dev/sdb,cache=directsync,backup=0\n",
    );
    assert_eq!(
        verdicts(&host.check("102"))[0],
        "virtio0 loses write-through"
    );

    for (drive, device, verdict) in [
        ("cache=writethrough", "", "loses write-through"),
        ("cache=none", ",write-cache=off", "loses write-through"),
        ("cache=writethrough", ",write-cache=on", "ready"),
        ("cache=writethrough,readonly=on", "", "ready"),
        ("cache=unsafe", "", "ready"),
    ] {
        let line = format!(
            "kvm -drive if=none,id=d,file=/a,format=raw,{drive} -device virtio-blk-pci,drive=d{device}"
        );
        host.write("proc/9/cmdline", line.replace(' ', "\0"));
        let report = host.check("9");
        assert_eq!(verdicts(&report)[0], format!("disk0 {verdict}"), "{line}");
        assert_eq!(
            report.to_string().contains("ignores its flushes"),
            drive == "cache=unsafe"
        );
    }
}

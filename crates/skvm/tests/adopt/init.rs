//! `skvm init`.

use std::path::Path;

use serde_json::Value;
use skvm_control::config::{Config, Link, MAX_DEVICES, Sources};

use crate::host::{Host, commands};
use crate::root;

/// Each NIC as `NAME TAP`, then each disk as `NAME PATH`.
fn devices(config: &Config) -> Vec<String> {
    let nets = config.nets.iter().map(|net| match &net.link {
        Link::Tap(tap) => format!("{} {tap}", net.name),
        _ => panic!("{} has no tap of its own", net.name),
    });
    let disks = config.disks.iter();
    nets.chain(disks.map(|disk| format!("{} {}", disk.name, disk.path.display())))
        .collect()
}

/// The arguments of a QEMU with the process id `pid`.
fn add_process(host: &Host, pid: usize, args: &[&str]) {
    let line = format!("qemu-system-x86_64\0{}\0", args.join("\0"));
    host.write(&format!("proc/{pid}/cmdline"), line);
}

fn tenants(config: &Config) -> Vec<String> {
    let named = config
        .vms
        .iter()
        .filter_map(|it| Some(format!("{} {}", it.name, it.tenant.as_ref()?)));
    named.collect()
}

#[test]
fn one_config_names_each_tenant_once_for_the_daemon_the_guard_and_the_audit() {
    let host = Host::new();
    let odd = "a \"b\"\n[c]";
    let owners = ["web=acme", "shop=acme", &format!("db={odd}")]
        .map(|it| ["--tenant-of", it].map(str::to_owned));
    let (config, text) = host.init(&Vec::from_iter(owners.iter().flatten().map(String::as_str)));
    let expected = [&format!("db {odd}"), "web acme", "100 acme"];
    assert_eq!(tenants(&config), expected);
    assert_eq!(config.vms.last().unwrap().name, "101", "{text}");
    assert!(
        Sources::read(&host.path("new.toml"))
            .unwrap()
            .guard()
            .unwrap()
            .cache
            .is_some()
    );
    let audit = host.skvm(&["audit", "--json", "--config", "new.toml"]);
    let audit: Value = serde_json::from_slice(&audit.stdout).unwrap();
    let acme = audit["tenants"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "acme");
    assert_eq!(acme.unwrap()["vms"], serde_json::json!(["web", "shop"]));

    let again = host.skvm(&[
        "init",
        "--config",
        "new.toml",
        "--force",
        "--tenant-of",
        "mail=post",
    ]);
    assert!(again.status.success(), "{again:?}");
    let config = Config::load(&host.path("new.toml")).unwrap();
    assert_eq!(tenants(&config), [&expected[..], &["101 post"]].concat());
    for (owner, words) in [
        ("nobody=acme", "no VM or file"),
        ("web", "VM=TENANT"),
        ("web= ", "VM=TENANT"),
    ] {
        assert!(
            host.refusal(&["init", "--stdout", "--tenant-of", owner])
                .contains(words)
        );
    }
}

#[test]
fn what_loses_nothing_is_taken_over_with_its_settings_and_the_rest_is_explained() {
    let (config, text) = Host::new().init(&[]);
    let expected = [
        "db-net1 sk525400000003",
        "web-net0 sk525400000001",
        "shop-net0 tap100i0",
        "web-vda /srv/fast/web.img",
        "shop-virtio1 /mnt/pve/files/images/100/vm-100-disk-1.raw",
    ];
    assert_eq!(devices(&config), expected);
    let (net, disk) = (&config.nets[1], &config.disks[0]);
    assert_eq!(
        (net.queues, net.mac_filter, net.segmentation_offload),
        (Some(4), false, false)
    );
    assert_eq!(
        (&*disk.serial, disk.direct, disk.discard),
        ("WEB \"1\"", Some(true), true)
    );
    assert!(!config.disks[1].discard);
    for reason in [
        "# vda is LEFT OUT: virtio qcow2 /vms/db.qcow2\n# - A block job",
        "that command: --accept filter,bandwidth\n",
        "# skvm args --libvirt web-net0 web-vda\n",
    ] {
        assert!(text.contains(reason), "{reason}\n{text}");
    }
}

#[test]
fn a_vm_without_kvm_gets_the_command_that_its_qemu_survives() {
    let host = Host::new();
    for (file, old, new) in [
        ("etc/libvirt/qemu/web.xml", "type='kvm'", "type='qemu'"),
        ("etc/pve/qemu-server/100.conf", "name:", "kvm: 0\nname:"),
    ] {
        let text = host.read(file).replacen(old, new, 1);
        std::fs::write(host.path(file), text).unwrap();
    }
    let (_, text) = host.init(&[]);
    for (name, emulated) in [("web", true), ("shop", true), ("db", false)] {
        let command = format!(" --emulated {name}-net");
        assert_eq!(text.contains(&command), emulated, "{name}: {text}");
    }
}

#[test]
fn an_accepted_loss_lets_a_device_in_but_a_blocker_does_not() {
    let host = Host::new();
    let (config, text) = host.init(&["db", "--accept", "filter,bandwidth,snapshots,block-job"]);
    assert_eq!(
        devices(&config),
        [
            "db-net0 db-front",
            "db-net1 sk525400000003",
            "db-vda /vms/db.qcow2"
        ]
    );
    assert!(
        text.contains("format = \"qcow2\"\n") && text.contains("in `allowed_backing`"),
        "{text}"
    );
    assert!(config.nets[0].mac_filter && text.contains("ACCEPTED LOSS: The filter clean-traffic"));
    assert!(
        host.refusal(&["init", "--accept", "format"])
            .contains("invalid value")
    );
}

#[test]
fn the_commands_in_the_comments_put_each_tap_where_its_nic_was() {
    let (_, text) = Host::new().init(&[]);
    let expected = [
        "ip tuntap add dev tap100i0 mode tap",
        "ip link set dev tap100i0 address fe:24:11:00:00:01 master vmbr0 up",
        "bridge vlan del dev tap100i0 vid 1",
        "bridge vlan add dev tap100i0 vid 10 pvid untagged",
        "bridge vlan add dev tap100i0 vid 20",
        "bridge vlan add dev tap100i0 vid 30-32",
    ];
    let commands = commands(&text);
    let (libvirts, proxmoxs) = commands.split_at(commands.len() - expected.len());
    assert_eq!(proxmoxs, expected);
    if !root::isolate() {
        return;
    }
    root::run("ip link add br0 mtu 9000 type bridge", &[]);
    root::run("ip tuntap add eno1 mode tap", &[]);
    for command in libvirts {
        root::run(command, &[]);
    }
    for (tap, facts) in [
        ("sk525400000001", ["mtu 9000", "master br0", "isolated on"]),
        (
            "sk525400000003",
            ["@eno1", "macvtap mode bridge", "52:54:00:00:00:03"],
        ),
    ] {
        let link = root::run(&format!("ip -details link show up {tap}"), &[]);
        assert!(facts.iter().all(|fact| link.contains(fact)), "{link}");
    }
}

#[test]
fn an_existing_config_is_replaced_only_on_request_and_then_kept() {
    let host = Host::empty();
    host.write("mine.toml", "# mine");
    let complaint = host.refusal(&["init", "--config", "mine.toml"]);
    assert!(
        complaint.contains("mine.toml exists; add --force"),
        "{complaint}"
    );
    assert_eq!(host.read("mine.toml"), "# mine");
    for _ in 0..2 {
        assert!(
            host.skvm(&["init", "--config", "mine.toml", "--force"])
                .status
                .success()
        );
    }
    assert_eq!(host.read("mine.toml.old"), "# mine");

    let printed = String::from_utf8(host.skvm(&["init", "--stdout"]).stdout).unwrap();
    assert_eq!(printed, host.read("mine.toml"));
    let output = host.skvm(&["init", "--json", "--config", "new/skvm.toml"]);
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["config"], host.read("new/skvm.toml"));
}

#[test]
fn the_pool_suits_the_host_and_the_config_loads_even_on_a_smaller_one() {
    let host = Host::new();
    host.write("sys/devices/system/cpu/online", "0-7,8000\n");
    let (_, text) = host.init(&[]);
    // db is pinned to 4, 6 and 7.
    assert!(
        text.contains("# pool = \"1-3,5,8000\"\n") && text.contains("\nmax = 2\n"),
        "{text}"
    );
    host.write("sys/devices/system/cpu/online", "0\n");
    let (config, _) = host.init(&[]);
    assert_eq!((config.cores.pool.len(), config.cores.max), (1, 0));
}

#[test]
fn hostile_names_stay_text() {
    let host = Host::empty();
    let long = "é".repeat(5000);
    let planted = format!("{} $ reboot", "x".repeat(86));
    let names = [
        "x\n[[disk]]\nname='a'\npath='/etc/shadow'\n# $ reboot",
        "../../x",
        "-rf",
        "\u{1b}[2J\u{202e}\"\\",
        "$(reboot)",
        "twin",
        "twin",
        &long,
        &planted,
    ];
    for (pid, name) in names.iter().enumerate() {
        let drive = "if=virtio,format=raw,file=/a \"b\\,,c";
        add_process(&host, pid + 2, &["-name", name, "-drive", drive]);
    }
    let domain = Host::new().read("etc/libvirt/qemu/web.xml");
    let bridge = domain.replace("network='lan'", "bridge='br0;reboot'");
    host.write("etc/libvirt/qemu/web.xml", bridge);

    let (config, text) = host.init(&[]);
    assert_eq!(config.disks.len(), names.len());
    assert!(
        config
            .disks
            .iter()
            .all(|it| it.path == Path::new("/a \"b\\,c"))
    );
    assert_eq!(commands(&text), [""; 0]);
    let checked = String::from_utf8(host.skvm(&["check", names[3]]).stdout).unwrap();
    assert!(checked.starts_with("\\u{1b}[2J\\u{202e}"), "{checked}");
}

#[test]
fn a_clone_with_the_same_mac_and_devices_past_the_limit_are_left_out() {
    let host = Host::new();
    let clone = host
        .read("etc/libvirt/qemu/web.xml")
        .replace(">web<", ">web2<");
    host.write("etc/libvirt/qemu/web2.xml", clone);
    let drives = ["-drive", "if=virtio,format=raw,file=/a"].repeat(8);
    for pid in 0..MAX_DEVICES / 8 {
        add_process(&host, pid + 2, &drives);
    }
    let (config, text) = host.init(&[]);
    assert_eq!(config.nets.len() + config.disks.len(), MAX_DEVICES);
    assert!(text.contains("the same MAC address") && text.contains("at most 4096 devices"));
}

#[test]
fn another_users_vm_cannot_have_an_image_opened_with_our_rights() {
    let host = Host::empty();
    add_process(&host, 7, &["-drive", "if=virtio,format=raw,file=/dev/sda"]);
    host.write("proc/7/status", "Uid:\t4321\t4321\t4321\t4321\n");
    let (config, text) = host.init(&[]);
    assert!(
        config.disks.is_empty() && text.contains("The user 4321 chose"),
        "{text}"
    );
    assert_eq!(
        devices(&host.init(&["--accept", "owner"]).0),
        ["qemu-7-disk0 /dev/sda"]
    );
}

#[test]
fn a_config_is_not_replaced_by_one_that_lacks_its_devices() {
    let host = Host::empty();
    let mine = "[[disk]]\nname = 'web-root'\npath = '/web.raw'\n";
    host.write("mine.toml", mine);
    let complaint = host.refusal(&["init", "--config", "mine.toml", "--force"]);
    assert!(complaint.contains("lacks web-root"), "{complaint}");
    assert_eq!(host.read("mine.toml"), mine);

    let misspelt = format!("{mine}read_onyl = true\n");
    host.write("mine.toml", &misspelt);
    let complaint = host.refusal(&["init", "--config", "mine.toml", "--force"]);
    assert!(complaint.contains("mend the old config"), "{complaint}");
    assert_eq!(host.read("mine.toml"), misspelt);
}

#[test]
fn a_later_vm_is_added_with_its_tenant_and_only_once() {
    let host = Host::new();
    let both = host.init(&["web", "shop"]).0;
    let (_, first) = host.init(&["web"]);
    let add = |words: &[&'static str]| [&["init", "--config", "new.toml", "--add"], words].concat();
    let added = host.skvm(&add(&["shop", "--tenant-of", "shop=acme"]));
    assert!(added.status.success(), "{added:?}");
    for (words, cause) in [
        (&["shop"][..], "vm-100.toml exists"),
        (&["web"], "does not fit the config"),
        (&["db", "--tenant-of", "shop=other"], "set its tenant there"),
        (&["db", "mail"], "one VM"),
    ] {
        let complaint = host.refusal(&add(words));
        assert!(complaint.contains(cause), "{complaint}");
    }
    let config = Config::load(&host.path("new.toml")).unwrap();
    assert_eq!(devices(&config), devices(&both));
    assert_eq!(tenants(&config), ["100 acme"]);
    assert_eq!(host.read("new.toml"), first);
}

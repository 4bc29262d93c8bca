//! The parsers by themselves. `crates/skvm/tests/adopt` has whole hosts.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::properties::{Properties, bytes};
use super::*;

const NOWHERE: &str = "/nonexistent";

fn qemu(line: &str) -> Vm {
    let words: Vec<_> = line.split_whitespace().collect();
    qemu::parse(&Files::new(Path::new(NOWHERE)), None, &words)
}

#[test]
fn sizes_have_libvirts_and_qemus_units() {
    let sizes = [
        ("2", "KB"),
        ("2", "k"),
        ("2", "MiB"),
        ("1.5", "G"),
        ("7", "bytes"),
    ];
    let expected = [2000, 2048, 2 << 20, 3 << 29, 7].map(Some);
    assert_eq!(sizes.map(|(number, unit)| bytes(number, unit)), expected);
    let nonsense = [("99", "E"), ("-1", "M"), ("1", "x"), ("1", "")];
    assert_eq!(
        nonsense.map(|(number, unit)| bytes(number, unit)),
        [None; 4]
    );
}

#[test]
fn a_command_line_gives_the_machine() {
    let vm = qemu(
        "--name guest=a,,b,debug-threads=on -smp sockets=2,cores=3 -m size=2G \
         -object memory-backend-memfd,id=m,size=2G,hugetlb=on -M q35,memory-backend=m",
    );
    assert_eq!((&*vm.name, vm.vcpus, vm.memory.bytes), ("a,b", 6, 2 << 30));
    assert!(vm.memory.shared && vm.memory.huge_pages);
    assert!(
        !qemu("-object memory-backend-memfd,id=unused,size=1G")
            .memory
            .shared
    );
}

#[test]
fn a_vm_is_emulated_if_that_is_its_first_choice() {
    for (line, emulated) in [
        ("-accel tcg,thread=multi", true),
        ("-M q35,accel=tcg", true),
        ("-accel kvm -accel tcg", false),
        ("-machine accel=kvm:tcg", false),
        ("-enable-kvm", false),
    ] {
        assert_eq!(qemu(line).emulated, emulated, "{line}");
    }
}

#[test]
fn a_disk_is_followed_down_its_block_nodes() {
    let vm = qemu(
        "-blockdev driver=file,node-name=a,filename=/x:y -blockdev qcow2,node-name=b,file=a \
         -blockdev throttle,node-name=c,file=b,throttle-group=slow -device virtio-blk,drive=c \
         -blockdev file,node-name=d,filename=/z,read-only=on -device scsi-hd,drive=d \
         -drive if=virtio,format=raw,file=rbd:vms/one:id=admin -hda nbd://host/two",
    );
    let disks = vm
        .disks
        .iter()
        .map(|it| (&*it.bus, it.format.as_deref(), it.storage.clone()));
    let expected = [
        ("virtio", Some("qcow2"), Storage::Path("/x:y".into())),
        ("scsi", Some("raw"), Storage::Path("/z".into())),
        ("virtio", Some("raw"), Storage::Ceph("vms/one".into())),
        ("ide", None, Storage::Protocol("nbd".into())),
    ];
    assert_eq!(disks.collect::<Vec<_>>(), expected);
    assert_eq!(
        vm.disks[0].uses,
        [DiskUse::Limits("throttle-group=slow".into())]
    );
    assert!(vm.disks[1].read_only);
}

#[test]
fn block_nodes_in_a_circle_end() {
    let vm = qemu(
        "-blockdev raw,node-name=a,file=b -blockdev raw,node-name=b,file=a -device virtio-blk,drive=a",
    );
    assert_eq!(vm.disks[0].storage, Storage::Unresolved("a".into()));
}

#[test]
fn a_nic_is_read_in_each_of_its_notations() {
    let vm = qemu(
        "-chardev socket,id=c,path=/s -netdev vhost-user,id=n,chardev=c -device virtio-net,netdev=n \
         -object filter-dump,id=f,netdev=n -nic bridge,br=br0,model=virtio-net-pci -net nic -net user",
    );
    let nics = Vec::from_iter(vm.nics.iter().map(|it| (&*it.model, &it.network)));
    assert!(matches!(
        nics[..],
        [
            ("virtio", Network::VhostUser(_)),
            ("virtio", Network::Bridge { .. }),
            ("e1000", Network::Other(_))
        ]
    ));
    assert_eq!(vm.nics[0].uses, [NicUse::Filter("filter-dump".into())]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn an_escaped_value_reads_back(value in "[a-z][a-z,=é]{0,12}") {
        let list = Properties::parse(&format!("x,key={},last=1", value.replace(',', ",,")), "first");
        prop_assert_eq!(["first", "key", "last"].map(|key| list.get(key)), [Some("x"), Some(&*value), Some("1")]);
    }

    #[test]
    fn every_numbered_line_of_a_proxmox_config_is_a_device(
        lines in prop::collection::btree_map(
            "(net|scsi|virtio)[0-9]",
            "((virtio|bridge|tag|trunks|file|local|format)?[=:,;/.-][0-9é]{0,6}){0,8}",
            1..6,
        )
    ) {
        let text = Vec::from_iter(lines.iter().map(|(key, value)| format!("{key}: {value}\n")));
        let text = format!("cores: 1\n{}", text.concat());
        let vm = proxmox::one(&Files::new(Path::new(NOWHERE)), Path::new("1.conf"), &text).unwrap();
        prop_assert_eq!(vm.nics.len() + vm.disks.len(), lines.len());
    }

    #[test]
    fn any_command_line_has_a_drive_for_each_hda(
        noise in "(-(m|smp|name|object|device|blockdev|netdev) ((size|id|file|drive|netdev|cores)=?[0-9.é]{0,22}[GM,]?){1,3} ){0,6}"
    ) {
        let disks = qemu(&format!("{noise} -hda /a")).disks;
        prop_assert_eq!(&disks.last().unwrap().storage, &Storage::Path("/a".into()));
    }
}

//! Whole configs, read for a host with eight CPUs. Mistakes are tested through the binary.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::source::Source;
use super::*;

/// It has every key.
const SAMPLE: &str = include_str!("sample.toml");

fn read(bytes: impl AsRef<[u8]>) -> Result<Config, Error> {
    let source = Source::new(Path::new("/etc/skvm/skvm.toml"), bytes.as_ref())?;
    parse::config(&Sources::of(source), &[0, 1, 2, 3, 4, 5, 6, 7].map(Cpu))
}

fn cores(keys: &str) -> Cores {
    read(format!("[cores]\n{keys}")).unwrap().cores
}

#[test]
fn only_the_daemon_in_the_default_folder_reaches_for_every_vm_by_default() {
    let scope = |text: &str| read(text).unwrap().placement.scope;
    assert_eq!(scope(""), Scope::All);
    assert_eq!(scope("run_dir = '/run/skvm2'"), Scope::Own);
    assert_eq!(scope("[placement]\nscope = 'None'"), Scope::None);
    assert!(read("[placement]\nscope = true").is_err());
}

#[test]
fn every_key_is_read() {
    let mac = |last| Mac([0x52, 0x54, 0, 0xab, 0, last]);
    let config = read(SAMPLE).unwrap();
    assert_eq!(config.run_dir, Path::new("/etc/skvm/run"));
    assert_eq!(config.socket_group, Some(0));
    let (pool, poll) = ([1, 2, 3, 7].map(Cpu).to_vec(), Duration::from_micros(50));
    assert_eq!(
        config.cores,
        Cores {
            pool,
            min: 1,
            max: 2,
            poll,
            aim: Aim::Latency(Duration::from_micros(80))
        }
    );
    let (scope, vhost_cores) = (Scope::All, 1);
    assert_eq!(config.placement, Placement { scope, vhost_cores });
    let (name, tenant) = ("web1".to_owned(), Some("Café".to_owned()));
    assert_eq!(
        config.vms,
        [Vm {
            name,
            tenant,
            pid: Some(4242)
        }]
    );
    let switches: Vec<_> = config
        .switches
        .iter()
        .map(|it| (&*it.name, it.uplink.as_deref()))
        .collect();
    assert_eq!(switches, [("default", None), ("lan", Some("tap0"))]);
    let net = Net {
        connect: None,
        burn_cycles: 5000,
        share: Share {
            weight: 300,
            operations: 100_000.try_into().ok(),
            bytes: 125_000_000.try_into().ok(),
        },
        name: "web1".into(),
        mac: mac(1),
        link: Link::Switch("lan".into()),
        queues: Some(4),
        mtu: Some(9000),
        vlan: Some(10),
        trunk: vec![20, 30],
        mac_filter: false,
        allowed_macs: vec![mac(2)],
        checksum_offload: true,
        segmentation_offload: false,
        ring: RingLayout::Packed,
    };
    assert_eq!(config.nets[0], net);
    assert_eq!(config.nets[1].link, Link::Tap("tap1".into()));
    let disk = Disk {
        connect: None,
        share: Share {
            operations: 500.try_into().ok(),
            ..Share::default()
        },
        name: "web1-root".into(),
        path: "/etc/skvm/images/web1.qcow2".into(),
        format: Some(Format::Qcow2),
        allowed_backing: vec!["/etc/skvm/images/base.raw".into(), "/srv/templates".into()],

        on_error: OnError::Report,
        direct: Some(false),
        read_only: false,
        serial: "ROOT 1".into(),
        queues: Some(2),
        block_size: 4096,
        discard: false,
        ring: RingLayout::Packed,
    };
    assert_eq!(config.disks, [disk]);
}

#[test]
fn keys_that_are_left_out_have_safe_defaults() {
    let config = read("net = [{name = 'n', mac = '020000000001'}]\n[[disk]]\nname = 'é123456789012345678901'\npath = '/d'").unwrap();
    assert_eq!(config.socket("n"), Path::new("/run/skvm/n.sock"));
    assert_eq!(
        (config.socket_group, config.cores.poll),
        (None, Duration::from_micros(200))
    );
    let (net, disk) = (&config.nets[0], &config.disks[0]);
    assert_eq!(
        (&net.link, net.ring),
        (&Link::Switch("default".into()), RingLayout::Split)
    );
    assert!(net.mac_filter && net.checksum_offload && net.segmentation_offload);
    assert_eq!((disk.direct, disk.block_size), (None, 512));
    assert!(disk.discard && !disk.read_only && disk.allowed_backing.is_empty());
    assert_eq!(disk.on_error, OnError::PauseWhenFull);
    assert_eq!(disk.serial, "_1234567890123456789");
}

#[test]
fn some_keys_turn_others_off() {
    let config =
        read(SAMPLE.replace("read_only = false\ndiscard = false", "read_only = true")).unwrap();
    assert!(!config.disks[0].discard);
    assert!(!config.nets[1].segmentation_offload);
}

#[test]
fn max_follows_the_pool_and_min() {
    assert_eq!(
        (cores("").pool.len(), cores("").min, cores("").max),
        (8, 0, 4)
    );
    assert_eq!(cores("pool = '0-1'").max, 1);
    assert_eq!(cores("min = 6").max, 6);
    assert_eq!(cores("pool = '1-2'\nmax = 4").max, 2);
}

#[test]
fn a_pool_may_be_a_number_or_a_list() {
    assert_eq!(cores("pool = 3").pool, [Cpu(3)]);
    assert_eq!(cores("pool = [5, '1-2']").pool, [1, 2, 5].map(Cpu));
}

#[test]
fn an_allowed_address_may_recur_on_another_link() {
    let config =
        read(SAMPLE.replace("tap = ", "allowed_macs = '52:54:00:ab:00:02'\ntap = ")).unwrap();
    assert_eq!(config.nets[0].allowed_macs, config.nets[1].allowed_macs);
}

#[test]
fn a_file_from_another_system_reads_like_a_clean_one() {
    let clean = read(SAMPLE).unwrap();
    for mark in ["", "\u{feff}"] {
        for newline in ["\n", "\r\n", "\r"] {
            let text = format!("{mark}{}", SAMPLE.replace('\n', newline));
            assert_eq!(read(&text).unwrap(), clean);
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let bytes: Vec<_> = text.encode_utf16().flat_map(order).collect();
                assert_eq!(read(bytes).unwrap(), clean);
            }
        }
    }
}

#[test]
fn a_byte_that_is_no_text_is_named_by_its_line() {
    let message = read(b"\n[[vm]]\nname = 'Caf\xe9'\n")
        .unwrap_err()
        .to_string();
    assert!(
        message.starts_with("/etc/skvm/skvm.toml:3: name = 'Caf: this is not UTF-8"),
        "{message}"
    );
}

#[test]
fn the_device_after_the_last_allowed_is_refused() {
    let disks = |count| {
        (0..count)
            .map(|n| format!("[[disk]]\nname = 'd{n}'\npath = 'p'\n"))
            .collect::<String>()
    };
    assert_eq!(read(disks(MAX_DEVICES)).unwrap().disks.len(), MAX_DEVICES);
    let message = read(disks(MAX_DEVICES + 1)).unwrap_err().to_string();
    assert!(
        message.contains(":12289: [[disk]]: one daemon serves at most 4096"),
        "{message}"
    );
}

#[test]
fn deep_nesting_is_refused_without_overflowing_the_stack() {
    assert!(read(format!("net = {}", "[".repeat(100_000))).is_err());
    assert!(read(format!("{}a = 1", "a.".repeat(100_000))).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn a_damaged_file_loads_or_gets_one_line_that_points_into_it(
        edits in prop::collection::vec((0..SAMPLE.len(), prop_oneof![any::<u8>(), 32..127u8]), 1..4),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (offset, byte) in edits {
            bytes[offset] = byte;
        }
        if let Err(error) = read(&bytes) {
            let lines = bytes.split(|byte| b"\r\n".contains(byte)).count();
            let points_in = matches!(error, Error::Mistake { line, .. } if line <= lines);
            prop_assert!(points_in && !error.to_string().contains(char::is_control), "{error}");
        }
    }

    #[test]
    fn a_key_that_lacks_a_letter_is_recognised(line: prop::sample::Index, letter: prop::sample::Index) {
        let keys: Vec<_> = SAMPLE.lines().filter_map(|line| line.split_once(" = ")).collect();
        let (key, value) = line.get(&keys);
        let mut typo = (*key).to_owned();
        typo.remove(letter.index(key.len()));
        let text = SAMPLE.replacen(&format!("\n{key} = {value}"), &format!("\n{typo} = {value}"), 1);
        let message = read(text).unwrap_err().to_string();
        prop_assert!(message.contains(&format!("did you mean `{key}`?")), "{message}");
    }
}

//! Constraints over time: VMs that come and go, and daemons that restart.

use std::fs;

use skvm_control::placement::report::Standing::{Met, Unmet, Waiting};
use skvm_host::mask::CpuMask;

use crate::host::{Host, Setup};
use crate::observe::{affinities, expect};
use crate::qemu::Qemu;
use crate::this_host::{OWN, all, kill, placed};

/// A daemon with no I/O core that seeks the VM which is returned with it.
fn serve(test: &str) -> (Host, String, Qemu) {
    let name = format!("{test}-{}", std::process::id());
    let qemu = Qemu::start(&name, all(), None);
    let host = Setup::with_cores(0, &format!("{OWN}[[vm]]\nname = '{name}'"));
    (host.nets(&["a"]).start(), name, qemu)
}

#[test]
fn constraints_outlast_a_restart_and_a_crash_until_they_are_lifted() {
    // This QEMU does not connect again, so a later daemon knows it only from the file.
    let mut host = Setup::managed(0, 1, OWN).nets(&["a"]).start();
    let (name, qemu) = ("web", placed(&host, all()));
    let cpu = all().iter().next().unwrap();
    let words = [
        format!("reserve {cpu}"),
        format!("throttled {name}"),
        format!("throttled {}", qemu.pid()),
    ];
    words.iter().for_each(|words| host.constrain(words));
    let is_barred = host.skvm("status").1.contains("No CPU is spare");
    assert_eq!(is_barred, all().len() == 2);
    for is_crash in [false, true] {
        if is_crash {
            kill(host.pid());
        }
        host.restart().unwrap();
        assert_eq!(host.standings(), [Met; 3]);
        assert_eq!(affinities(qemu.pid()), [all() - CpuMask::of(cpu)]);
    }
    host.constrain(&format!("reserve {cpu} --lift"));
    host.constrain(&format!("throttled {name} --lift"));
    host.restart().unwrap();
    assert_eq!(host.standings(), []);
}

#[test]
fn a_kept_constraint_binds_no_other_process_and_a_damaged_file_is_set_aside() {
    let (mut host, name, qemu) = serve("kept");
    host.constrain(&format!("throttled {}", qemu.pid()));
    host.constrain(&format!("throttled {name}"));
    let path = host.socket("a").with_file_name("constraints.json");
    let good = fs::read_to_string(&path).unwrap();
    for (file, kept) in [
        (format!("\u{feff}{good}\r\n"), 2),
        (good.replace("\"started\":", "\"started\":1"), 1),
        (good.replace("\"boot_id\":\"", "\"boot_id\":\"x"), 1),
        (good.replace("\"version\":1", "\"version\":2"), 0),
        (good[..good.len() / 2].to_owned(), 0),
    ] {
        fs::write(&path, &file).unwrap();
        host.restart().unwrap();
        assert_eq!(host.standings(), vec![Met; kept], "{file}");
        if kept == 0 {
            assert_eq!(
                fs::read_to_string(path.with_extension("bad")).unwrap(),
                file
            );
        }
    }
    assert_eq!(host.logged("cannot restore the constraints"), 2);

    fs::create_dir(path.with_extension("new")).unwrap();
    let (status, text) = host.skvm(&format!("constrain throttled {name}"));
    assert!(status == 3 && text.contains("cannot write"), "{text}");
    assert_eq!(host.standings(), []);
}

#[test]
fn a_kept_reserve_gives_way_to_a_config_that_needs_its_cpu() {
    let (mut host, ..) = serve("needed");
    let cpu = all().iter().next().unwrap();
    host.constrain(&format!("reserve {cpu}"));
    let config = fs::read_to_string(host.config()).unwrap();
    let config = config.replace(&format!("'{}'", all()), &format!("'{cpu}'"));
    fs::write(host.config(), config.replace("= 0\n", "= 1\n")).unwrap();
    host.restart().unwrap();
    assert_eq!(host.standings(), [Unmet]);
    assert_eq!(host.io_cores(), CpuMask::of(cpu));
    assert_eq!(host.logged("too small for `cores.min`"), 1);
}

#[test]
fn a_constraint_is_lifted_by_name_or_by_process_id_however_it_was_set() {
    let host = Setup::with_cores(0, OWN).nets(&["a", "b"]).start();
    let qemu = placed(&host, all());
    let pid = &*qemu.pid().to_string();
    for (set, lifted) in [(pid, "web"), ("web", pid)] {
        host.constrain(&format!("throttled {set}"));
        let service = host.device("a").unwrap().service;
        assert!(service.throttled && !service.limited);
        host.constrain(&format!("throttled {lifted} --lift"));
        assert_eq!(host.standings(), []);
        assert!(!host.device("a").unwrap().service.throttled);
    }

    host.constrain("throttled web");
    let namesake = Qemu::start("web", all(), Some(&host.socket("b")));
    expect(|| host.vm(namesake.pid()).is_some(), true);
    host.expect_refusal(&format!("throttled {pid} --lift"), "there is no constraint");
    host.constrain(&format!("throttled {pid}"));
    host.constrain(&format!("throttled {}", namesake.pid()));
    host.constrain("throttled web --lift");
    host.expect_refusal("throttled web --lift", "several VMs of one name");

    drop(namesake);
    expect(|| host.standings(), [Met]);
    host.constrain("throttled web");
    drop(qemu);
    expect(|| host.standings(), [Waiting]);
    host.expect_refusal("throttled web", "is set already, but is not met");
}

#[test]
fn a_reserve_returns_when_its_io_core_has_gone_and_a_refused_one_leaves_no_trace() {
    let host = Setup::new().nets(&["a"]).start();
    let core = host.io_cores();
    let qemu = Qemu::start("web", all(), Some(&host.socket("a")));
    expect(|| host.vm(qemu.pid()).is_some(), true);
    host.expect_refusal(&format!("reserve {core}"), "cannot be moved");
    assert_eq!(host.logged("reserve"), 0, "{}", host.log());
    assert_eq!(host.io_cores(), core);

    drop(qemu);
    host.constrain(&format!("reserve {core}"));
    assert!(!host.io_cores().meets(core));
    assert_eq!((host.standings(), host.logged("has to go")), (vec![Met], 1));
}

//! What is never rebooted. The remote machine is this one, with boot tools that only record.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::bench::{Bench, RATE};

const PLAN: &str = r#"
[run]
min_repeats = 1
max_repeats = 1
warmup_seconds = 0
[values]
kind = ""
[[host]]
name = "target"
kind = "{{ kind }}"
kernel_args = "skvm_test=1"
reboot = {}
[[workload]]
name = "w"
command = "echo rate 1"
"#;

/// Runs the plan with further `stubs`, and expects it to be skipped for `reason`, with nothing touched.
#[track_caller]
fn assert_refused(stubs: &[(&str, &str)], arguments: &[&str], reason: &str) {
    let bench = Bench::new(&format!("{PLAN}{RATE}"));
    let script = |name: &str, text: &str| {
        bench.write(name, text);
        fs::set_permissions(bench.path(name), Permissions::from_mode(0o755)).unwrap();
    };
    for folder in ["stubs", "boot/grub"] {
        fs::create_dir_all(bench.path(folder)).unwrap();
    }
    bench.write("boot/grub/grub.cfg", "load_env\nsource custom.cfg\n");
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    bench.write(&format!("boot/vmlinuz-{release}"), "");
    script("stubs/ssh", include_str!("ssh.sh"));
    for tool in [
        "reboot",
        "systemctl",
        "grub-editenv",
        "grub-probe",
        "grub-mkrelpath",
    ] {
        script(
            &format!("stubs/{tool}"),
            "#!/bin/sh\necho \"$0\" >>\"$BENCH/calls\"\n",
        );
    }
    let boot = bench.path("boot").display().to_string();
    bench.write(
        "hosts.ini",
        format!("[target]\nelsewhere.invalid skvm_boot_dir={boot} skvm_boot_seconds=1\n"),
    );
    for (name, text) in stubs {
        script(&format!("stubs/{name}"), text);
    }
    let path = format!(
        "PATH={}:{}",
        bench.path("stubs").display(),
        std::env::var("PATH").unwrap()
    );
    let ended = Bench::finish(bench.command(&[&path], &[&["plan.toml"], arguments].concat()));
    assert_eq!(bench.read("calls"), "");
    assert_eq!(fs::read_dir(bench.path("boot/grub")).unwrap().count(), 1);
    ended.with(3);
    let [ending] = bench.endings().try_into().unwrap();
    assert!(
        ending.starts_with("skipped: ") && ending.contains(reason),
        "{ending}"
    );
}

#[test]
fn the_machine_that_the_lab_runs_on_is_never_rebooted_whatever_it_is_called() {
    assert_refused(
        &[],
        &["-i", "hosts.ini", "--allow-reboot"],
        "never rebooted",
    );
    assert_refused(&[], &["--set", "kind=local"], "never rebooted");
}

#[test]
fn another_machine_is_not_rebooted_without_the_flag() {
    let stranger = include_str!("stranger.sh");
    let stubs = [("cat", stranger), ("readlink", stranger)];
    assert_refused(&stubs, &["-i", "hosts.ini"], "needs --allow-reboot");
}

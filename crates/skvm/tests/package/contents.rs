//! The files in the package, under the programs that will read them.

use std::fs;
use std::process::Command;

use crate::deb::{Deb, succeed};
use crate::{SKVM, SOURCE};

/// One package for all the checks, since packing takes seconds.
#[test]
fn the_package_is_whole_and_each_of_its_files_works() {
    let deb = Deb::shared();
    deb.lint();
    it_depends_on_its_libraries_and_has_their_notices(&deb);
    every_command_has_a_manual_page(&deb, &["skvm"]);
    each_shell_completes_commands_and_options(&deb);
    the_example_loads_and_is_not_in_force(&deb);
    for file in ["prometheus/skvm.rules.yml", "grafana/skvm.json"] {
        let tested = fs::read(format!("{SOURCE}/packaging/{file}")).unwrap();
        assert!(fs::read(deb.path("usr/share/skvm").join(file)).unwrap() == tested);
    }
    systemd_accepts_the_units(&deb);
    the_template_differs_only_in_its_names(&deb);
}

fn it_depends_on_its_libraries_and_has_their_notices(deb: &Deb) {
    let mut field = Command::new("dpkg-deb");
    let depends = succeed(field.arg("-f").arg(&deb.file).arg("Depends"));
    assert!(depends.starts_with("libc6 (>= "), "{depends}");
    let notices = succeed(Command::new("zcat").arg(deb.path("usr/share/doc/skvm/third-party.gz")));
    for words in [
        "======== clap v",
        "Permission is hereby granted",
        "Bitstream",
    ] {
        assert!(notices.contains(words), "{words}");
    }
}

/// The page of `command` has each option of its help, and so on for the commands below it.
fn every_command_has_a_manual_page(deb: &Deb, command: &[&str]) {
    let mut man = Command::new("man");
    man.env("MANPATH", deb.path("usr/share/man"));
    man.envs([("MANWIDTH", "500"), ("LC_ALL", "C")]);
    let page = succeed(man.arg(command.join("-")));
    assert!(page.contains("\nEXIT STATUS\n"), "{page}");
    let help = succeed(Command::new(SKVM).args(&command[1..]).arg("-h"));
    let words = help.split(|c: char| !c.is_alphanumeric() && c != '-');
    for option in words.filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(page.contains(option), "{option}: {page}");
    }
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split(' ').nth(2))
        .filter(|name| !["", "help"].contains(name));
    for name in names {
        every_command_has_a_manual_page(deb, &[command, &[name]].concat());
    }
}

fn each_shell_completes_commands_and_options(deb: &Deb) {
    assert!(deb.path("usr/share/man/man1/skvm-device-add.1.gz").exists());
    let shells = [
        ("bash", "bash-completion/completions/skvm"),
        ("zsh", "zsh/vendor-completions/_skvm"),
        ("fish", "fish/vendor_completions.d/skvm.fish"),
    ];
    let home = tempfile::tempdir().unwrap();
    for (shell, file) in shells {
        let offers = |line: &str| {
            let mut complete = Command::new(shell);
            complete.arg(format!(
                "{}/tests/package/complete.{shell}",
                env!("CARGO_MANIFEST_DIR")
            ));
            complete.env("HOME", home.path());
            succeed(complete.arg(deb.path("usr/share").join(file)).arg(line))
        };
        assert!(offers("skvm relo").contains("reload"), "{shell}");
        let options = offers("skvm device add --dr");
        assert!(options.contains("--dry-run"), "{shell}: {options}");
        assert!(!offers("skvm wor").contains("worker"), "{shell}");
    }
}

fn the_example_loads_and_is_not_in_force(deb: &Deb) {
    let mut args = Command::new(deb.path("usr/bin/skvm"));
    args.args(["args", "web1", "web1-root", "--config"]);
    let printed = succeed(args.arg(deb.path("usr/share/doc/skvm/examples/skvm.toml")));
    assert!(printed.contains("/run/skvm/web1-root.sock"), "{printed}");
    assert!(!deb.path("etc/skvm/skvm.toml").exists());
    assert!(deb.path("usr/share/doc/skvm/installing.md").exists());
}

fn systemd_accepts_the_units(deb: &Deb) {
    let scratch = tempfile::tempdir().unwrap();
    for (file, unit) in [
        ("skvm.service", "skvm.service"),
        ("skvm-guard.service", "skvm-guard.service"),
        ("skvm@.service", "skvm@one.service"),
    ] {
        // It looks for the program, which is not installed.
        let text = fs::read_to_string(deb.path("usr/lib/systemd/system").join(file)).unwrap();
        let unit = scratch.path().join(unit);
        fs::write(&unit, text.replace("/usr/bin/skvm", SKVM)).unwrap();
        let analyze = |words: &[&str]| {
            let mut analyze = Command::new("systemd-analyze");
            analyze.env("MANPATH", deb.path("usr/share/man"));
            succeed(analyze.args(words).arg(&unit))
        };
        // An unknown key is only a warning.
        let complaints = analyze(&["verify"]);
        assert!(!complaints.contains("skvm"), "{complaints}");
        analyze(&["security", "--offline=true", "--threshold=55"]);
    }
}

fn the_template_differs_only_in_its_names(deb: &Deb) {
    let settings = |file| {
        let text = fs::read_to_string(deb.path("usr/lib/systemd/system").join(file)).unwrap();
        let text = text.replace(" (%i)", "").replace("-%i", "");
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        Vec::from_iter(lines.map(|line| line.replace("%i", "skvm")))
    };
    assert_eq!(settings("skvm.service"), settings("skvm@.service"));
}

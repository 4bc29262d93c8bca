//! The folder of drop-in files beside the config.

use std::fs;
use std::os::unix::fs::symlink;

use crate::host::Setup;
use crate::operator::net;
use crate::root::run;

#[test]
fn drop_ins_are_read_in_order_by_every_command_and_leftovers_are_not() {
    let mut host = Setup::new().net("main", "").start();
    host.drop_in("20-b.toml", net("b", "switch = 'lan'"));
    let windows = format!("\u{feff}{}", net("a", "")).replace('\n', "\r\n");
    host.drop_in("10-a.TOML", windows);
    host.drop_in("30-lan.toml", "version = 1\n[[switch]]\nname = 'lan'");
    for leftover in [
        "20-b.toml~",
        ".20-b.toml.swp",
        "#20-b.toml#",
        ".#20-b.toml",
        "20-b.toml.dpkg-old",
        "20-b.toml.dpkg-dist",
        "20-b.toml.rpmnew",
        "20-b.toml.bak",
        "README",
    ] {
        host.drop_in(leftover, net("b", "nonsense"));
    }
    fs::create_dir(host.file("skvm.toml.d/folder.toml")).unwrap();
    run("mkfifo", &[&host.file("skvm.toml.d/pipe.toml")]);
    assert!(host.says("args a b").contains("b.sock"));
    host.restart().unwrap();
    assert_eq!(host.names(), ["main", "a", "b"]);
}

#[test]
fn a_mistake_in_a_drop_in_names_its_file_and_a_duplicate_names_both() {
    let host = Setup::new().net("a", "").start();
    let refuses = |text: &str, parts: &[&str]| {
        host.drop_in("x.toml", text);
        host.refuses("args a", parts);
    };
    let twice = [
        "skvm.toml.d/x.toml:2: name = 'a'",
        "also used at skvm.toml:",
    ];
    refuses(&net("a", ""), &twice);
    host.drop_in("w.toml", net("b", ""));
    refuses(
        &net("b", ""),
        &["x.toml:2: ", "also used at skvm.toml.d/w.toml:2"],
    );
    refuses(
        "\n[cores]\nmax = 1",
        &["x.toml:2: [cores]", "to the main config file"],
    );
    refuses("[[net]\n", &["x.toml:1: ", "invalid TOML"]);
    refuses("version = 2", &["x.toml:1: ", "upgrade skvm"]);
    refuses(&"#".repeat((4 << 20) - 10), &["x.toml", "4 MiB together"]);

    host.drop_in("x.toml", "");
    symlink("nowhere", host.file("skvm.toml.d/y.toml")).unwrap();
    host.refuses("reload", &["cannot read", "y.toml"]);
}

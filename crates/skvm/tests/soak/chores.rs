//! What an operator does meanwhile. No honest tenant may lose anything to it.

use std::fs;

use skvm_control::status::State;

use crate::honest::{DISKS, NICS};
use crate::host::{Host, create_image};
use crate::operator::net;
use crate::traffic::{stream, write_and_verify};

const CHORES: [fn(&Host); 5] = [welcome, reweigh, snapshot, move_devices, look];

#[derive(Default)]
pub struct Chores(usize);

impl Chores {
    pub fn next(&mut self, host: &Host) {
        CHORES[self.0 % CHORES.len()](host);
        self.0 += 1;
    }

    pub fn done(&self) -> usize {
        self.0
    }
}

fn toggle(host: &Host, [one, other]: [&str; 2]) {
    match fs::read_to_string(host.config()).unwrap().contains(other) {
        true => host.edit(other, one),
        false => host.edit(one, other),
    }
}

/// A VM comes, works and goes.
fn welcome(host: &Host) {
    let (image, nics) = (host.image("visitor"), ["visitor-a", "visitor-b"]);
    create_image(&image);
    let disk = format!("[[disk]]\nname = 'visitor'\npath = {image:?}\n");
    host.drop_in(
        "visitor.toml",
        nics.map(|it| net(it, "vlan = 30")).concat() + &disk,
    );
    assert_eq!(host.changes("reload").len(), 3);
    stream(&mut host.nic(nics[0], 0), &mut host.nic(nics[1], 0), 100);
    write_and_verify(&mut host.disk("visitor", 0), 8);
    host.drop_in("visitor.toml", "");
    assert_eq!(host.changes("reload --force").len(), 3);
}

/// It takes a restart.
pub fn switch_modes(host: &Host) {
    toggle(host, ["min = 0", "min = 1"]);
}

fn reweigh(host: &Host) {
    let name = format!("name = '{}'\n", NICS[0]);
    toggle(host, [&name, &format!("{name}weight = 300\n")]);
    assert_eq!(host.changes("reload").len(), 1);
}

fn snapshot(host: &Host) {
    for disk in DISKS {
        host.says(&format!("device pause {disk}"));
        host.expect_state(disk, State::Paused);
        host.says(&format!("device resume {disk}"));
    }
}

fn move_devices(host: &Host) {
    for (name, to) in [NICS[2], DISKS[0]]
        .into_iter()
        .flat_map(|it| [(it, "thread"), (it, "auto")])
    {
        host.says(&format!("device move {name} --to {to}"));
    }
}

fn look(host: &Host) {
    assert!(host.says("status").contains("Guard: 1 function and 2 VMs"));
}

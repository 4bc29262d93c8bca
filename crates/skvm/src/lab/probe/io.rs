//! One request at a time through skvm's own I/O path, from a front end that waits as a guest does.

use std::{env, fs};

use skvm_host::cpu;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::disk::Request;
use skvm_rig::front::{Disk, Nic, Options, frame};

use super::{Outcome, Served, skip};

const BLOCK_LEN: u32 = 4096;
const MACS: [frame::Mac; 2] = [[0x52, 0x54, 0, 0, 0, 1], [0x52, 0x54, 0, 0, 0, 2]];

/// An I/O core takes the last CPU, and we keep to the first.
fn serve(served: Served, devices: &str) -> Outcome<Daemon> {
    let (cpus, cores) = (cpu::allowed()?, served.io_cores);
    if cpus.len() <= cores.into() {
        skip("an I/O core needs a second CPU");
    }
    let pool = cpu::format_list(&cpus);
    let config = format!("[cores]\npool = \"{pool}\"\nmin = {cores}\nmax = {cores}\n{devices}");
    let daemon = Daemon::start(&env::current_exe()?, &config)?;
    cpu::pin_thread(&cpus[..1])?;
    Ok(daemon)
}

pub fn disk(served: Served) -> Outcome<String> {
    let (image, block) = (
        tempfile::NamedTempFile::new()?,
        frame::pattern(1, BLOCK_LEN as usize),
    );
    fs::write(&image, &block)?;
    // A JSON string is also a TOML string.
    let path = serde_json::to_string(image.path())?;
    let daemon = serve(
        served,
        &format!("[[disk]]\nname = \"disk\"\npath = {path}\ndirect = false\n"),
    )?;
    let mut disk = Disk::connect(&daemon.socket("disk"), &Options::default())?;
    let request = Request::read(0, BLOCK_LEN);
    served.length.measure("a read through skvm", 1, || {
        match disk.perform(&request)? == block {
            true => Ok(()),
            false => Err("a read gave the wrong data".into()),
        }
    })
}

pub fn net(served: Served) -> Outcome<String> {
    let nics =
        [1, 2].map(|it| format!("[[net]]\nname = \"nic{it}\"\nmac = \"52:54:00:00:00:0{it}\"\n"));
    let daemon = serve(served, &nics.concat())?;
    let connect = |name| -> Outcome<_> {
        let nic = Nic::connect(&daemon.socket(name), &Options::default())?;
        daemon.wait_for(name, |it| it.state == skvm_control::status::State::Running)?;
        Ok(nic)
    };
    let (mut from, mut to) = (connect("nic1")?, connect("nic2")?);
    let sent = frame::numbered(MACS[1], MACS[0], 1, 64);
    served.length.measure("a frame through skvm", 1, || {
        from.send(&sent)?;
        match to.receive()?.frame == sent {
            true => Ok(()),
            false => Err("a frame came out wrong".into()),
        }
    })
}

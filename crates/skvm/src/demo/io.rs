//! `skvm demo io`: two guests and then synthetic front ends, on one polling I/O core.

use std::env;
use std::fs::File;
use std::net::Ipv4Addr;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use skvm_control::config::Config;
use skvm_control::status::State;
use skvm_host::cpu::{self, Cpu};
use skvm_rig::daemon::Daemon;
use skvm_rig::front::load::{self, Contents, Limit, Port};
use skvm_rig::front::{Options, Wait, feature};
use skvm_rig::guest::checks::{self, Payload};
use skvm_rig::guest::kernel::Kernel;
use skvm_rig::guest::{self, Accel, Guest, Spec};

use super::daemon::{Result, program, stop};
use super::progress::{remark, step};
use super::report::{Driver, Figure, Report, SCHEMA};

/// The NIC and the disk of each guest, in `io.toml.in`.
const GUESTS: [[&str; 2]; 2] = [["alice", "alice-disk"], ["bob", "bob-disk"]];
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2)];
const PINGS: u32 = 50;
const PING_BYTES: u32 = 56;

/// How long each synthetic load runs.
const LOAD_TIME: Duration = Duration::from_secs(2);
/// The size of the image for random reads: 64 MiB.
const LOAD_BLOCKS: u64 = 16384;
const LOAD_DEPTH: u16 = 32;

/// Runs the whole demo. Its files go to `TMPDIR`, which the janitor removes.
pub fn run() -> Result<Report> {
    guest::check_tools()?;
    let kernel = step("Getting a kernel for the guests", Kernel::find)?;
    remark(&format!(
        "Linux {}, from {}",
        kernel.release,
        kernel.image.display()
    ));
    let accel = step("Finding out whether KVM works", Accel::detect)?;
    remark(match accel {
        Accel::Kvm => "The guests run under KVM",
        Accel::Emulated => "Going without KVM: QEMU is emulating the guests' CPUs",
    });
    // Enough that the start of a command is a small part of its time.
    let payload_mib = match accel {
        Accel::Kvm => 128,
        Accel::Emulated => 32,
    };

    let mut others = cpu::allowed()?;
    let io_core = others.pop().ok_or("this process may run on no CPU")?;
    let what = format!("Starting skvm serve, with a polling I/O core on CPU {io_core}");
    let mut daemon = step(&what, || serve(io_core, payload_mib))?;
    let mut notes = Vec::new();
    if accel == Accel::Emulated {
        notes.push("An emulated guest is limited by its own slow CPU, not by skvm.");
    }
    if others.is_empty() {
        notes.push("With one CPU, the I/O core had to share it with the load; two do far better.");
    } else {
        // The guests and the front ends inherit this.
        cpu::pin_thread(&others)?;
    }

    let mut figures = real_guests(&daemon, accel.into(), payload_mib)?;
    figures.extend(synthetic_front_ends(&daemon)?);
    stop(&mut daemon)?;
    Ok(Report {
        schema: SCHEMA,
        kernel: kernel.release,
        io_core,
        figures,
        notes,
    })
}

fn serve(io_core: Cpu, disk_mib: u32) -> Result<Daemon> {
    // The config finds these one folder up from its own.
    let scratch = env::temp_dir();
    let images = || {
        for [name, _] in GUESTS {
            File::create(scratch.join(format!("{name}.raw")))?
                .set_len(u64::from(disk_mib) << 20)?;
        }
        load::write_numbered_image(&scratch.join("load.raw"), LOAD_BLOCKS)
    };
    images().map_err(|error| {
        format!(
            "cannot write disk images in {}: {error}; set TMPDIR",
            scratch.display()
        )
    })?;
    let skvm = program()?;
    let config = format!(include_str!("io.toml.in"), io_core = io_core);
    Ok(Daemon::start_with(skvm, &config)?)
}

fn boot(daemon: &Daemon, payload_mib: u32) -> Result<[Guest; 2]> {
    // A payload and its copy live in the half of a guest's memory that files may fill.
    let spec = |devices: [&str; 2]| {
        let spec = Spec::new(devices[0]).memory_mib(256 + 4 * payload_mib);
        spec.devices(daemon.config(), &devices)
    };
    let mut guests = [spec(GUESTS[0]).start()?, spec(GUESTS[1]).start()?];
    for (guest, address) in guests.iter_mut().zip(ADDRESSES) {
        checks::set_address(guest, "eth0", address)?;
    }
    Ok(guests)
}

fn real_guests(daemon: &Daemon, driver: Driver, mib: u32) -> Result<Vec<Figure>> {
    let what = "Booting two guests, one on split rings and one on packed";
    let [mut alice, mut bob] = step(what, || boot(daemon, mib))?;
    let round_trip = step("Pinging", || {
        checks::ping(&mut alice, ADDRESSES[1], PINGS, PING_BYTES)
    })?;
    let payloads = step(
        &format!("Making {mib} MiB of random data in each guest"),
        || Result::Ok([Payload::new(&mut alice, mib)?, Payload::new(&mut bob, mib)?]),
    )?;
    let streaming = step("Streaming it over TCP each way, and verifying it", || {
        let there = checks::stream(&payloads[0], &mut alice, &mut bob, ADDRESSES[1])?;
        let back = checks::stream(&payloads[1], &mut bob, &mut alice, ADDRESSES[0])?;
        Result::Ok(there + back)
    })?;
    let (mut writing, mut reading) = (Duration::ZERO, Duration::ZERO);
    step(
        "Writing it to each disk, reading it back, and verifying it",
        || {
            for (guest, payload) in [&mut alice, &mut bob].into_iter().zip(&payloads) {
                writing += checks::write_disk(guest, "/dev/vda")?;
                reading += checks::read_disk(payload, guest, "/dev/vda")?;
            }
            Result::Ok(())
        },
    )?;

    let rate = |time: Duration| f64::from(2 * (mib << 20)) / time.as_secs_f64();
    let figure = |name, what, value, unit| Figure {
        name,
        what,
        value,
        unit,
        driver,
    };
    Ok(vec![
        figure("ping", "Ping, round trip", round_trip.as_secs_f64(), "s"),
        figure("tcp", "TCP, guest to guest", 8.0 * rate(streaming), "bit/s"),
        figure("disk_write", "Disk write, flushed", rate(writing), "B/s"),
        figure("disk_read", "Disk read", rate(reading), "B/s"),
    ])
}

fn synthetic_front_ends(daemon: &Daemon) -> Result<Vec<Figure>> {
    let config = Config::load(&daemon.config())?;
    let [.., a, b] = &config.nets[..] else {
        unreachable!("the config ends with the two NICs of the load");
    };
    let sockets = [a, b].map(|net| (daemon.socket(&net.name), net.mac.0));
    let ports = sockets
        .each_ref()
        .map(|(socket, mac)| Port { socket, mac: *mac });
    let polling = |features| Options {
        wait: Wait::Poll,
        ..Options::with(features)
    };
    let limit = Limit {
        duration: LOAD_TIME,
        stop: &AtomicBool::new(false),
    };
    let measure = |name, what, unit, work: &dyn Fn() -> _| {
        let outcome: load::Outcome = step(&format!("Driving the I/O core flat out: {what}"), work)?;
        let (value, driver) = (outcome.rate(), Driver::Native);
        Result::Ok(Figure {
            name,
            what,
            value,
            unit,
            driver,
        })
    };
    let frames = |size| {
        // The daemon turns away a second front end until it has seen the first one go.
        for net in [a, b] {
            daemon.wait_for(&net.name, |nic| nic.state == State::Waiting)?;
        }
        Result::Ok(load::frames(
            &[ports],
            &polling(feature::PACKED),
            size,
            limit,
        )?)
    };
    let reads = || {
        let (socket, options) = (daemon.socket("load-disk"), polling(0));
        Ok(load::random_reads(
            &socket,
            &options,
            LOAD_DEPTH,
            Contents::Numbered,
            limit,
        )?)
    };
    Ok(vec![
        measure("frames_64", "64 B frames, switched", "frames/s", &|| {
            frames(64)
        })?,
        measure(
            "frames_1518",
            "1518 B frames, switched",
            "frames/s",
            &|| frames(1518),
        )?,
        measure(
            "random_reads",
            "4 KiB random reads, cached",
            "reads/s",
            &reads,
        )?,
    ])
}

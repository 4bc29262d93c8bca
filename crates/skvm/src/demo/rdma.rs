//! `skvm demo rdma`: the distribution's perftest between two guests, on one polling I/O core.

use std::net::Ipv4Addr;

use skvm_host::cpu::{self, Cpu};
use skvm_rig::daemon::Daemon;
use skvm_rig::guest::kernel::Kernel;
use skvm_rig::guest::rdma::{self, perftest::Perftest};
use skvm_rig::guest::{self, Accel, Guest, Spec};

use super::daemon::{Result, program, stop};
use super::progress::{remark, step};
use super::rdma_report::{Bandwidth, Latency, Report, SCHEMA};

/// The NIC and the vRDMA device of each guest, in `rdma.toml.in`.
const GUESTS: [[&str; 2]; 2] = [["alice", "alice-rdma"], ["bob", "bob-rdma"]];
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2)];
const WRITES: u32 = 20_000;

/// Runs the whole demo.
pub fn run() -> Result<Report> {
    guest::check_tools()?;
    rdma::check_tools()?;
    let kernel = step("Getting a kernel for the guests", Kernel::find)?;
    let what = format!("Building the guests' driver for Linux {}", kernel.release);
    remark(&step(&what, || rdma::build_driver(&kernel))?.to_string_lossy());
    let accel = step("Finding out whether KVM works", Accel::detect)?;

    let mut others = cpu::allowed()?;
    let io_core = others.pop().ok_or("this process may run on no CPU")?;
    let what = format!("Starting skvm serve, with a polling I/O core on CPU {io_core}");
    let mut daemon = step(&what, || serve(io_core))?;
    if !others.is_empty() {
        // The guests inherit this.
        cpu::pin_thread(&others)?;
    }
    let scheduler_bound = others.len() < GUESTS.len();
    let round_trips = if scheduler_bound { 20 } else { 1000 };

    let [mut alice, mut bob] = step("Booting two guests", || boot(&daemon))?;
    let mut perftest = Perftest {
        server: &mut alice,
        address: ADDRESSES[0],
        client: &mut bob,
        device: rdma::DEVICE,
    };
    let (mut bandwidth, mut latency) = (Vec::new(), Vec::new());
    for bytes in (5..=16).map(|power| 1 << power) {
        step(
            &format!("Running ib_write_bw and ib_write_lat with {bytes} B"),
            || {
                let found = perftest.bandwidth("ib_write_bw", bytes, WRITES)?;
                bandwidth.push(Bandwidth {
                    bytes,
                    bytes_per_second: found.bytes_per_second,
                    messages_per_second: found.messages_per_second,
                });
                let found = perftest.latency("ib_write_lat", bytes, round_trips)?;
                latency.push(Latency {
                    bytes,
                    least_seconds: found.least,
                    typical_seconds: found.typical,
                    most_seconds: found.most,
                });
                Result::Ok(())
            },
        )?;
    }

    let written: u64 = bandwidth
        .iter()
        .map(|row| u64::from(row.bytes * WRITES))
        .sum();
    let received = daemon.device(GUESTS[0][1])?.counters["rx_bytes"];
    if received < written {
        return Err(format!("perftest wrote {written} bytes, but only {received} arrived").into());
    }
    drop([alice, bob]);
    stop(&mut daemon)?;
    Ok(Report {
        schema: SCHEMA,
        kernel: kernel.release,
        io_core,
        driver: accel.into(),
        scheduler_bound,
        bandwidth,
        latency,
    })
}

fn serve(io_core: Cpu) -> Result<Daemon> {
    let skvm = program()?;
    let config = format!(include_str!("rdma.toml.in"), io_core = io_core);
    Ok(Daemon::start_with(skvm, &config)?)
}

fn boot(daemon: &Daemon) -> Result<[Guest; 2]> {
    let start = |devices: [&str; 2]| {
        let spec = Spec::new(devices[0]).devices(daemon.config(), &devices);
        rdma::with_driver(rdma::with_programs(spec)?)?.start()
    };
    let mut guests = [start(GUESTS[0])?, start(GUESTS[1])?];
    for (guest, address) in guests.iter_mut().zip(ADDRESSES) {
        rdma::bring_up(guest, address)?;
    }
    Ok(guests)
}

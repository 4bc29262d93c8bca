//! `ib_write_bw` between two real guests: over vRDMA, and over soft-RoCE on their NICs.

use std::fmt::Write;
use std::io;
use std::net::Ipv4Addr;

use skvm_host::cpu::{self, Cpu};
use skvm_rig::daemon::Daemon;
use skvm_rig::guest::rdma::{self, perftest::Perftest};
use skvm_rig::guest::{self, Accel, Guest, Spec};

use crate::bench::Bench;
use crate::figures::Figures;
use crate::pairs::Comparison;

const BYTES: u32 = 65536;
const SOFT_ROCE: &str = "rxe0";
/// Each device, and as many writes as keep it busy for a second or two when emulated.
const SIDES: [(&str, u32); 2] = [(rdma::DEVICE, 50_000), (SOFT_ROCE, 300)];
/// A round takes seconds.
const MOST_ROUNDS: u16 = 5;

fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, number)
}

/// The row's description, which says what the guests ran on.
pub fn work() -> String {
    let guests = match Accel::detect() {
        Ok(Accel::Kvm) => "KVM",
        _ => "emulated",
    };
    format!("`ib_write_bw` at 64 KiB, {guests} guests, up to {MOST_ROUNDS} pairs of runs")
}

/// Writes a second. The guests share the front end's CPU, and the I/O core serves both sides.
pub fn measure(bench: &Bench) -> io::Result<Figures> {
    let mut config = String::new();
    for number in [1, 2] {
        let _ = write!(
            config,
            "[[net]]\nname = 'nic{number}'\nmac = '52540400000{number}'\n\
             [[rdma]]\nname = 'rdma{number}'\n"
        );
    }
    let daemon = bench.serve(&bench.skvm, 1, &config)?;
    let front = Cpu(bench.options.front_cpu);
    let start = || {
        cpu::pin_thread(&[front]).map_err(io::Error::other)?;
        boot(&daemon).map_err(io::Error::other)
    };
    // QEMU inherits the CPU of a thread, and this one's stays as it is.
    let booted = std::thread::scope(|scope| scope.spawn(start).join());
    let [mut server, mut client] = booted.expect("booting does not panic")?;

    let mut pairs = Vec::new();
    for _ in 0..bench.options.rounds.min(MOST_ROUNDS) {
        bench.check_interrupt()?;
        let [ours, peer] = SIDES.map(|(device, count)| {
            let mut perftest = Perftest {
                server: &mut server,
                address: address(1),
                client: &mut client,
                device,
            };
            let found = perftest.bandwidth("ib_write_bw", BYTES, count);
            found
                .map(|it| it.bytes_per_second / f64::from(BYTES))
                .map_err(io::Error::other)
        });
        pairs.push([ours?, peer?]);
    }
    Ok(Figures::Race {
        rate: Comparison::of(pairs),
        cycles: None,
    })
}

fn boot(daemon: &Daemon) -> Result<[Guest; 2], guest::Error> {
    let start = |number: u8| {
        let (nic, device) = (format!("nic{number}"), format!("rdma{number}"));
        let spec = Spec::new(&nic).devices(daemon.config(), &[&nic, &device]);
        rdma::with_driver(rdma::with_programs(rdma::with_soft_roce(spec)?)?)?.start()
    };
    let mut guests = [start(1)?, start(2)?];
    for (guest, number) in guests.iter_mut().zip(1..) {
        rdma::bring_up(guest, address(number))?;
        guest.check(&format!("rdma link add {SOFT_ROCE} type rxe netdev eth0"))?;
        rdma::await_device(guest, SOFT_ROCE)?;
    }
    Ok(guests)
}

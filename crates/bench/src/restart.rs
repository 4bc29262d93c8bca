//! How long I/O stands still when the daemon is killed, or upgraded.

use std::io;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use skvm_host::process;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::disk::Request;
use skvm_rig::front::frame::{Mac, numbered};
use skvm_rig::front::{self, Disk, Nic, Options};
use skvm_rig::guest::Spec;

use crate::bench::Bench;
use crate::blk::Reads;
use crate::crowd;
use crate::figures::{Figures, Target};

const MACS: [Mac; 2] = [[0x52, 0x54, 3, 0, 0, 1], [0x52, 0x54, 3, 0, 0, 2]];
const NICS: &str =
    "[[net]]\nname = 'a'\nmac = '525403000001'\n[[net]]\nname = 'b'\nmac = '525403000002'\n";
/// Each takes QEMU a second.
const KILLS: usize = 8;
const REST: Duration = Duration::from_millis(100);

/// One row. Each gives the worst of its rounds.
#[derive(Clone, Copy, PartialEq)]
pub enum Restart {
    Crash,
    Upgrade,
    CrowdedUpgrade,
}

impl Restart {
    pub fn all() -> [Self; 3] {
        [Self::Crash, Self::Upgrade, Self::CrowdedUpgrade]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Crash => "restart-crash",
            Self::Upgrade => "restart-upgrade",
            Self::CrowdedUpgrade => "restart-crowd",
        }
    }

    pub fn work(self) -> &'static str {
        match self {
            Self::Crash => "From SIGKILL until a real guest reads and sends again",
            Self::Upgrade => "Longest pause of a disk and two NICs in an upgrade",
            Self::CrowdedUpgrade => "The same, beside 500 connected devices",
        }
    }

    pub fn target(self) -> Target {
        Target::Under(if self == Self::Crash { 1500.0 } else { 50.0 }, "ms")
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        process::raise_limits();
        let (front, back) = (bench.options.front_cpu, bench.options.back_cpu);
        let reads = Reads {
            direct: true,
            depth: 1,
        };
        let mut config = format!("[cores]\npool = '{back}'\nmin = 1\nmax = 1\n{NICS}");
        config += &reads.config("disk", bench.image()?)?;
        if self == Self::CrowdedUpgrade {
            config += &crowd::idle_config(bench)?;
        }
        let mut skvm = Command::new("taskset");
        skvm.args(["-c", &format!("{front},{back}")])
            .arg(&bench.skvm);
        let mut daemon = Daemon::start_with(skvm, &config)?;
        let pause = match self {
            Self::Crash => crashes(bench, &mut daemon)?,
            Self::Upgrade => upgrades(bench, &daemon)?,
            Self::CrowdedUpgrade => {
                let _idle = crowd::connect(&daemon)?;
                upgrades(bench, &daemon)?
            }
        };
        let skvm = pause.as_secs_f64() * 1e3;
        Ok(Figures::Cost { skvm, peer: None })
    }
}

fn crashes(bench: &Bench, daemon: &mut Daemon) -> io::Result<Duration> {
    let spec = Spec::new("guest").devices(daemon.config(), &["a", "disk"]);
    let mut guest = spec.start().map_err(io::Error::other)?;
    // Each ping is sent afresh, so none waits for a timer after the link has come back.
    let work = "ip address add 10.0.0.1/24 dev eth0; ip link set eth0 up
        while :; do dd if=/dev/vda of=/dev/null bs=4k iflag=direct count=999 status=none; done &
        while :; do ping -q -i 0.01 -w 5 10.0.0.255 >/dev/null || true; done &";
    guest.check(work).map_err(io::Error::other)?;
    let mut worst = Duration::ZERO;
    for _ in 0..KILLS {
        bench.check_interrupt()?;
        thread::sleep(3 * REST);
        let killed = Instant::now();
        daemon.kill()?;
        daemon.start_again()?;
        for (device, counter) in [("disk", "reads"), ("a", "tx_packets")] {
            daemon.wait_for(device, |now| now.counters[counter] > 1)?;
        }
        worst = worst.max(killed.elapsed());
    }
    Ok(worst)
}

fn upgrades(bench: &Bench, daemon: &Daemon) -> io::Result<Duration> {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let guest = scope.spawn(|| longest_round(daemon, &stop).map_err(io::Error::other));
        let outcome = (0..bench.options.rounds).try_for_each(|_| {
            thread::sleep(REST);
            match daemon.upgrade(&bench.skvm)?.len() {
                0 => Ok(()),
                count => Err(io::Error::other(format!("{count} devices were stranded"))),
            }
        });
        stop.store(true, Relaxed);
        outcome.and(guest.join().expect("the guest does not panic"))
    })
}

/// Reads a block and sends a frame, again and again. A lost frame is a failure.
fn longest_round(daemon: &Daemon, stop: &AtomicBool) -> front::Result<Duration> {
    let options = Options::default();
    let mut disk = Disk::connect(&daemon.socket("disk"), &options)?;
    let mut a = Nic::connect(&daemon.socket("a"), &options)?;
    let mut b = Nic::connect(&daemon.socket("b"), &options)?;
    let (frame, mut longest) = (numbered(MACS[1], MACS[0], 0, 60), Duration::ZERO);
    while !stop.load(Relaxed) {
        let start = Instant::now();
        disk.submit(0, &Request::read(0, 4096))?;
        a.send(&frame)?;
        disk.complete()?;
        b.receive()?;
        longest = longest.max(start.elapsed());
    }
    Ok(longest)
}

//! What hundreds of devices that are connected, but idle, cost the daemon and its busy guests.

use std::fmt::Write;
use std::io;
use std::time::{Duration, Instant};

use skvm_control::client;
use skvm_control::config::{Addition, DeviceKind, RingLayout};
use skvm_control::message::Edit;
use skvm_control::reload::Mode;
use skvm_control::status::State;
use skvm_host::process;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::{Disk, Nic, Options};

use crate::bench::Bench;
use crate::blk::Reads;
use crate::figures::{Figures, Target};
use crate::net::{SHORTEST, Skvm, Traffic};
use crate::pairs::{self, Race};

/// The idle NICs, and also the idle disks.
const EACH: usize = 250;
const BUSY: Traffic = Traffic {
    frame_size: SHORTEST,
    ports: 2,
    ring: RingLayout::Split,
};
/// How many devices are added, for the mean.
const ADDITIONS: u32 = 20;

/// One row.
#[derive(Clone, Copy, PartialEq)]
pub enum Crowd {
    Start,
    Add,
    Frames,
}

impl Crowd {
    pub fn all() -> [Self; 3] {
        [Self::Start, Self::Add, Self::Frames]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "crowd-start",
            Self::Add => "crowd-add",
            Self::Frames => "crowd-frames",
        }
    }

    pub fn work(self) -> String {
        let idle = 2 * EACH;
        match self {
            Self::Start => format!("From the start until {idle} devices run, connected in turn"),
            Self::Add => format!("Adding a NIC beside {idle} connected devices"),
            Self::Frames => format!("{SHORTEST} B frames, 2 ports beside {idle} idle devices"),
        }
    }

    pub fn peer(self) -> Option<&'static str> {
        (self == Self::Frames).then_some("2 ports alone")
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Start => "s",
            Self::Add => "ms",
            Self::Frames => "frames/s",
        }
    }

    pub fn target(self) -> Target {
        match self {
            // The time in which I/O is to run again after a crash.
            Self::Start => Target::Under(1.5, self.unit()),
            Self::Add => Target::Under(50.0, self.unit()),
            Self::Frames => Target::Ratio(0.9),
        }
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        process::raise_limits();
        let config = BUSY.config() + &idle_config(bench)?;
        let start = Instant::now();
        let daemon = bench.serve(&bench.skvm, 1, &config)?;
        let _idle = connect(&daemon)?;
        let skvm = match self {
            Self::Start => start.elapsed().as_secs_f64(),
            Self::Add => time_to_add(&daemon)?.as_secs_f64() * 1e3,
            Self::Frames => {
                let crowded = &mut Skvm::attach(bench, daemon, BUSY)?;
                let alone = &mut Skvm::start(bench, &bench.skvm, BUSY)?;
                let (rounds, window) = (bench.options.rounds, bench.window());
                let Race { rate, cycles } =
                    pairs::race([crowded, alone], rounds, window, || bench.check_interrupt())?;
                return Ok(Figures::Race { rate, cycles });
            }
        };
        Ok(Figures::Cost { skvm, peer: None })
    }
}

/// The idle devices. All NICs are on the default switch.
pub fn idle_config(bench: &Bench) -> io::Result<String> {
    let reads = Reads {
        direct: true,
        depth: 1,
    };
    let mut config = String::new();
    for at in 0..EACH {
        let _ = writeln!(config, "[[net]]\nname = 'idle{at}'\nmac = '525401{at:06x}'");
        config += &reads.config(&format!("disk{at}"), bench.image()?)?;
    }
    Ok(config)
}

/// Returns when all the idle devices run.
pub fn connect(daemon: &Daemon) -> io::Result<Vec<(Nic, Disk)>> {
    let options = Options {
        queue_size: 16,
        ..Options::default()
    };
    let pair = |at| {
        let nic = Nic::connect(&daemon.socket(&format!("idle{at}")), &options)?;
        Ok((
            nic,
            Disk::connect(&daemon.socket(&format!("disk{at}")), &options)?,
        ))
    };
    let idle: Result<_, skvm_rig::front::Error> = (0..EACH).map(pair).collect();
    let idle = idle.map_err(io::Error::other)?;
    let devices = daemon.status()?.devices;
    match devices
        .iter()
        .filter(|it| it.state == State::Running)
        .count()
    {
        running if running == 2 * EACH => Ok(idle),
        running => Err(io::Error::other(format!("only {running} devices run"))),
    }
}

fn time_to_add(daemon: &Daemon) -> io::Result<Duration> {
    let start = Instant::now();
    for at in 0..ADDITIONS {
        let edit = Edit::Add(Addition {
            kind: DeviceKind::Net,
            name: format!("new{at}"),
            keys: vec![("mac".into(), format!("525402{at:06x}"))],
        });
        client::change(&daemon.control_socket(), edit, Mode::default())
            .map_err(io::Error::other)?;
    }
    Ok(start.elapsed() / ADDITIONS)
}

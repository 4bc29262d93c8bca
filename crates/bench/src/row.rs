//! The rows of the table: what each measures, against whom, and its target.

use std::io;

use skvm_control::config::RingLayout;

use crate::audit::Audit;
use crate::bench::Bench;
use crate::blk::{self, Reads};
use crate::blk_peers::{FIO, Fio, STORAGE_DAEMON, StorageDaemon};
use crate::cache_leak::CacheLeak;
use crate::cache_monitor::CacheMonitor;
use crate::cache_simulated::CacheSimulated;
use crate::cache_traces::CacheTraces;
use crate::compare::Compare;
use crate::crowd::Crowd;
use crate::demo;
use crate::figures::{Figures, Target};
use crate::footprint::{self, DEVICES, SILENT_GUESTS};
use crate::guard::Guard;
use crate::lab_pages::LabPages;
use crate::live::Live;
use crate::modelled::Modelled;
use crate::net::{self, SHORTEST, Traffic};
use crate::open_vswitch::OpenVswitch;
use crate::pairs::Side;
use crate::rdma::{self, Rdma};
use crate::rdma_guests;
use crate::receive::{self, Receiver, Route};
use crate::restart::Restart;
use crate::round_trip::RoundTrip;
use crate::taps::Taps;

#[derive(Clone, Copy)]
pub enum Row {
    Net(Traffic),
    Switch(Traffic),
    RoundTrip(RoundTrip),
    Taps(Taps),
    Receive(Route),
    Disk(Reads),
    Rdma(Rdma),
    Idle,
    Demo,
    RdmaGuests,
    Memory { io_cores: usize },
    CacheTraces(CacheTraces),
    Compare(Compare),
    Crowd(Crowd),
    Restart(Restart),
    Audit(Audit),
    CacheMonitor(CacheMonitor),
    CacheLeak(CacheLeak),
    Guard(Guard),
    LabPages(LabPages),
    Live(Live),
    Modelled(Modelled),
    CacheSimulated(CacheSimulated),
}

/// All that is known of a row before it is measured.
pub struct Heading {
    pub name: String,
    pub work: String,
    pub unit: &'static str,
    pub peer: Option<&'static str>,
    pub target: Option<Target>,
    pub uses_dpdk: bool,
}

impl Heading {
    fn new(name: impl Into<String>, work: impl Into<String>, unit: &'static str) -> Self {
        Self {
            name: name.into(),
            work: work.into(),
            unit,
            peer: None,
            target: None,
            uses_dpdk: false,
        }
    }

    fn beside(self, peer: impl Into<Option<&'static str>>) -> Self {
        Self {
            peer: peer.into(),
            ..self
        }
    }

    fn aiming(self, target: impl Into<Option<Target>>) -> Self {
        Self {
            target: target.into(),
            ..self
        }
    }

    fn under(self, bound: f64) -> Self {
        let target = Target::Under(bound, self.unit);
        self.aiming(target)
    }

    fn with_dpdk(self) -> Self {
        Self {
            uses_dpdk: true,
            ..self
        }
    }
}

impl Row {
    fn all() -> Vec<Self> {
        let mut rows = Vec::new();
        for frame_size in [SHORTEST, 1518] {
            for ports in [2, 12] {
                let rings = [RingLayout::Split, RingLayout::Packed];
                rows.extend(rings.map(|ring| {
                    Self::Net(Traffic {
                        frame_size,
                        ports,
                        ring,
                    })
                }));
            }
        }
        let switches = rows.iter().filter_map(|row| match *row {
            Self::Net(traffic) => Some(Self::Switch(traffic)),
            _ => None,
        });
        rows.extend(Vec::from_iter(switches));
        rows.extend(RoundTrip::all().map(Self::RoundTrip));
        rows.extend([SHORTEST, 1518].map(|size| Self::Taps(Taps(size))));
        rows.extend(Route::RIVALS.map(Self::Receive));
        let disks = [(false, 1), (false, 32), (true, 32)];
        rows.extend(disks.map(|(direct, depth)| Self::Disk(Reads { direct, depth })));
        rows.extend([Rdma::Write, Rdma::Latency].map(Self::Rdma));
        rows.push(Self::Idle);
        rows.extend([1, 0].map(|io_cores| Self::Memory { io_cores }));
        rows.extend(Crowd::all().map(Self::Crowd));
        rows.extend(Restart::all().map(Self::Restart));
        rows.extend([Audit::Here, Audit::Large].map(Self::Audit));
        rows.extend([Compare::Time, Compare::Memory].map(Self::Compare));
        rows.extend(CacheMonitor::all().map(Self::CacheMonitor));
        rows.extend(Guard::all().map(Self::Guard));
        rows.extend([CacheTraces::Benign, CacheTraces::Attacks].map(Self::CacheTraces));
        rows.extend(CacheLeak::all().map(Self::CacheLeak));
        rows.extend([LabPages::Many, LabPages::One].map(Self::LabPages));
        rows.push(Self::Demo);
        rows.push(Self::RdmaGuests);
        rows.extend(Live::all().map(Self::Live));
        rows.extend(Modelled::all().map(Self::Modelled));
        rows.extend(CacheSimulated::all().map(Self::CacheSimulated));
        rows
    }

    /// The rows whose names start with one of `prefixes`; all rows if there is none.
    pub fn select(prefixes: &[String]) -> Result<Vec<Self>, String> {
        let mut rows = Self::all();
        let has = |row: &Self, prefix: &String| row.name().starts_with(prefix);
        if let Some(prefix) = prefixes
            .iter()
            .find(|prefix| !rows.iter().any(|row| has(row, prefix)))
        {
            return Err(format!("no row's name starts with {prefix:?}; see --list"));
        }
        rows.retain(|row| prefixes.is_empty() || prefixes.iter().any(|prefix| has(row, prefix)));
        if prefixes.is_empty() && !rustix::process::geteuid().is_root() {
            eprintln!("the switch, taps and receive rows are left out, since they need root");
            rows.retain(|row| !matches!(row, Self::Switch(_) | Self::Taps(_) | Self::Receive(_)));
        }
        Ok(rows)
    }

    pub fn name(self) -> String {
        self.heading().name
    }

    pub fn heading(self) -> Heading {
        const FRAMES: &str = "frames/s";
        let frames = |prefix, it: Traffic| {
            let (size, ports, ring) = (it.frame_size, it.ports, it.ring);
            Heading::new(
                format!("{prefix}-{size}-{ports}-{ring}"),
                format!("{size} B frames, {ports} ports, {ring}"),
                FRAMES,
            )
            .with_dpdk()
        };
        match self {
            Self::Net(it) => frames("net", it)
                .beside("DPDK")
                .aiming(Target::RatioOrCycles(1.5)),
            Self::Switch(it) => frames("switch", it)
                .beside("Open vSwitch")
                .aiming(Target::RatioOrCycles(2.0)),
            Self::RoundTrip(it) => Heading::new(it.name(), it.work(), "µs")
                .beside("DPDK")
                .with_dpdk(),
            Self::Taps(it) => Heading::new(it.name(), it.work(), FRAMES).beside("vhost-net"),
            // It has no target: a veth's sender does the card's work too, and sets the pace.
            Self::Receive(it) => {
                let work = format!("1518 B frames from the host, {}", it.words());
                Heading::new(format!("receive-{}", it.name()), work, FRAMES)
                    .beside(Route::Tap.words())
            }
            Self::Disk(Reads { direct, depth }) => {
                let (caching, peer, least) = match direct {
                    true => ("direct", FIO, 0.9),
                    false => ("cached", STORAGE_DAEMON, 1.5),
                };
                let work = format!("4 KiB random reads, {caching}, depth {depth}");
                Heading::new(format!("disk-{caching}-{depth}"), work, "reads/s")
                    .beside(peer)
                    .aiming(Target::Ratio(least))
            }
            Self::Idle => Heading::new(
                "idle",
                format!("{SILENT_GUESTS} guests attached and silent"),
                "% of a core",
            )
            .beside("DPDK")
            .under(1.0)
            .with_dpdk(),
            Self::Memory { io_cores } => {
                let (name, how) = match io_cores {
                    0 => ("memory-threads", "a thread each"),
                    _ => ("memory-core", "one I/O core"),
                };
                Heading::new(name, format!("Own memory, {DEVICES} devices, {how}"), "MiB")
                    .under(64.0)
                    .with_dpdk()
            }
            Self::Demo => Heading::new("demo", "`skvm demo`, from start to end", "s").under(120.0),
            Self::RdmaGuests => Heading::new("rdma-guests", rdma_guests::work(), "writes/s")
                .beside("soft-RoCE")
                .aiming(Target::Ratio(20.0)),
            Self::Rdma(it) => Heading::new(it.name(), it.work(), it.unit())
                .beside(it.peer())
                .aiming(it.target()),
            Self::Crowd(it) => Heading {
                uses_dpdk: !matches!(it, Crowd::Start | Crowd::Add),
                ..Heading::new(it.name(), it.work(), it.unit())
                    .beside(it.peer())
                    .aiming(it.target())
            },
            Self::Restart(it) => Heading::new(it.name(), it.work(), "ms").aiming(it.target()),
            Self::Audit(it) => Heading::new(it.name(), it.work(), "ms").aiming(it.target()),
            Self::Compare(it) => Heading::new(it.name(), it.work(), it.unit()).aiming(it.target()),
            Self::LabPages(it) => {
                Heading::new(it.name(), it.work(), LabPages::UNIT).aiming(LabPages::TARGET)
            }
            Self::Live(it) => Heading::new(it.name(), it.work(), it.unit())
                .beside(it.peer())
                .aiming(it.target()),
            Self::Modelled(it) => Heading::new(it.name(), it.work(), it.unit()).aiming(it.target()),
            Self::Guard(it) => Heading::new(it.name(), it.work(), it.unit())
                .beside(it.peer())
                .aiming(it.target()),
            Self::CacheTraces(it) => {
                Heading::new(it.name(), it.work(), it.unit()).aiming(it.target())
            }
            Self::CacheMonitor(it) => {
                Heading::new(it.name(), it.work(), CacheMonitor::UNIT).aiming(it.target())
            }
            Self::CacheLeak(it) => {
                Heading::new(it.name(), it.work(), it.unit()).aiming(it.target())
            }
            Self::CacheSimulated(it) => Heading::new(it.name(), it.work(), it.unit())
                .beside(it.peer())
                .aiming(it.target()),
        }
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let race = |ours: &mut dyn Side, peer: &mut dyn Side| bench.race(ours, peer);
        let other_build = bench.options.peer_skvm.as_deref();
        match self {
            Self::Net(traffic) => {
                let ours = &mut net::Skvm::start(bench, &bench.skvm, traffic)?;
                match other_build {
                    Some(skvm) => race(ours, &mut net::Skvm::start(bench, skvm, traffic)?),
                    None => race(ours, &mut net::Dpdk::start(bench, traffic)?),
                }
            }
            Self::Switch(traffic) => receive::isolated(|| {
                let ours = &mut net::Skvm::start(bench, &bench.skvm, traffic)?;
                race(ours, &mut OpenVswitch::start(bench, traffic)?)
            }),
            Self::RoundTrip(it) => it.measure(bench),
            Self::Taps(it) => it.measure(bench),
            Self::Receive(route) => receive::isolated(|| {
                let ours = &mut Receiver::start(bench, &bench.skvm, route, "ours")?;
                let (skvm, route) =
                    other_build.map_or((&*bench.skvm, Route::Tap), |it| (it, route));
                race(ours, &mut Receiver::start(bench, skvm, route, "peer")?)
            }),
            Self::Disk(reads) => {
                if !reads.direct {
                    bench.image()?.cache()?;
                }
                let ours = &mut blk::skvm(bench, &bench.skvm, reads)?;
                match other_build {
                    Some(skvm) => race(ours, &mut blk::skvm(bench, skvm, reads)?),
                    None if reads.direct => race(ours, &mut Fio { bench, reads }),
                    None => race(ours, &mut StorageDaemon::start(bench, reads)?),
                }
            }
            Self::Rdma(it) => {
                let ours = &mut rdma::Skvm::start(bench, &bench.skvm, it)?;
                let limit = &mut ours.limit(bench);
                match other_build {
                    Some(skvm) => race(ours, &mut rdma::Skvm::start(bench, skvm, it)?),
                    None => race(ours, limit),
                }
            }
            Self::CacheTraces(it) => it.measure(bench),
            Self::Crowd(it) => it.measure(bench),
            Self::Restart(it) => it.measure(bench),
            Self::Audit(it) => it.measure(bench),
            Self::Compare(it) => it.measure(bench),
            Self::CacheLeak(it) => it.measure(bench),
            Self::LabPages(it) => it.measure(bench),
            Self::Live(it) => it.measure(bench),
            Self::CacheMonitor(it) => it.measure(bench),
            Self::Guard(it) => it.measure(bench),
            Self::Modelled(it) => it.measure(bench),
            Self::CacheSimulated(it) => it.measure(bench),
            Self::Demo => demo::seconds(bench).map(|skvm| Figures::Cost { skvm, peer: None }),
            Self::RdmaGuests => rdma_guests::measure(bench),
            Self::Idle => footprint::idle(bench).map(|[skvm, peer]| Figures::Cost {
                skvm,
                peer: Some(peer),
            }),
            Self::Memory { io_cores } => {
                footprint::memory(bench, io_cores).map(|skvm| Figures::Cost { skvm, peer: None })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_chosen_by_prefix_and_a_typo_is_refused() {
        let rows = Row::select(&["idle".into(), "net-64-2".into()]).unwrap();
        let names: Vec<_> = rows.iter().map(|row| row.name()).collect();
        assert_eq!(names, ["net-64-2-split", "net-64-2-packed", "idle"]);
        assert!(Row::select(&["idle".into(), "nte".into()]).is_err());
    }
}

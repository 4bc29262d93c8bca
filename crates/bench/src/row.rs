//! The rows of the table: what each measures, against whom, and its target.

use std::{fmt, io};

use serde::Serialize;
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
use crate::footprint::{self, DEVICES, SILENT_GUESTS};
use crate::guard::Guard;
use crate::lab_pages::LabPages;
use crate::live::Live;
use crate::modelled::Modelled;
use crate::net::{self, SHORTEST, Traffic};
use crate::open_vswitch::OpenVswitch;
use crate::pairs::{Comparison, Side};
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

/// What a row found.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Figures {
    /// Frames or requests a second, and cycles for each.
    Race {
        rate: Comparison,
        cycles: Option<Comparison>,
    },
    /// One figure for each side, in the row's unit.
    Cost { skvm: f64, peer: Option<f64> },
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The least ratio of rates.
    Ratio(f64),
    /// The same in frames a second or, since the front end may cap those, in frames a cycle.
    RatioOrCycles(f64),
    /// A bound on the ratio of costs.
    RatioUnder(f64),
    /// A bound on our cost, and its unit.
    Under(f64, &'static str),
    /// The figure to beat, and its unit.
    Over(f64, &'static str),
    /// The least figure and the most, and their unit.
    Between([f64; 2], &'static str),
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
        match self {
            Self::Net(it) => format!("net-{}-{}-{}", it.frame_size, it.ports, it.ring),
            Self::Switch(it) => Self::Net(it).name().replace("net", "switch"),
            Self::RoundTrip(it) => it.name(),
            Self::Taps(it) => it.name(),
            Self::Receive(it) => format!("receive-{}", it.name()),
            Self::Disk(it) => format!("disk-{}-{}", caching(it), it.depth),
            Self::Rdma(it) => it.name().to_owned(),
            Self::CacheTraces(it) => it.name().to_owned(),
            Self::Crowd(it) => it.name().to_owned(),
            Self::Restart(it) => it.name().to_owned(),
            Self::Audit(it) => it.name().to_owned(),
            Self::Compare(it) => it.name().to_owned(),
            Self::CacheLeak(it) => it.name(),
            Self::LabPages(it) => it.name().to_owned(),
            Self::Live(it) => it.name().to_owned(),
            Self::CacheMonitor(it) => it.name(),
            Self::Guard(it) => it.name(),
            Self::Modelled(it) => it.name(),
            Self::CacheSimulated(it) => it.name(),
            Self::Demo => "demo".to_owned(),
            Self::RdmaGuests => "rdma-guests".to_owned(),
            Self::Idle => "idle".to_owned(),
            Self::Memory { io_cores: 0 } => "memory-threads".to_owned(),
            Self::Memory { .. } => "memory-core".to_owned(),
        }
    }

    pub fn work(self) -> String {
        match self {
            Self::RoundTrip(it) => it.work(),
            Self::Taps(it) => it.work(),
            Self::Net(it) | Self::Switch(it) => format!(
                "{} B frames, {} ports, {}",
                it.frame_size, it.ports, it.ring
            ),
            Self::Receive(it) => format!("1518 B frames from the host, {}", it.words()),
            Self::Disk(it) => format!("4 KiB random reads, {}, depth {}", caching(it), it.depth),
            Self::Rdma(it) => it.work().to_owned(),
            Self::CacheTraces(it) => it.work().to_owned(),
            Self::Crowd(it) => it.work(),
            Self::Restart(it) => it.work().to_owned(),
            Self::Audit(it) => it.work(),
            Self::Compare(it) => it.work().to_owned(),
            Self::CacheLeak(it) => it.work(),
            Self::LabPages(it) => it.work().to_owned(),
            Self::Live(it) => it.work().to_owned(),
            Self::CacheMonitor(it) => it.work(),
            Self::Guard(it) => it.work(),
            Self::Modelled(it) => it.work(),
            Self::CacheSimulated(it) => it.work(),
            Self::Demo => "`skvm demo`, from start to end".to_owned(),
            Self::RdmaGuests => rdma_guests::work(),
            Self::Idle => format!("{SILENT_GUESTS} guests attached and silent"),
            Self::Memory { io_cores: 0 } => format!("Own memory, {DEVICES} devices, a thread each"),
            Self::Memory { .. } => format!("Own memory, {DEVICES} devices, one I/O core"),
        }
    }

    pub fn peer(self) -> Option<&'static str> {
        match self {
            Self::Net(_) | Self::Idle | Self::RoundTrip(_) => Some("DPDK"),
            Self::Switch(_) => Some("Open vSwitch"),
            Self::Taps(_) => Some("vhost-net"),
            Self::Receive(_) => Some(Route::Tap.words()),
            Self::Demo | Self::Restart(_) | Self::Audit(_) | Self::Compare(_) => None,
            Self::CacheMonitor(_) => None,
            Self::Guard(it) => it.peer(),
            Self::CacheLeak(_) => None,
            Self::RdmaGuests => Some("soft-RoCE"),
            Self::Disk(Reads { direct: false, .. }) => Some(STORAGE_DAEMON),
            Self::Disk(_) => Some(FIO),
            Self::Memory { .. } | Self::Modelled(_) => None,
            Self::CacheSimulated(it) => it.peer(),
            Self::Rdma(it) => Some(it.peer()),
            Self::CacheTraces(_) => None,
            Self::Crowd(it) => it.peer(),
            Self::LabPages(_) => None,
            Self::Live(it) => it.peer(),
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Net(_) | Self::Switch(_) | Self::Taps(_) | Self::Receive(_) => "frames/s",
            Self::RoundTrip(_) => "µs",
            Self::Disk(_) => "reads/s",
            Self::Idle => "% of a core",
            Self::Demo => "s",
            Self::RdmaGuests => "writes/s",
            Self::Restart(_) | Self::Audit(_) => "ms",
            Self::Memory { .. } => "MiB",
            Self::CacheLeak(it) => it.unit(),
            Self::Compare(it) => it.unit(),
            Self::Rdma(it) => it.unit(),
            Self::CacheTraces(it) => it.unit(),
            Self::Crowd(it) => it.unit(),
            Self::LabPages(_) => LabPages::UNIT,
            Self::Live(it) => it.unit(),
            Self::CacheMonitor(_) => CacheMonitor::UNIT,
            Self::Guard(it) => it.unit(),
            Self::Modelled(it) => it.unit(),
            Self::CacheSimulated(it) => it.unit(),
        }
    }

    pub fn target(self) -> Option<Target> {
        Some(match self {
            // A veth's sender does the card's work too, and sets the pace.
            Self::Receive(_) => return None,
            Self::Taps(_) | Self::RoundTrip(_) => return None,
            Self::Net(_) => Target::RatioOrCycles(1.5),
            Self::Switch(_) => Target::RatioOrCycles(2.0),
            Self::Disk(Reads { direct: false, .. }) => Target::Ratio(1.5),
            Self::Disk(_) => Target::Ratio(0.9),
            Self::Demo => Target::Under(120.0, self.unit()),
            Self::RdmaGuests => Target::Ratio(20.0),
            Self::Idle => Target::Under(1.0, self.unit()),
            Self::Memory { .. } => Target::Under(64.0, self.unit()),
            Self::Rdma(it) => it.target(),
            Self::CacheTraces(it) => it.target(),
            Self::Crowd(it) => it.target(),
            Self::Restart(it) => it.target(),
            Self::Audit(it) => it.target(),
            Self::Compare(it) => it.target(),
            Self::CacheLeak(it) => it.target()?,
            Self::LabPages(_) => LabPages::TARGET,
            Self::Live(it) => it.target(),
            Self::CacheMonitor(it) => it.target()?,
            Self::Guard(it) => it.target()?,
            Self::Modelled(it) => it.target(),
            Self::CacheSimulated(it) => it.target()?,
        })
    }

    pub fn uses_dpdk(self) -> bool {
        !matches!(
            self,
            Self::Receive(_)
                | Self::Taps(_)
                | Self::Disk(_)
                | Self::Rdma(_)
                | Self::Demo
                | Self::RdmaGuests
                | Self::Restart(_)
                | Self::Audit(_)
                | Self::Compare(_)
                | Self::CacheMonitor(_)
                | Self::CacheLeak(_)
                | Self::Guard(_)
                | Self::CacheTraces(_)
                | Self::Crowd(Crowd::Start | Crowd::Add)
                | Self::LabPages(_)
                | Self::Live(_)
                | Self::Modelled(_)
                | Self::CacheSimulated(_)
        )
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

fn caching(reads: Reads) -> &'static str {
    if reads.direct { "direct" } else { "cached" }
}

impl Target {
    pub fn is_met(self, figures: &Figures) -> bool {
        match (self, figures) {
            (Self::Ratio(least), Figures::Race { rate, .. }) => rate.ratio >= least,
            (Self::RatioOrCycles(least), Figures::Race { rate, cycles }) => {
                rate.ratio >= least || cycles.as_ref().is_some_and(|it| it.ratio * least <= 1.0)
            }
            (Self::RatioUnder(bound), Figures::Race { rate, .. }) => rate.ratio < bound,
            (Self::Under(bound, _), Figures::Cost { skvm, .. }) => *skvm < bound,
            (Self::Over(bound, _), Figures::Cost { skvm, .. }) => *skvm > bound,
            (Self::Between([low, high], _), Figures::Cost { skvm, .. }) => {
                (low..=high).contains(skvm)
            }
            _ => false,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ratio(least) => write!(f, "≥ {least}×"),
            Self::RatioOrCycles(least) => {
                write!(f, "≥ {least}×, or ≤ {:.2}× the cycles", 1.0 / least)
            }
            Self::RatioUnder(bound) => write!(f, "< {bound}×"),
            Self::Under(bound, unit) => write!(f, "< {bound} {unit}"),
            Self::Over(bound, unit) => write!(f, "> {bound} {unit}"),
            Self::Between([low, high], unit) => write!(f, "{low:.0} to {high:.0} {unit}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_met_by_the_rate_or_by_the_cycles() {
        let met = |rate, cycles| {
            let [rate, cycles] = [rate, cycles].map(|ours| Comparison::of(vec![[ours, 1.0]]));
            Target::RatioOrCycles(2.0).is_met(&Figures::Race {
                rate,
                cycles: Some(cycles),
            })
        };
        assert!(met(2.0, 2.0));
        assert!(met(1.0, 0.5));
        assert!(!met(1.99, 0.51));
    }

    #[test]
    fn rows_are_chosen_by_prefix_and_a_typo_is_refused() {
        let rows = Row::select(&["idle".into(), "net-64-2".into()]).unwrap();
        let names: Vec<_> = rows.iter().map(|row| row.name()).collect();
        assert_eq!(names, ["net-64-2-split", "net-64-2-packed", "idle"]);
        assert!(Row::select(&["idle".into(), "nte".into()]).is_err());
    }
}

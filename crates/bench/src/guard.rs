//! The SR-IOV guard, with a real process as its tenant: how well it holds that, and what it costs.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::Signal;
use serde_json::Value;
use skvm_control::config::Means;
use skvm_control::guard::State;
use skvm_rig::guard::{self, Tenant};

use crate::bench::Bench;
use crate::figures::{Figures, Target};
use crate::footprint::cpu_time;

const LIMIT: u32 = 420_000;
const FUNCTIONS: usize = 64;
/// The guard's time to react, and the span after it over which the rate is taken.
const REACTION: Duration = Duration::from_millis(20);
const SPAN: Duration = Duration::from_millis(200);
const BAND: [f64; 2] = [0.9, 1.02];

#[derive(Clone, Copy)]
pub enum Guard {
    Hold(Means),
    Cost(Means),
    Idle,
    /// As seldom as functions that would interrupt are read.
    Resting,
    /// After the guard is killed, or else after it hangs.
    Free {
        is_killed: bool,
    },
    Legal,
    /// The workloads whose programs start so.
    Model(&'static str),
}

impl Guard {
    pub fn all() -> impl Iterator<Item = Self> {
        let throttled = [Self::Hold, Self::Cost]
            .into_iter()
            .flat_map(|row| Means::ALL.map(row));
        throttled
            .chain([Self::Idle, Self::Resting, Self::Legal])
            .chain([true, false].map(|is_killed| Self::Free { is_killed }))
            .chain(["memcached", "Apache", "netperf"].map(Self::Model))
    }

    pub fn name(self) -> String {
        match self {
            Self::Hold(means) => format!("guard-hold-{means}"),
            Self::Cost(means) => format!("guard-cost-{means}"),
            Self::Idle => "guard-idle".to_owned(),
            Self::Resting => "guard-resting".to_owned(),
            Self::Free { is_killed: true } => "guard-killed".to_owned(),
            Self::Free { is_killed: false } => "guard-hung".to_owned(),
            Self::Legal => "guard-legal".to_owned(),
            Self::Model(program) => format!("guard-model-{}", program.to_lowercase()),
        }
    }

    pub fn work(self) -> String {
        match self {
            Self::Hold(means) => format!("A flood at five times the limit after 20 ms, by {means}"),
            Self::Cost(means) => format!("The guard's CPU time while it throttles by {means}"),
            Self::Idle => format!("The guard's CPU time while it polls {FUNCTIONS} busy functions"),
            Self::Resting => format!(
                "The same with a reading a second, as with interrupts; {FUNCTIONS} files stand in"
            ),
            Self::Free { is_killed: true } => {
                "A frozen VM runs again, after SIGKILL of the guard".to_owned()
            }
            Self::Free { is_killed: false } => {
                "A frozen VM runs again, after the guard hangs".to_owned()
            }
            Self::Legal => "A tenant at 99% of the limit".to_owned(),
            Self::Model(program) => {
                format!("Modelled: {program} beside a throttled flood, at worst")
            }
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Hold(_) => "% of the limit",
            Self::Legal => "floods in 10 s",
            Self::Free { .. } => "ms",
            Self::Model(_) => "% of its baseline",
            _ => "% of a core",
        }
    }

    pub fn peer(self) -> Option<&'static str> {
        matches!(self, Self::Model(_)).then_some("the paper")
    }

    pub fn target(self) -> Option<Target> {
        Some(match self {
            Self::Model(_) => return None,
            Self::Legal => Target::Under(1.0, self.unit()),
            Self::Hold(_) => Target::Between(BAND.map(|it| 100.0 * it), self.unit()),
            Self::Cost(Means::Quota) => Target::Under(1.0, self.unit()),
            Self::Cost(_) => Target::Under(5.0, self.unit()),
            Self::Idle => Target::Under(0.5, self.unit()),
            Self::Resting => Target::Under(0.05, self.unit()),
            Self::Free { .. } => Target::Under(1000.0, self.unit()),
        })
    }

    /// The median of its rounds.
    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let rounds = match self {
            Self::Model(program) => return modelled(bench, program),
            Self::Hold(_) => bench.options.rounds,
            Self::Legal => 1,
            _ => 3,
        };
        let figures = (0..rounds).map(|round| {
            bench
                .check_interrupt()
                .and_then(|()| self.round(bench, round))
        });
        let mut figures = figures.collect::<io::Result<Vec<_>>>()?;
        figures.sort_by(f64::total_cmp);
        eprintln!(
            "  from {:.2} to {:.2}",
            figures[0],
            figures[figures.len() - 1]
        );
        Ok(Figures::Cost {
            skvm: figures[figures.len() / 2],
            peer: None,
        })
    }

    fn round(self, bench: &Bench, round: u16) -> io::Result<f64> {
        let mut tenant = Tenant::start(&bench.skvm, "a")?;
        let config = match self {
            Self::Hold(means) | Self::Cost(means) => {
                tenant.prepare_for(means)?;
                format!("[guard]\nthrottle = '{means}'\n{}", tenant.config(""))
            }
            Self::Free { .. } => format!(
                "[guard]\nthrottle = 'signals'\n{}",
                tenant.config("writes_per_second = 1")
            ),
            Self::Legal | Self::Model(_) => tenant.config(""),
            Self::Idle => many_functions(&tenant),
            Self::Resting => format!("[guard.sriov]\npoll_ms = 1000\n{}", many_functions(&tenant)),
        };
        let guard = guard::Guard::start(Command::new(&bench.skvm), &config)?;
        // The floods begin at all points between two polls.
        thread::sleep(Duration::from_micros(50_000 + 700 * u64::from(round)));
        tenant.write_at(match self {
            Self::Idle | Self::Resting => LIMIT / 2,
            Self::Legal => LIMIT / 100 * 99,
            _ => 5 * LIMIT,
        })?;
        if let Self::Legal = self {
            thread::sleep(Duration::from_secs(10));
            return Ok(guard.wait_for(|it| it.functions[0].writes > 0)?.functions[0].floods as f64);
        }
        if let Self::Free { is_killed } = self {
            return time_to_freedom(&guard, &tenant, is_killed);
        }
        thread::sleep(REACTION);
        if let Self::Hold(_) = self {
            return Ok(100.0 * tenant.rate(SPAN)? / f64::from(LIMIT));
        }
        let (before, start) = (cpu_time(guard.pid())?, Instant::now());
        thread::sleep(Duration::from_secs(2));
        let share = (cpu_time(guard.pid())? - before).div_duration_f64(start.elapsed());
        let state = if let Self::Idle | Self::Resting = self {
            State::Calm
        } else {
            State::Throttled
        };
        guard.wait_for(|it| it.functions.iter().all(|it| it.state == state))?;
        Ok(100.0 * share)
    }
}

fn many_functions(tenant: &Tenant) -> String {
    let file = tenant.file();
    let function =
        |number| format!("[[guard.function]]\nname = 'f{number}'\ncounter.file = {file:?}\n");
    (0..FUNCTIONS).map(function).collect()
}

/// In milliseconds. At its limit of one write a second, `tenant` stays halted until it is let go.
fn time_to_freedom(guard: &guard::Guard, tenant: &Tenant, is_killed: bool) -> io::Result<f64> {
    guard.wait_for(|it| it.functions[0].state == State::Throttled)?;
    thread::sleep(Duration::from_millis(100));
    let (count, start) = (tenant.count()?, Instant::now());
    guard.signal(if is_killed {
        Signal::KILL
    } else {
        Signal::STOP
    })?;
    // More than the least run of a slice could add.
    while tenant.count()? < count + 1000 && start.elapsed() < Duration::from_secs(5) {
        thread::sleep(Duration::from_micros(200));
    }
    Ok(1e3 * start.elapsed().as_secs_f64())
}

fn modelled(bench: &Bench, program: &str) -> io::Result<Figures> {
    let output = Command::new(&bench.skvm)
        .args(["guard", "simulate", "sriov", "--json"])
        .output()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut pairs = Vec::from_iter(std::iter::zip(
        list(&report["workloads"]),
        list(&report["defended"]["shares"]),
    ));
    pairs.retain(|it| {
        it.0["program"]
            .as_str()
            .is_some_and(|it| it.starts_with(program))
    });
    let worst = |share: fn(&(Value, Value)) -> Option<f64>| {
        let worst = pairs.iter().filter_map(share).min_by(f64::total_cmp);
        worst.map(|it| 100.0 * it).ok_or(io::ErrorKind::InvalidData)
    };
    Ok(Figures::Cost {
        skvm: worst(|it| it.1.as_f64())?,
        peer: Some(worst(|it| it.0["paper_defended"].as_f64())?),
    })
}

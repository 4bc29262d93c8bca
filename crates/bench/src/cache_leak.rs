//! Noisification and the probe monitor, live in a core's private cache, as `skvm guard leak` measures them.

use std::io;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::bench::Bench;
use crate::figures::{Figures, Target};

const RUNS: usize = 5;
const SPIES: [&str; 4] = ["primer", "busy-primer", "slow-primer", "half-primer"];
const ALARMS: [&str; 2] = ["alarms", "episodes"];
/// A control counts as the same CPU time if it took this share of the noise's, or more.
const FAIR: f64 = 0.75;

#[derive(Clone, Copy)]
pub enum CacheLeak {
    /// With one of the paper's k.
    LightNoise(u64),
    Noise,
    LearntNoise,
    NoiseThread,
    ProbeCost,
    ProbeSlowdown,
    /// By the name of its role.
    ProbeSpy(&'static str),
    ProbeBenign,
    ProbeBlind,
}

impl CacheLeak {
    pub fn all() -> impl Iterator<Item = Self> {
        ([1, 2, 5].map(Self::LightNoise).into_iter())
            .chain([Self::Noise, Self::LearntNoise, Self::NoiseThread])
            .chain([Self::ProbeCost, Self::ProbeSlowdown])
            .chain(SPIES.map(Self::ProbeSpy))
            .chain([Self::ProbeBenign, Self::ProbeBlind])
    }

    pub fn name(self) -> String {
        let end = match self {
            Self::LightNoise(k) => &format!("noise-k{k}"),
            Self::Noise => "noise-full",
            Self::LearntNoise => "noise-learnt",
            Self::NoiseThread => "noise-thread",
            Self::ProbeCost => "probe-cost",
            Self::ProbeSlowdown => "probe-slowdown",
            Self::ProbeSpy(role) => &format!("probe-{role}"),
            Self::ProbeBenign => "probe-benign",
            Self::ProbeBlind => "probe-blind",
        };
        format!("cache-leak-{end}")
    }

    pub fn work(self) -> String {
        let channel = |noise: &str| {
            format!(
                "A channel in a private cache under {noise}; shows nothing about the last-level cache"
            )
        };
        match self {
            Self::LightNoise(k) => channel(&format!("noise in its sets, k = {k}")),
            Self::Noise => channel("noise in its sets, k = twice the ways"),
            Self::LearntNoise => channel("the same in the sets that profiling found"),
            Self::NoiseThread => channel("the guard's noise thread on the same CPU"),
            Self::ProbeCost => "The probe monitor's CPU time, on a private cache".to_owned(),
            Self::ProbeSlowdown => "What a busy process loses to the probe monitor".to_owned(),
            Self::ProbeSpy(role) => format!("The probe monitor's alarms beside a spy: {role}"),
            Self::ProbeBenign => "The probe monitor's alarms beside benign processes".to_owned(),
            Self::ProbeBlind => {
                "How often the probe monitor is blind beside an idle process".to_owned()
            }
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::LightNoise(_) | Self::Noise | Self::LearntNoise => {
                "% of its capacity with that noise in unrelated sets"
            }
            Self::NoiseThread => "% of its capacity with no noise",
            Self::ProbeCost => "% of a core",
            Self::ProbeSlowdown => "% of its work",
            Self::ProbeSpy(_) | Self::ProbeBenign => "% of episodes",
            Self::ProbeBlind => "% of verdicts",
        }
    }

    pub fn target(self) -> Option<Target> {
        matches!(self, Self::Noise | Self::LearntNoise).then_some(Target::Under(10.0, "%"))
    }

    /// The median of the runs that could measure it, which most must; for alarms, which may be rare, the mean.
    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let (mut shares, mut failure) = (Vec::new(), None);
        for run in self.runs(bench)? {
            match self.share(run) {
                Ok(share) => shares.push(share),
                Err(error) => failure = Some(error),
            }
        }
        let count = shares.len();
        if let Some(error) = failure.filter(|_| 2 * count < RUNS) {
            return Err(error);
        }
        shares.sort_by(f64::total_cmp);
        let (least, most) = (100.0 * shares[0], 100.0 * shares[count - 1]);
        eprintln!("  from {least:.2}% to {most:.2}% in {count} runs");
        let share = match self {
            Self::ProbeSpy(_) | Self::ProbeBenign => shares.iter().sum::<f64>() / count as f64,
            _ => shares[count / 2],
        };
        Ok(Figures::Cost {
            skvm: 100.0 * share,
            peer: None,
        })
    }

    /// One run measures many rows, so they share their runs.
    fn runs(self, bench: &Bench) -> io::Result<&'static [Value]> {
        static CHANNEL: OnceLock<Vec<Value>> = OnceLock::new();
        static PROBE: OnceLock<Vec<Value>> = OnceLock::new();
        let (kept, args): (_, &[_]) = match self {
            Self::LightNoise(_) | Self::Noise | Self::LearntNoise | Self::NoiseThread => {
                (&CHANNEL, &["--seconds", "4"])
            }
            _ => (&PROBE, &["--probe", "--seconds", "8"]),
        };
        if let Some(runs) = kept.get() {
            return Ok(runs);
        }
        let runs = (0..RUNS).map(|_| bench.check_interrupt().and_then(|()| leak(bench, args)));
        let runs: Vec<_> = runs.collect::<io::Result<_>>()?;
        let caches = Vec::from_iter(runs.iter().filter_map(|it| it["cache"].as_str()));
        eprintln!("  the caches of its runs: {}", caches.join(", "));
        Ok(kept.get_or_init(|| runs))
    }

    fn share(self, run: &Value) -> io::Result<f64> {
        let full = run["ways"].as_u64().map_or(0, |ways| 2 * ways);
        let share = match self {
            Self::LightNoise(k) => row(run, "noise", k)?["share"].as_f64(),
            Self::Noise => fair_share(run, ["noise", "control"], full)?,
            Self::LearntNoise => fair_share(run, ["learnt-noise", "learnt-control"], full)?,
            Self::NoiseThread => row(run, "noise-thread", full)?["share"].as_f64(),
            Self::ProbeCost => run["cpu_share"].as_f64(),
            Self::ProbeSlowdown => run["slowdown"].as_f64(),
            Self::ProbeSpy(role) => ratio(run, ALARMS, |it| it["role"] == role),
            Self::ProbeBenign => ratio(run, ALARMS, |it| it["is_spy"] == false),
            Self::ProbeBlind => ratio(run, ["blind", "verdicts"], |it| it["role"] == "idler"),
        };
        let why = "`skvm guard leak` had nothing to compare with; run it on an idle CPU";
        share.ok_or_else(|| io::Error::other(why))
    }
}

fn leak(bench: &Bench, args: &[&str]) -> io::Result<Value> {
    let (back, front) = (bench.options.back_cpu, bench.options.front_cpu);
    let output = Command::new("taskset")
        .args(["-c", &format!("{back},{front}")])
        .arg(&bench.skvm)
        .args(["guard", "leak", "--json"])
        .args(["--cpu", &back.to_string()])
        .args(args)
        .output()?;
    // It also reports a channel that was not clear, and a monitor that was blind.
    serde_json::from_slice(&output.stdout)
        .map_err(|_| io::Error::other(String::from_utf8_lossy(&output.stderr)))
}

/// That of `response`, if it was measured.
fn row<'a>(run: &'a Value, response: &str, k: u64) -> io::Result<&'a Value> {
    let row = list(&run["rows"]).find(|it| it["response"] == response && it["k"] == k);
    let row = row.ok_or_else(|| io::Error::other(format!("k = {k} does not suit this cache")))?;
    match row["not_available"].as_str() {
        Some(why) => Err(io::Error::other(why)),
        None => Ok(row),
    }
}

/// What a noise leaves of its control's capacity, unless it owes that to taking more time.
fn fair_share(run: &Value, [noise, control]: [&str; 2], k: u64) -> io::Result<Option<f64>> {
    let (noise, control) = (row(run, noise, k)?, row(run, control, k)?);
    let time = |row: &Value| row["measured"]["noise_ns_per_symbol"].as_f64();
    match (time(noise), time(control)) {
        (Some(noise), Some(control)) if control < FAIR * noise => Err(io::Error::other(format!(
            "the noise took {noise:.0} ns a symbol and its control {control:.0}; run it on an idle CPU"
        ))),
        _ => Ok(noise["share"].as_f64()),
    }
}

/// One count over another, of some roles together.
fn ratio(drill: &Value, [part, whole]: [&str; 2], counts: impl Fn(&&Value) -> bool) -> Option<f64> {
    let sum = |key: &str| -> Option<f64> {
        list(&drill["roles"])
            .filter(&counts)
            .map(|it| it[key].as_f64())
            .sum()
    };
    Some(sum(part)? / sum(whole).filter(|&it| it > 0.0)?)
}

fn list(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

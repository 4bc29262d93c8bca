//! The rows that judge the cache guard in its model, on seeds that it was not tuned on. They measure
//! nothing of this machine, so they give the same figures on any.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use skvm_guard::cache::model::{
    self, DEADLINE, Defence, FIRST_UNTUNED_SEED, Geometry, KeyPlan, KeyRow, Policy, Scenario,
    SpyKind, Survey, Tally,
};

use crate::bench::Bench;
use crate::figures::{Figures, Target};

const DEFENCES: [Defence; 4] = [
    Defence::None,
    Defence::Noise { lines: 1 },
    Defence::Noise { lines: 2 },
    Defence::Noise { lines: 5 },
];
const SPY_RUNS: u32 = 100;
const PROBE_RUNS: u32 = 20;
/// Ten minutes of each neighbour, in runs that each draw other sizes.
const BENIGN_RUNS: u32 = 20;
const BENIGN_RUN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum CacheSimulated {
    Keys(Defence),
    Bits(Defence),
    Slowdown(Defence),
    Spy(Scenario),
    Benign(Scenario),
    ProbeSpies,
    ProbeBenign,
}

impl CacheSimulated {
    pub fn all() -> impl Iterator<Item = Self> {
        let [_, noisy @ ..] = DEFENCES;
        let keys = DEFENCES.map(Self::Keys).into_iter();
        keys.chain(noisy.map(Self::Bits))
            .chain(noisy.map(Self::Slowdown))
            .chain(Scenario::SPIES.map(Self::Spy))
            .chain(Scenario::BENIGN.map(Self::Benign))
            .chain([Self::ProbeSpies, Self::ProbeBenign])
    }

    pub fn name(self) -> String {
        let of = |defence| match defence {
            Defence::Noise { lines } => format!("k{lines}"),
            _ => "undefended".to_owned(),
        };
        match self {
            Self::Keys(it) => format!("cache-simulated-keys-{}", of(it)),
            Self::Bits(it) => format!("cache-simulated-keys-{}-bits", of(it)),
            Self::Slowdown(it) => format!("cache-simulated-keys-{}-slowdown", of(it)),
            Self::Spy(it) => format!("cache-simulated-caught-{}", it.name()),
            Self::Benign(it) => format!("cache-simulated-benign-{}", it.name()),
            Self::ProbeSpies => "cache-simulated-probe-caught".to_owned(),
            Self::ProbeBenign => "cache-simulated-probe-benign".to_owned(),
        }
    }

    pub fn work(self) -> String {
        match self {
            Self::Keys(it) => format!("Modelled, 500 attempts on a key; defence: {it}"),
            Self::Bits(it) => format!("Modelled, guessed from the set that leaks; {it}"),
            Self::Slowdown(it) => format!("Modelled, the victim's loss; {it}"),
            Self::Spy(it) => format!("Modelled, {}: caught within {DEADLINE:?}", it.name()),
            Self::Benign(it) => format!("Modelled, ten minutes beside `{}`", it.name()),
            Self::ProbeSpies => format!("Modelled, the probe monitor: caught within {DEADLINE:?}"),
            Self::ProbeBenign => "Modelled, the probe monitor beside benign neighbours".to_owned(),
        }
    }

    pub fn peer(self) -> Option<&'static str> {
        match self {
            Self::Keys(_) => Some("the paper"),
            Self::Bits(_) => Some("undefended"),
            Self::Slowdown(_) | Self::ProbeSpies | Self::ProbeBenign => None,
            Self::Spy(_) => Some("the paper's rule"),
            Self::Benign(_) => Some("a threshold on the miss ratio"),
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Keys(_) => "keys",
            Self::Bits(_) => "% of bits",
            Self::Slowdown(_) => "% slower",
            Self::Spy(_) | Self::ProbeSpies => "% of spies",
            Self::Benign(_) | Self::ProbeBenign => "runs with an alarm",
        }
    }

    pub fn target(self) -> Option<Target> {
        Some(match self {
            // With fewer, the rows of the defences would prove nothing.
            Self::Keys(Defence::None) => Target::Between([50.0, 500.0], self.unit()),
            // Chance gives 50%. A key that is all but right is as good as recovered.
            Self::Bits(_) => Target::Under(55.0, self.unit()),
            // That spy is built against the detectors, to show where they end.
            Self::Spy(Scenario::Spy(SpyKind::Levelled)) => return None,
            Self::Slowdown(_) | Self::ProbeSpies | Self::ProbeBenign => return None,
            Self::Spy(_) => Target::Between([99.0, 100.0], self.unit()),
            Self::Keys(_) | Self::Benign(_) => Target::Under(1.0, self.unit()),
        })
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let (skvm, peer) = match self {
            Self::Keys(it) => (
                keys(it, bench)?.keys_recovered.into(),
                it.keys_in_paper().map(f64::from),
            ),
            Self::Bits(it) => (
                100.0 * keys(it, bench)?.bits_guessed,
                Some(100.0 * keys(Defence::None, bench)?.bits_guessed),
            ),
            Self::Slowdown(it) => (100.0 * keys(it, bench)?.slowdown, None),
            Self::Spy(it) => {
                let [ours, paper, ..] = judge(it, SPY_RUNS, bench)?.map(|it| percent_caught(&it));
                (ours, Some(paper))
            }
            Self::Benign(it) => {
                let [ours, _, naive, _] =
                    judge(it, BENIGN_RUNS, bench)?.map(|it| it.false_alarms.len() as f64);
                (ours, Some(naive))
            }
            Self::ProbeSpies => {
                let tallies = probe(Scenario::SPIES, bench)?;
                let shares = tallies.iter().map(percent_caught);
                (shares.sum::<f64>() / tallies.len() as f64, None)
            }
            Self::ProbeBenign => {
                let tallies = probe(Scenario::BENIGN, bench)?;
                (
                    tallies.iter().map(|it| it.false_alarms.len() as f64).sum(),
                    None,
                )
            }
        };
        Ok(Figures::Cost { skvm, peer })
    }
}

fn percent_caught(tally: &Tally) -> f64 {
    100.0 * tally.caught_after_seconds.len() as f64 / f64::from(tally.runs)
}

fn judge(scenario: Scenario, runs: u32, bench: &Bench) -> io::Result<[Tally; 4]> {
    let seeds = seeds(runs, bench);
    let tallies = model::judge(Policy::ALL, Geometry::PAPER, scenario, BENIGN_RUN, seeds);
    bench.check_interrupt()?;
    for (policy, tally) in Policy::ALL.iter().zip(&tallies) {
        log(&policy.to_string(), tally);
    }
    log_cases(&tallies[0]);
    Ok(tallies)
}

fn probe(scenarios: [Scenario; 5], bench: &Bench) -> io::Result<Vec<Tally>> {
    let tallies = Survey::take(Geometry::PAPER, FIRST_UNTUNED_SEED)
        .and_then(|it| model::judge_by_probing(&it, &scenarios, seeds(PROBE_RUNS, bench)));
    bench.check_interrupt()?;
    let tallies = tallies.map_err(io::Error::other)?;
    for (scenario, tally) in scenarios.iter().zip(&tallies) {
        log(scenario.name(), tally);
        log_cases(tally);
    }
    Ok(tallies)
}

fn log(name: &str, tally: &Tally) {
    let (caught, alarms) = (tally.caught_after_seconds.len(), tally.false_alarms.len());
    let median = tally.median_seconds();
    let caught = median.map(|it| format!("{caught} caught, in a median of {it:.2} s; "));
    let (caught, runs) = (caught.unwrap_or_default(), tally.runs);
    eprintln!("  {name}: {caught}a false alarm in {alarms} of {runs} runs");
}

fn log_cases(tally: &Tally) {
    for case in tally.evaded.iter().chain(&tally.false_alarms) {
        let what = case.alarm.as_deref().unwrap_or("evades");
        eprintln!("  seed {} ({}): {what}", case.seed, case.neighbour);
    }
}

/// They end early if the benchmark is interrupted.
fn seeds(count: u32, bench: &Bench) -> impl Iterator<Item = u64> {
    let goes_on = bench.interrupt_check();
    (FIRST_UNTUNED_SEED..)
        .take(count as usize)
        .take_while(move |_| goes_on())
}

fn keys(defence: Defence, bench: &Bench) -> io::Result<KeyRow> {
    // The rows share the guard's survey and its victims.
    static ROWS: Mutex<Vec<KeyRow>> = Mutex::new(Vec::new());
    let mut rows = ROWS.lock().expect("only the main thread measures");
    if rows.is_empty() {
        let all = Survey::take(Geometry::PAPER, FIRST_UNTUNED_SEED)
            .and_then(|it| KeyPlan::STANDARD.run(&it, &DEFENCES, seeds(KeyPlan::TESTS, bench)));
        bench.check_interrupt()?;
        *rows = all.map_err(io::Error::other)?;
    }
    let row = rows.iter().find(|it| it.defence == defence);
    Ok(row.ok_or(io::ErrorKind::NotFound)?.clone())
}

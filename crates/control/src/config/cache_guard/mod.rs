//! `[guard.cache]`: what the cache guard watches, and what it may do.

mod read;

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skvm_host::cpu::Cpu;

pub(super) use self::read::read;

/// The cache guard's settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheGuard {
    /// When it acts.
    pub mode: GuardMode,
    /// The names or UUIDs of the VMs to protect. Empty: all.
    pub protect: Vec<String>,
    /// Whether it leaves alone all but the processes whose ids are in the config.
    pub only_listed: bool,
    /// What it may do.
    pub responses: BTreeSet<Response>,
    /// How long the responses to a first alarm outlast it.
    pub hold: Duration,
    /// A program that is run for each event.
    pub hook: Option<PathBuf>,
    /// What judges the counts.
    pub detector: DetectorKind,
    /// The file that `guard calibrate` wrote.
    pub baseline: Option<PathBuf>,
    /// The time between two samples.
    pub period: Duration,
    /// Accesses, misses and perhaps instructions, as `perf stat -e` takes them. Empty: this processor's.
    pub events: Vec<String>,
    /// When the probe monitor runs.
    pub probe: Probing,
    /// Where the samples are written.
    pub record: Option<PathBuf>,
    /// A recording that stands in for the counters.
    pub replay: Option<PathBuf>,
    /// The CPUs that noise and the probe monitor may take.
    pub spare_cpus: Vec<Cpu>,
    /// The cache of those CPUs that they work on.
    pub level: CacheLevel,
    /// How many lines of each cache set the noise touches.
    pub noise_lines: u8,
    /// Whether all sets get noise, or only those that have become busier.
    pub noise_in_all_sets: bool,
    /// The share of each of its CPUs that the noise takes.
    pub noise_percent: u8,
    /// The share of its time that a throttled suspect runs.
    pub throttle_percent: u8,
    /// The time between two remappings of a VM's pages.
    pub remap: Duration,
}

impl Default for CacheGuard {
    fn default() -> Self {
        use Response::{Partition, SeparateCaches, SeparateCores, Throttle};
        Self {
            mode: GuardMode::Observe,
            protect: Vec::new(),
            only_listed: false,
            responses: [SeparateCaches, SeparateCores, Partition, Throttle].into(),
            hold: Duration::from_secs(60),
            hook: None,
            detector: DetectorKind::Default,
            baseline: None,
            period: Duration::from_micros(100),
            events: Vec::new(),
            probe: Probing::Off,
            record: None,
            replay: None,
            spare_cpus: Vec::new(),
            level: CacheLevel::Last,
            noise_lines: 5,
            noise_in_all_sets: false,
            noise_percent: 100,
            throttle_percent: 10,
            remap: Duration::from_secs(60),
        }
    }
}

/// When the cache guard acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuardMode {
    /// Never: it only reports.
    Observe,
    /// On an alarm.
    Reactive,
    /// It also shields the protected VMs all the time.
    Proactive,
}

/// A detector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DetectorKind {
    /// The one that weighs several kinds of evidence.
    Default,
    /// SCAM's, which follows the miss ratio.
    Paper,
}

/// When the probe monitor runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Probing {
    /// Never.
    Off,
    /// While a VM is suspected.
    Suspicion,
    /// All the time.
    Always,
}

/// One of a CPU's caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheLevel {
    /// The first for data.
    L1,
    /// The second.
    L2,
    /// The outermost.
    Last,
}

/// A way to shut a cache channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Response {
    /// The two VMs share no last-level cache.
    SeparateCaches,
    /// They share no physical core.
    SeparateCores,
    /// One of them gets ways of the cache to itself, through resctrl.
    Partition,
    /// KSM's pages are unmerged.
    Unmerge,
    /// The victim's pages move to other frames from time to time.
    Remap,
    /// The victim's cache sets are filled with noise.
    Noise,
    /// The suspect runs for a part of its time.
    Throttle,
    /// The suspect does not run.
    Pause,
}

impl Response {
    /// Each of them.
    pub const ALL: [Self; 8] = [
        Self::SeparateCaches,
        Self::SeparateCores,
        Self::Partition,
        Self::Unmerge,
        Self::Remap,
        Self::Noise,
        Self::Throttle,
        Self::Pause,
    ];
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for GuardMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

//! A plan as it is written. docs/lab-plans.md describes each key.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::reading::Better;

/// Constants or parameters, by name.
pub type Values = BTreeMap<String, Scalar>;
/// Each parameter's values.
pub type Matrix = BTreeMap<String, Many<Scalar>>;
/// Templates, by name.
pub type Templates = BTreeMap<String, Scalar>;

/// A value of a parameter, or a template that gives one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected text, a number, true or false")]
pub enum Scalar {
    /// True or false.
    Flag(bool),
    /// A whole number.
    Whole(i64),
    /// Any other number.
    Real(f64),
    /// Text.
    Text(String),
}

impl Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Whole(number) => number.fmt(f),
            Self::Real(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// A list, or a lone value that stands for a list of one.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a value, or a list of values")]
pub enum Many<T> {
    /// A lone value.
    One(T),
    /// A list.
    List(Vec<T>),
}

impl<T> Default for Many<T> {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl<T> Deref for Many<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::List(list) => list,
        }
    }
}

/// Something to run. Either way, a parameter's value is never read as shell syntax.
#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a list of arguments, or a shell script in quotes"
)]
pub enum Command {
    /// A shell script, which gets the values as variables.
    Script(String),
    /// A program and its arguments, each a template.
    Arguments(Vec<Scalar>),
}

/// The whole file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    pub version: Option<u32>,
    pub name: Option<String>,
    pub title: String,
    pub baseline: Option<String>,
    pub scale: Option<String>,
    pub verdict: bool,
    pub run: Settings,
    pub values: Values,
    pub matrix: Matrix,
    pub exclude: Vec<Matrix>,
    pub quick: Matrix,
    pub host: Vec<Host>,
    pub file: Vec<File>,
    pub variant: Vec<Variant>,
    pub workload: Vec<Workload>,
    pub tool: Vec<Tool>,
    pub prepare: Vec<Step>,
    pub setup: Vec<Step>,
    pub service: Vec<Step>,
    pub validate: Vec<Step>,
    pub before: Vec<Step>,
    pub after: Vec<Step>,
}

/// How long, and how often, each case is measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The length of one run.
    pub seconds: u32,
    /// That of the run before it, which is thrown away.
    pub warmup_seconds: u32,
    /// The fewest runs of a case.
    pub min_repeats: u32,
    /// The most.
    pub max_repeats: u32,
    /// How close to its mean a case's interval must be for it to need no more.
    pub precision_percent: f64,
    /// After so many failed runs a case has failed.
    pub max_failures: u32,
    /// How long a remote host and the lab wait for each other.
    pub patience_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seconds: 10,
            warmup_seconds: 1,
            min_repeats: 5,
            max_repeats: 20,
            precision_percent: 2.0,
            max_failures: 2,
            patience_seconds: 30,
        }
    }
}

/// `[[host]]`. All but its name and role are templates, so a variant or a parameter can change it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Host {
    pub name: String,
    pub role: Option<String>,
    pub kind: Option<String>,
    pub vcpus: Option<Scalar>,
    pub memory_mib: Option<Scalar>,
    pub backend: Option<String>,
    pub io_cores: Option<Scalar>,
    pub disk_mib: Option<Scalar>,
    pub emulated_cpu: Option<String>,
    pub kernel: Option<String>,
    pub kernel_args: Option<String>,
    #[serde(default)]
    pub modules: Many<String>,
    #[serde(default)]
    pub vfio: Many<String>,
    #[serde(default)]
    pub qemu_args: Many<String>,
    pub reboot: Option<Reboot>,
    #[serde(default)]
    pub expect: Templates,
}

/// `[host.reboot]`. With it, a remote machine gets the host's `kernel` and `kernel_args` too.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reboot {
    pub without: Option<String>,
    pub microcode: Option<String>,
}

impl Host {
    pub fn role(&self) -> &str {
        self.role.as_ref().unwrap_or(&self.name)
    }
}

/// `[[file]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub from: String,
    #[serde(default)]
    pub template: bool,
}

/// `[[tool]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub program: String,
    pub package: Option<String>,
    #[serde(default)]
    pub on: Many<String>,
    pub when: Option<String>,
}

/// `[[variant]]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    pub against: Option<String>,
    pub when: Option<String>,
    #[serde(default)]
    pub on: Many<String>,
    #[serde(default)]
    pub values: Values,
    #[serde(default)]
    pub env: Templates,
    #[serde(default)]
    pub wrap: Vec<Scalar>,
    pub apply: Option<Command>,
    pub check: Option<Command>,
    pub restore: Option<Command>,
    pub timeout_seconds: Option<u32>,
}

/// `[[prepare]]`, `[[setup]]`, `[[service]]`, `[[validate]]`, `[[before]]` or `[[after]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: Option<String>,
    pub when: Option<String>,
    #[serde(default)]
    pub on: Many<String>,
    pub command: Command,
    pub undo: Option<Command>,
    pub ready: Option<Command>,
    #[serde(default)]
    pub env: Templates,
    pub timeout_seconds: Option<u32>,
}

/// `[[workload]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub name: String,
    pub when: Option<String>,
    pub on: Option<String>,
    pub command: Command,
    #[serde(default)]
    pub env: Templates,
    pub seconds: Option<u32>,
    pub warmup_seconds: Option<u32>,
    pub timeout_seconds: Option<u32>,
    pub format: Option<String>,
    pub judge: Option<String>,
    pub better: Option<Better>,
    pub fail_if: Option<String>,
    #[serde(default)]
    pub hosts: Many<String>,
    #[serde(default)]
    pub cores: Templates,
    #[serde(default)]
    pub values: Values,
    #[serde(default)]
    pub matrix: Matrix,
    #[serde(default)]
    pub metric: Vec<Metric>,
    #[serde(default)]
    pub tool: Vec<Tool>,
    #[serde(default)]
    pub prepare: Vec<Step>,
    #[serde(default)]
    pub setup: Vec<Step>,
    #[serde(default)]
    pub service: Vec<Step>,
    #[serde(default)]
    pub validate: Vec<Step>,
    #[serde(default)]
    pub before: Vec<Step>,
    #[serde(default)]
    pub after: Vec<Step>,
}

/// `[[workload.metric]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    pub name: String,
    pub unit: String,
    pub pattern: Option<String>,
    pub json: Option<String>,
    pub factor: Option<f64>,
    pub on: Option<String>,
    pub command: Option<Command>,
}

/// The kinds of step, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Prepare,
    Setup,
    Service,
    Validate,
    Before,
    After,
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Prepare,
        Self::Setup,
        Self::Service,
        Self::Validate,
        Self::Before,
        Self::After,
    ];

    pub fn word(self) -> &'static str {
        match self {
            Self::Prepare => "prepare",
            Self::Setup => "setup",
            Self::Service => "service",
            Self::Validate => "validate",
            Self::Before => "before",
            Self::After => "after",
        }
    }

    /// The steps of this kind: first the whole plan's, then the workload's own.
    pub fn steps<'a>(
        self,
        plan: &'a Document,
        own: &'a Workload,
    ) -> impl Iterator<Item = &'a Step> {
        let (shared, own) = match self {
            Self::Prepare => (&plan.prepare, &own.prepare),
            Self::Setup => (&plan.setup, &own.setup),
            Self::Service => (&plan.service, &own.service),
            Self::Validate => (&plan.validate, &own.validate),
            Self::Before => (&plan.before, &own.before),
            Self::After => (&plan.after, &own.after),
        };
        shared.iter().chain(own)
    }
}

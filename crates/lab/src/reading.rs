//! What one run of a tool measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The result of one run of one tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// Such as `fio`.
    pub tool: String,
    /// By name. A part of the run, such as a job or a message size, follows the name in brackets.
    pub metrics: BTreeMap<String, Metric>,
    /// The metric that the tool is run for, if there is one.
    pub headline: Option<String>,
    /// Its latencies, or other samples.
    pub histogram: Option<Histogram>,
    /// Why its figures measure nothing, as when its requests failed.
    pub failure: Option<String>,
    /// What a reader of its figures should know.
    pub notes: Vec<String>,
}

impl Reading {
    /// A reading of `tool` with no metric yet.
    pub fn new(tool: &str) -> Self {
        Self {
            tool: tool.to_owned(),
            ..Self::default()
        }
    }

    /// Sets a metric.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>, unit: &str) {
        let (value, unit) = (value.into(), unit.to_owned());
        self.metrics.insert(name.into(), Metric { value, unit });
    }

    /// The metric `name`, if it is a number.
    pub fn number(&self, name: &str) -> Option<f64> {
        match self.metrics.get(name)?.value {
            Value::Number(number) => Some(number),
            Value::Text(_) => None,
        }
    }
}

/// One figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// How much.
    pub value: Value,
    /// Of what, such as `us`, `bit/s`, `1/s` or `count`. Text has none.
    pub unit: String,
}

/// A finite number, or words such as a version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    /// A number.
    Number(f64),
    /// Words.
    Text(String),
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Which way a metric improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Better {
    /// As a rate does.
    Higher,
    /// As a time or a cost does.
    Lower,
}

impl Better {
    /// Rates are better higher, and times lower. Of other units nothing is known.
    pub fn of_unit(unit: &str) -> Option<Self> {
        match unit {
            "ns" | "us" | "ms" | "s" => Some(Self::Lower),
            "IOPS" | "Mpps" => Some(Self::Higher),
            _ => unit.contains("/s").then_some(Self::Higher),
        }
    }
}

/// Samples, counted by their value. They are never written out one by one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// That of the values; none if the file does not say.
    pub unit: Option<String>,
    /// Each value that occurred, in rising order, and how often.
    pub bins: Vec<(f64, u64)>,
    /// How many more samples lay beyond the last bin that the tool had.
    pub overflows: u64,
    /// The value from which on the tool counted a sample as an overflow, if that is known.
    pub limit: Option<f64>,
    /// The largest sample, which may be an overflow.
    pub max: f64,
}

impl Histogram {
    /// How many samples there are, with the overflows.
    pub fn samples(&self) -> u64 {
        (self.bins.iter()).fold(self.overflows, |sum, bin| sum.saturating_add(bin.1))
    }
}

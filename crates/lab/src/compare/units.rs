//! Brings two sides to the same units, aloud, or refuses them.

use std::collections::{BTreeMap, BTreeSet};

use skvm_display::number::rounded;
use skvm_display::text::printable;

use super::Error;
use crate::reading::{Histogram, Reading, Value};

/// Units of one kind, each with its size in the smallest.
const KINDS: [&[(&str, f64)]; 3] = [
    &[("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)],
    &[
        ("bit/s", 1.0),
        ("kbit/s", 1e3),
        ("Mbit/s", 1e6),
        ("Gbit/s", 1e9),
        ("byte/s", 8.0),
        ("B/s", 8.0),
        ("KiB/s", 8192.0),
        ("MiB/s", 8_388_608.0),
    ],
    &[("1/s", 1.0), ("IOPS", 1.0), ("Mpps", 1e6)],
];
/// Files that state no unit and lie this many times apart are more likely in two units than one.
const SUSPECT: f64 = 100.0;
/// The typical sample, as the importers name it.
const TYPICAL: [&str; 3] = ["value_p50", "latency_p50", "latency_avg"];

/// Converts every figure to the unit that it first has, and says what was done or assumed.
pub fn unify(sides: [&mut [Reading]; 2], is_one_unit: bool) -> Result<Vec<String>, Error> {
    let mut notes = BTreeSet::new();
    let typical = sides.each_ref().map(|side| side.iter().find_map(unitless));
    if let [Some(a), Some(b)] = typical {
        let factor = (a / b).abs().max((b / a).abs());
        if !is_one_unit && factor.is_finite() && factor >= SUSPECT {
            return Err(Error::Apart(rounded(factor)));
        }
        notes.insert("Neither side states a unit; both are taken to have the same.".to_owned());
    }
    // The samples' unit is kept under no name.
    let mut units = BTreeMap::<Option<String>, String>::new();
    for (side, readings) in ["A", "B"].into_iter().zip(sides) {
        let mut sizes = |name: Option<&String>, unit: &mut String| {
            let first = units.entry(name.cloned()).or_insert_with(|| unit.clone());
            if first == unit {
                return Ok(None);
            }
            let sizes = sizes(unit, first).ok_or_else(|| mismatch(name, first, side, unit))?;
            notes.insert(format!("{side} was converted from {unit} to {first}."));
            if name.is_none() {
                notes.insert(ROUNDING.to_owned());
            }
            unit.clone_from(first);
            Ok::<_, Error>(Some(sizes))
        };
        for reading in readings {
            if let Some(histogram) = &mut reading.histogram {
                let unit = histogram.unit.get_or_insert_default();
                if let Some(sizes) = sizes(None, unit)? {
                    convert(histogram, sizes);
                }
            }
            for (name, metric) in &mut reading.metrics {
                if let Value::Number(number) = &mut metric.value
                    && let Some([from, to]) = sizes(Some(name), &mut metric.unit)?
                {
                    *number = *number * from / to;
                }
            }
        }
    }
    Ok(Vec::from_iter(notes))
}

const ROUNDING: &str = "Tools round samples down to their bins, so a difference of less than \
    the coarser side's bin may be only that.";

fn unitless(reading: &Reading) -> Option<f64> {
    let name = TYPICAL
        .into_iter()
        .find(|it| reading.metrics.contains_key(*it))?;
    reading
        .number(name)
        .filter(|_| reading.metrics[name].unit.is_empty())
}

fn sizes(from: &str, to: &str) -> Option<[f64; 2]> {
    KINDS.iter().find_map(|kind| {
        let size = |unit| kind.iter().find(|it| it.0 == unit).map(|it| it.1);
        Some([size(from)?, size(to)?])
    })
}

fn mismatch(name: Option<&String>, first: &str, side: &'static str, unit: &str) -> Error {
    match (first, unit) {
        (known, "") | ("", known) => Error::NoUnit(printable(known)),
        _ => Error::Units {
            figure: name.map_or("samples".to_owned(), |name| printable(name)),
            side,
            units: [unit, first].map(printable),
        },
    }
}

fn convert(histogram: &mut Histogram, [from, to]: [f64; 2]) {
    let values = histogram.bins.iter_mut().map(|bin| &mut bin.0);
    for value in values
        .chain(&mut histogram.limit)
        .chain([&mut histogram.max])
    {
        *value = *value * from / to;
    }
}

//! The histogram of `-h` and `-H`.

use std::collections::BTreeMap;

use crate::import::Fault;
use crate::import::latency::{self, Tally, counts, total};
use crate::reading::Reading;

/// Reads from the line after `# Histogram` to the counts of overflows.
pub fn read<'a>(
    lines: &mut impl Iterator<Item = &'a str>,
    shown: Option<&'static str>,
) -> Result<Reading, Fault> {
    let (mut rows, mut footer) = (Vec::new(), BTreeMap::new());
    for line in lines.take_while(|line| *line != "# Histogram") {
        if let Some((label, figures)) = line.strip_prefix("# ").and_then(|it| it.split_once(':')) {
            footer.insert(label, figures);
            if label == "Histogram Overflows" {
                break;
            }
        } else if line.starts_with(|c: char| c.is_ascii_digit()) {
            rows.push(line);
        }
    }
    let figures = |label: &str, least: usize| {
        // Each is padded to five digits.
        let whole = footer
            .get(label)
            .filter(|it| it.split_whitespace().all(|it| it.len() >= 5));
        let figures = whole.map(|it| counts(it)).transpose()?;
        (figures.filter(|it| it.len() >= least))
            .ok_or_else(|| Fault::lacks(&format!("the line # {label}")))
    };
    let minima = figures("Min Latencies", 1)?;
    // `-H` adds a column of sums to all but the minima and the means.
    let threads = minima.len();
    let (means, maxima) = (
        figures("Avg Latencies", threads)?,
        figures("Max Latencies", threads)?,
    );
    let overflows = figures("Histogram Overflows", threads)?;

    let (mut tally, mut in_bins, mut last) = (Tally::default(), vec![0u64; threads], None);
    for line in rows {
        let row = counts(line)?;
        if !(threads + 1..=threads + 2).contains(&row.len()) || last >= Some(row[0]) {
            return Err(Fault::line(line));
        }
        last = Some(row[0]);
        tally.add(row[0], total(&row[1..=threads]));
        for (sum, count) in in_bins.iter_mut().zip(&row[1..]) {
            *sum = sum.saturating_add(*count);
        }
    }
    // Later versions leave out the total, and the empty bins.
    let dense = footer.contains_key("Total");
    if dense && figures("Total", threads)?[..threads] != in_bins {
        return Err(Fault::edited("its bins do not add up to its # Total"));
    }

    let samples: Vec<_> = (in_bins.iter().zip(&overflows))
        .map(|(a, b)| a.saturating_add(*b))
        .collect();
    let active = minima.iter().zip(&samples).filter(|it| *it.1 > 0);
    let min = active.map(|it| *it.0).min().unwrap_or(0) as f64;
    let mut histogram = tally.histogram(super::unit(shown, min));
    histogram.overflows = total(&overflows[..threads]);
    histogram.limit = last.filter(|_| dense).map(|it| it as f64 + 1.0);
    histogram.max = maxima
        .iter()
        .fold(histogram.max, |max, it| max.max(*it as f64));

    let mut reading = Reading::default();
    reading.set("threads", threads as f64, "count");
    reading.set("samples_in_bins", total(&in_bins) as f64, "count");
    let sum: f64 = means
        .iter()
        .zip(&samples)
        .map(|(mean, n)| *mean as f64 * *n as f64)
        .sum();
    let unit = histogram.unit.as_deref().unwrap_or_default();
    reading.set("latency_avg", sum / total(&samples) as f64, unit);
    latency::attach(&mut reading, histogram, min);
    Ok(reading)
}

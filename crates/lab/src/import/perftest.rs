//! perftest's tests of bandwidth and of latency, such as `ib_write_bw`.

use std::collections::{BTreeMap, BTreeSet};

use super::Fault;
use super::scan::{fixed, number, words};
use crate::reading::Reading;

/// A metric's name and unit, for each column after the size and the count of iterations.
type Columns = Vec<Option<(&'static str, &'static str)>>;
/// The figures of each size of message.
type Sizes = BTreeMap<u64, Vec<(&'static str, f64, &'static str)>>;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let (mut runs, mut seen) = (Vec::<Sizes>::new(), BTreeSet::new());
    let (mut columns, mut has_row, mut closed) = (None, true, true);
    for line in text.lines().map(str::trim) {
        let words = words(line);
        if line.starts_with("#bytes") && line.contains("#iterations") {
            (columns, has_row) = (Some(heading(line)), false);
        } else if line.ends_with(" BW Test") || line.ends_with(" Latency Test") {
            has_row &= !["RDMA_", "Send ", "Atomic "]
                .iter()
                .any(|it| line.starts_with(it));
        } else if line.starts_with("-----") {
            closed = true;
        } else if let Some(columns) = &columns
            && words.len() > 1
            && words.iter().all(|it| number(it).is_some())
        {
            let size = words[0]
                .parse()
                .ok()
                .filter(|_| words.len() == columns.len() + 2);
            let size = size.ok_or_else(|| Fault::lacks("a figure of a row"))?;
            (has_row, closed) = (true, false);
            // Server and client print the same row of bandwidth.
            if !seen.insert(words.clone()) {
                continue;
            }
            let named = columns.iter().zip(&words[2..]);
            let row: Vec<_> = named
                .filter_map(|(column, it)| Some(((*column)?.0, fixed(it, 2)?, (*column)?.1)))
                .collect();
            let kind =
                |row: &[(&'static str, f64, &'static str)]| row.first().map(|it| (it.0, it.2));
            match runs.last_mut() {
                Some(run)
                    if !run.contains_key(&size)
                        && run.values().next().map(|it| kind(it)) == Some(kind(&row)) =>
                {
                    run.insert(size, row);
                }
                _ => runs.push([(size, row)].into()),
            }
        }
    }
    match has_row && closed {
        true => Ok(runs.iter().map(reading).collect()),
        false => Err(Fault::lacks("the end of its table")),
    }
}

fn heading(line: &str) -> Columns {
    let (_, names) = line.split_once("#iterations").unwrap_or_default();
    let columns = names.split_inclusive(']').map(|column| {
        let (name, unit) = column.trim().split_once('[').unwrap_or((column.trim(), ""));
        let name = match name.trim() {
            "BW peak" => "bw_peak",
            "BW average" => "bw_average",
            "MsgRate" => "msg_rate",
            "t_min" => "latency_min",
            "t_max" => "latency_max",
            "t_typical" => "latency_p50",
            "t_avg" => "latency_avg",
            "99% percentile" => "latency_p99",
            "99.9% percentile" => "latency_p99.9",
            _ => return None,
        };
        let unit = match unit {
            // Its megabytes have always been 2^20 bytes. Only later versions say so.
            "MB/sec]" => "MiB/s (printed MB/sec)",
            "MiB/sec]" => "MiB/s",
            "Gb/sec]" => "Gbit/s",
            "Mpps]" => "Mpps",
            "usec]" => "us",
            "cycles]" => "cycles",
            _ => return None,
        };
        Some((name, unit))
    });
    columns.collect()
}

fn reading(sizes: &Sizes) -> Reading {
    let mut reading = Reading::default();
    reading.set("message_sizes", sizes.len() as f64, "count");
    for (size, row) in sizes {
        for (name, figure, unit) in row {
            let full = match name.starts_with("latency") && sizes.len() == 1 {
                true => (*name).to_owned(),
                false => format!("{name}[{size}]"),
            };
            reading.set(&full, *figure, unit);
            // Bandwidth is at its best with the largest message, and latency with the smallest.
            match *name {
                "bw_average" => reading.headline = Some(full),
                "latency_p50" | "latency_avg" => _ = reading.headline.get_or_insert(full),
                _ => {}
            }
        }
    }
    reading
}

//! The figures of `skvm demo rdma`, as two tables or as JSON.

use std::fmt::{self, Display};

use serde::Serialize;
use skvm_host::cpu::Cpu;

use super::report::Driver;
use crate::table::Table;

/// The version of the JSON document.
pub const SCHEMA: u32 = 1;

/// A run in which every program succeeded.
#[derive(Serialize)]
pub struct Report {
    /// See [`SCHEMA`].
    pub schema: u32,
    /// The release of the guests' kernel.
    pub kernel: String,
    /// The CPU of the I/O core.
    pub io_core: Cpu,
    /// What the guests ran on.
    pub driver: Driver,
    /// The two guests, which both poll, had to share a CPU.
    pub scheduler_bound: bool,
    /// From `ib_write_bw`.
    pub bandwidth: Vec<Bandwidth>,
    /// From `ib_write_lat`.
    pub latency: Vec<Latency>,
}

/// The mean rate of writes of one size.
#[derive(Serialize)]
pub struct Bandwidth {
    pub bytes: u32,
    pub bytes_per_second: f64,
    pub messages_per_second: f64,
}

/// Half the round trip of writes of one size.
#[derive(Serialize)]
pub struct Latency {
    pub bytes: u32,
    pub least_seconds: f64,
    pub typical_seconds: f64,
    pub most_seconds: f64,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let emulated = matches!(self.driver, Driver::Emulated);
        let guests = if emulated {
            "emulated guests"
        } else {
            "KVM guests"
        };

        let mut table = Table::new(["BYTES", "MB/s", "WRITES/s"]);
        for row in &self.bandwidth {
            let megabytes = format!("{:.1}", row.bytes_per_second / 1e6);
            table.row([&row.bytes, &megabytes, &row.messages_per_second.round()]);
        }
        writeln!(f, "\nib_write_bw between {guests}\n{table}")?;

        let mut table = Table::new(["BYTES", "LEAST µs", "TYPICAL µs", "MOST µs"]);
        for row in &self.latency {
            let [least, typical, most] = [row.least_seconds, row.typical_seconds, row.most_seconds]
                .map(|seconds| format!("{:.1}", seconds * 1e6));
            table.row([&row.bytes, &least, &typical, &most]);
        }
        let bound = if self.scheduler_bound {
            ", bound by the scheduler"
        } else {
            ""
        };
        writeln!(f, "\nib_write_lat between {guests}{bound}\n{table}")?;

        write!(
            f,
            "\nOne I/O core, on CPU {}, served all this.",
            self.io_core
        )?;
        if emulated {
            write!(
                f,
                "\nAn emulated guest posts small writes only as fast as its slow CPU can."
            )?;
        }
        if self.scheduler_bound {
            write!(
                f,
                "\nBoth guests poll on one CPU, so each latency is a time slice of the host's."
            )?;
        }
        Ok(())
    }
}

//! `skvm-bench`: measures skvm beside its peers. `make bench` runs it.

mod audit;
mod bench;
mod blk;
mod blk_peers;
mod cache_leak;
mod cache_monitor;
mod cache_simulated;
mod cache_traces;
mod calibrate;
mod compare;
mod crowd;
mod demo;
mod figures;
mod footprint;
mod guard;
mod huge_pages;
mod image;
mod lab_pages;
mod live;
mod machine;
mod modelled;
mod net;
mod open_vswitch;
mod pairs;
mod rdma;
mod rdma_guests;
mod receive;
mod report;
mod restart;
mod round_trip;
mod row;
mod taps;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::bench::Bench;
use crate::machine::Machine;
use crate::report::Report;
use crate::row::Row;

/// Measures skvm beside DPDK, Open vSwitch, vhost-net, qemu-storage-daemon and fio
///
/// The back end gets one CPU, and an independent front end another. skvm and its peer take
/// turns in short slices, and each pair of slices gives one ratio, so that a machine whose speed
/// drifts treats both alike. The report is a Markdown table with the median ratios and their
/// quartiles. As root, it reserves huge pages for DPDK while it runs.
#[derive(Parser)]
#[command(
    max_term_width = 100,
    after_help = "Exit status: 0 every target met, 1 one missed, 2 bad usage, 3 a row failed."
)]
struct Options {
    /// The rows to measure, by the start of their names, such as net-64 [default: all]
    #[arg(value_name = "ROW")]
    rows: Vec<String>,
    /// Print the names of the rows, and measure nothing
    #[arg(long)]
    list: bool,
    /// Measure the daemon's costs, and print them as a file for `skvm model --costs`
    #[arg(long, conflicts_with_all = ["rows", "list", "json"])]
    calibrate: bool,
    /// Pairs of slices for each row
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The measured time of one slice, in milliseconds
    #[arg(long, value_name = "MS", default_value_t = 150, value_parser = clap::value_parser!(u64).range(10..))]
    slice: u64,
    /// The skvm to measure [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    skvm: Option<PathBuf>,
    /// Compare rates with this other build of skvm, instead of with the usual peers
    #[arg(long, value_name = "PATH")]
    peer_skvm: Option<PathBuf>,
    /// Have the network front end ask for VIRTIO_F_IN_ORDER
    #[arg(long)]
    in_order: bool,
    /// Keep DPDK's memory, and so the guests', on ordinary pages
    #[arg(long)]
    no_huge_pages: bool,
    /// The CPU of the back ends
    #[arg(long, value_name = "CPU", default_value_t = 1)]
    back_cpu: usize,
    /// The CPU of the front ends
    #[arg(long, value_name = "CPU", default_value_t = 0)]
    front_cpu: usize,
    /// Where to put the disk image, on a real file system [default: beside this program]
    #[arg(long, value_name = "DIR")]
    image_dir: Option<PathBuf>,
    /// A folder of real counter traces, for the cache-traces rows [default: $SKVM_CACHE_TRACES]
    #[arg(long, value_name = "DIR")]
    cache_traces: Option<PathBuf>,
    /// Print one JSON document instead of the table
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut rows = Row::select(&options.rows).unwrap_or_else(|why| bad_usage(&why));
    cache_traces::skip_without_folder(&options, &mut rows);
    if options.back_cpu == options.front_cpu {
        bad_usage("the back end and the front end both poll; give them different CPUs");
    }
    run(options, &rows).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(3)
    })
}

fn bad_usage(why: &str) -> ! {
    Options::command()
        .error(clap::error::ErrorKind::InvalidValue, why)
        .exit()
}

fn run(options: Options, rows: &[Row]) -> io::Result<ExitCode> {
    if options.list {
        let names: Vec<_> = rows.iter().map(|row| row.name()).collect();
        writeln!(io::stdout(), "{}", names.join("\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    if options.calibrate {
        let costs = calibrate::calibrate(&Bench::new(options, false)?)?;
        write!(io::stdout(), "{}", costs.to_toml())?;
        return Ok(ExitCode::SUCCESS);
    }
    let bench = Bench::new(options, rows.iter().any(|row| row.heading().uses_dpdk))?;
    let mut report = Report::new(Machine::describe(&bench));
    for (index, &row) in rows.iter().enumerate() {
        eprintln!("[{}/{}] {}", index + 1, rows.len(), row.name());
        let outcome = row.measure(&bench);
        bench.check_interrupt()?;
        if let Err(error) = &outcome {
            eprintln!("{} failed: {error}", row.name());
        }
        report.add(row, outcome, bench.options.peer_skvm.is_some());
    }
    if bench.options.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    Ok(report.exit_code())
}

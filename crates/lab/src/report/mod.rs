//! An analysis as a terminal's table, a web page, a plot or CSV; and stored runs as files.

mod csv;
pub mod export;
mod figures;
pub(crate) mod latency;
pub(crate) mod page;
mod sheet;
mod terminal;
pub mod words;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use skvm_display::plot::{self, PlotFile};

pub use self::csv::csv;
pub use self::page::html;
pub use self::terminal::list;
use crate::analysis::Analysis;
use crate::store::{self, Store};

/// Why a report could not be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The database could not be read.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// A plot could not be drawn or saved.
    #[error(transparent)]
    Plot(#[from] plot::Error),
    /// There is nothing to draw.
    #[error("campaign {0} has no figure to plot; choose a metric with --metric, or run its cases")]
    NoPlot(i64),
    /// A page could not be filled in.
    #[error("cannot make a page: {0}")]
    Page(#[from] minijinja::Error),
    /// A file could not be written.
    #[error("cannot write {0}: {1}; check that its folder exists and that you may write there")]
    File(PathBuf, io::Error),
    /// The file is a database.
    #[error("{0} is a database, which the report would destroy; name another file")]
    Database(PathBuf),
    /// A stream could not be written.
    #[error("cannot write the runs: {0}")]
    Stream(#[from] io::Error),
}

/// Writes the report as one web page, with no script and nothing to fetch.
pub fn save_html(store: &Store, analysis: &Analysis, path: &Path) -> Result<(), Error> {
    save(path, html(store, analysis)?.as_bytes())
}

/// Writes a row for each case that was measured.
pub fn save_csv(analysis: &Analysis, path: &Path) -> Result<(), Error> {
    save(path, &csv(analysis)?)
}

/// Writes the plots of all workloads as one picture.
pub fn save_plot(analysis: &Analysis, file: &PlotFile) -> Result<(), Error> {
    let figure = figures::whole(analysis).ok_or(Error::NoPlot(analysis.campaign.id))?;
    Ok(figure.save(file)?)
}

fn save(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    // By name and not by content: to open and close a database's file would drop SQLite's locks.
    let mut log = fs::canonicalize(path)
        .unwrap_or_else(|_| path.to_owned())
        .into_os_string();
    log.push("-wal");
    if Path::new(&log).exists() {
        return Err(Error::Database(path.to_owned()));
    }
    fs::write(path, bytes).map_err(|error| Error::File(path.to_owned(), error))
}

//! A file of the samples that a manager saw, and of what it decided.
//!
//! Each line is one JSON value. The first is the [`Header`], and each further one is a sample with
//! its decision. Lines hold no names, only arrays, so that an hour stays small. `docs/model.md`
//! gives the layout. An object between them names the devices that a reload has added.

mod line;

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufWriter, Read, Write};

use serde::{Deserialize, Serialize};
use skvm_control::positions::MAX_POSITIONS;
use skvm_control::sample::{Change, Sample};
use skvm_host::cpu::MAX_CPUS;

use self::line::Line;
use crate::{Decision, Kind, Settings};

const FORMAT: &str = "skvm-recording";
const VERSION: u32 = 1;
/// The longest line, in bytes: room for 100,000 queues.
pub const LONGEST_LINE: u64 = 16 << 20;

/// What holds for a whole recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The version of skvm that wrote it. Another version may decide otherwise.
    pub skvm: String,
    /// The manager's settings.
    pub settings: Settings,
    /// The devices' names, in the order that numbers them.
    pub devices: Vec<String>,
}

/// A decision as it was taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Taken {
    /// What sort it was.
    pub kind: Kind,
    /// The change that was asked for.
    pub change: Change,
    /// The reason, in words.
    pub reason: String,
}

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The first line is not a recording's.
    #[error("it is not a recording; `skvm serve --record FILE` writes one")]
    NotARecording,
    /// It is of another version.
    #[error(
        "its format has version {0}, and this skvm reads {VERSION}; use the skvm that wrote it"
    )]
    Version(u32),
    /// This line is longer than [`LONGEST_LINE`].
    #[error("line {0} is longer than {LONGEST_LINE} bytes; cut the file off before it")]
    TooLong(u64),
    /// This line is wrong.
    #[error("line {0} is damaged: {1}; cut the file off before it")]
    Damaged(u64, String),
}

#[derive(Serialize, Deserialize)]
struct FirstLine<T> {
    format: String,
    version: u32,
    #[serde(flatten)]
    header: T,
}

/// Positions, each with the name of the device that has it from this line on.
#[derive(Serialize, Deserialize)]
struct Names {
    devices: BTreeMap<u32, String>,
}

/// Writes a recording, through a buffer of its own.
pub struct Writer<W: Write>(BufWriter<W>);

impl<W: Write> Writer<W> {
    /// Writes the header. A replay starts with an empty [`Memory`](crate::Memory), so every
    /// sample that the manager gets must follow.
    pub fn new(out: W, settings: &Settings, devices: &[String]) -> io::Result<Self> {
        let mut writer = Self(BufWriter::with_capacity(1 << 16, out));
        writer.line(&FirstLine {
            format: FORMAT.to_owned(),
            version: VERSION,
            header: Header {
                skvm: env!("CARGO_PKG_VERSION").to_owned(),
                settings: *settings,
                devices: devices.to_vec(),
            },
        })?;
        writer.flush()?;
        Ok(writer)
    }

    /// Adds a sample, and what was decided on it.
    pub fn record(&mut self, sample: &Sample, decision: Option<&Decision>) -> io::Result<()> {
        self.line(&Line::new(sample, decision))
    }

    /// Notes that these positions have these devices from now on.
    pub fn rename(&mut self, devices: BTreeMap<u32, String>) -> io::Result<()> {
        self.line(&Names { devices })
    }

    /// Writes out all that is buffered.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, value)?;
        self.0.write_all(b"\n")
    }
}

/// Reads a recording one sample at a time, so its length has no limit.
pub struct Reader<R> {
    lines: Lines<R>,
    header: Header,
    /// What the lines so far have changed about the header's devices.
    renamed: BTreeMap<u32, String>,
    is_cut_short: bool,
}

struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// Reads the next line that is not blank. False at the end.
    fn advance(&mut self) -> Result<bool, Error> {
        loop {
            self.line.clear();
            self.number += 1;
            let mut input = (&mut self.input).take(LONGEST_LINE + 1);
            match input.read_until(b'\n', &mut self.line)? as u64 {
                0 => return Ok(false),
                length if length > LONGEST_LINE => return Err(Error::TooLong(self.number)),
                _ if self.line.trim_ascii().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }

    fn damaged(&self, error: &serde_json::Error) -> Error {
        // Each line is parsed by itself, so serde's own line number is always 1.
        let text = error.to_string();
        let what = text.split(" at line ").next().unwrap_or_default();
        let what = what.chars().take(100).flat_map(char::escape_debug);
        Error::Damaged(self.number, what.collect())
    }
}

impl<R: BufRead> Reader<R> {
    /// Reads the header.
    pub fn new(input: R) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Rest {}
        let mut lines = Lines {
            input,
            line: Vec::new(),
            number: 0,
        };
        match lines.advance() {
            Ok(false) | Err(Error::TooLong(_)) => return Err(Error::NotARecording),
            other => other?,
        };
        let line = lines
            .line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&lines.line);
        match serde_json::from_slice::<FirstLine<Rest>>(line) {
            Ok(first) if first.format == FORMAT && first.version == VERSION => {}
            Ok(first) if first.format == FORMAT => return Err(Error::Version(first.version)),
            _ => return Err(Error::NotARecording),
        }
        let header = serde_json::from_slice(line).map_err(|error| lines.damaged(&error))?;
        Ok(Self {
            lines,
            header,
            renamed: BTreeMap::new(),
            is_cut_short: false,
        })
    }

    /// What holds for the whole recording.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The name of the device that has `position` as of the latest sample.
    pub fn name(&self, position: u32) -> Option<&str> {
        let first = self.header.devices.get(position as usize);
        self.renamed.get(&position).or(first).map(String::as_str)
    }

    /// Whether the last line was incomplete, as after a crash, and so was left out.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    /// The next sample and the decision taken on it; `None` at the end.
    pub fn read(&mut self) -> Result<Option<(Sample, Option<Taken>)>, Error> {
        loop {
            if !self.lines.advance()? {
                return Ok(None);
            }
            let line = self.lines.line.trim_ascii();
            let names = line.starts_with(b"{").then(|| serde_json::from_slice(line));
            let Some(Ok(Names { mut devices })) = names else {
                break;
            };
            devices.retain(|&position, _| (position as usize) < MAX_POSITIONS);
            self.renamed.extend(devices);
        }
        match serde_json::from_slice::<Line>(&self.lines.line) {
            Ok(line) if line.cpus() > MAX_CPUS => Err(Error::Damaged(
                self.lines.number,
                format!("it has over {MAX_CPUS} CPUs"),
            )),
            Ok(line) => Ok(Some(line.unpack())),
            Err(_) if !self.lines.line.ends_with(b"\n") => {
                self.is_cut_short = true;
                Ok(None)
            }
            Err(error) => Err(self.lines.damaged(&error)),
        }
    }
}

//! What can be wrong with a config. Each message is one line, and ends in the cure.

use std::io;
use std::path::PathBuf;

use skvm_host::cpu::{Cpu, ListError};

use super::{COMPAT, MAX_DEVICES, MAX_FILE_LEN, MAX_FILES, MAX_SWITCHES, MacError, VERSION};

/// Why a config was not loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file cannot be read.
    #[error("cannot read {}: {}; name a readable config file with --config", .0.display(), .1)]
    Read(PathBuf, io::Error),
    /// The file is over [`MAX_FILE_LEN`].
    #[error("{} is larger than a config may be, {} MiB; is it the right file?", .0.display(), MAX_FILE_LEN >> 20)]
    TooLarge(PathBuf),
    /// A drop-in file, or their folder, cannot be read.
    #[error("cannot read {}: {}; make it readable, or move it away", .0.display(), .1)]
    ReadFurther(PathBuf, io::Error),
    /// With this file, the config is over [`MAX_FILE_LEN`].
    #[error("with {}, the config's files are over {} MiB together; give some devices to another daemon", .0.display(), MAX_FILE_LEN >> 20)]
    TooLargeTogether(PathBuf),
    /// The folder has over [`MAX_FILES`] entries.
    #[error("{} holds over {MAX_FILES} files; clear it out", .0.display())]
    TooManyFiles(PathBuf),
    /// The file of an added device may not be the daemon's own work.
    #[error("{} could have been written by another user than the daemon's; remove it, and use `skvm device add`", .0.display())]
    Foreign(PathBuf),
    /// The device is in this file of the operator's, which `skvm device` does not change.
    #[error("{:?} is defined in {}; edit that file, and run `skvm reload`", .0, .1.display())]
    NotAdded(String, PathBuf),
    /// A key on the command line is wrong.
    #[error("{subject}: {problem}")]
    Key {
        /// The key and its value.
        subject: String,
        /// What is wrong with that.
        problem: Box<Problem>,
    },
    /// The host's CPUs are unknown, so the pool cannot be checked.
    #[error("cannot list the CPUs: {0}; mount /sys")]
    Cpus(io::Error),
    /// A line of the file is wrong.
    #[error("{}:{line}: {subject}: {problem}", path.display())]
    Mistake {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
        /// What the line says, such as `mtu = 12`.
        subject: String,
        /// What is wrong with that.
        problem: Box<Problem>,
    },
}

/// What is wrong with one line.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The bytes are no text.
    #[error("this is not UTF-8 or UTF-16 text; save the file as UTF-8")]
    Encoding,
    /// The text is no TOML.
    #[error("invalid TOML: {0}")]
    Syntax(String),
    /// The file is for a later skvm.
    #[error("this skvm reads configs of version {VERSION}; upgrade skvm")]
    LaterVersion,
    /// The features of a later skvm are asked for.
    #[error("this skvm offers features up to `compat = {COMPAT}`; upgrade skvm, or lower the key")]
    LaterCompat,
    /// The key is not known, but is close to this one.
    #[error("unknown key; did you mean `{0}`?")]
    Misspelt(&'static str),
    /// The key is not known here, but is in this part of the file.
    #[error("unknown key here; move it {0}")]
    Misplaced(String),
    /// The key is not known; these are.
    #[error("unknown key; remove it, or use one of: {}", .0.join(", "))]
    UnknownKey(&'static [&'static str]),
    /// The table lacks this key, which has no default.
    #[error("`{0}` is missing; add it to this table")]
    Missing(&'static str),
    /// The value is not what is described here.
    #[error("expected {0}")]
    Expected(&'static str),
    /// A table has the wrong brackets, or is a plain value.
    #[error("expected a table; start it with the line {0}")]
    NotTable(&'static str),
    /// The value is no whole number within these bounds.
    #[error("expected a whole number from {0} to {1}, without quotes")]
    Range(i64, i64),
    /// The name is no plain file name, because it does this.
    #[error("a name must be a plain file name, but this one {0}; choose one such as \"web1\"")]
    Name(&'static str),
    /// The value must be unique, and an earlier line has it.
    #[error("duplicate {what}, first used on line {first}; give each its own")]
    Duplicate {
        /// What kind of value it is.
        what: &'static str,
        /// The line of its first use.
        first: usize,
    },
    /// The value must be unique, and another file has it.
    #[error("duplicate {what}, also used at {}:{line}; give each its own", path.display())]
    DuplicateElsewhere {
        /// What kind of value it is.
        what: &'static str,
        /// The other file.
        path: PathBuf,
        /// Its line.
        line: usize,
    },
    /// The value contradicts another key.
    #[error("cannot go with {other} on line {line}, since {why}; change or remove one of them")]
    Conflict {
        /// The other key and its value.
        other: String,
        /// Their line.
        line: usize,
        /// Why both cannot hold.
        why: &'static str,
    },
    /// The value is no MAC address.
    #[error(transparent)]
    Mac(#[from] MacError),
    /// No NIC can have an address of this kind.
    #[error("a NIC cannot have {0} address; use a unicast one, such as \"52:54:00:12:34:56\"")]
    NotUnicast(&'static str),
    /// The value is no CPU list.
    #[error(transparent)]
    CpuList(#[from] ListError),
    /// The pool has a CPU that the host lacks.
    #[error("CPU {0} does not exist; choose from {1}")]
    NoSuchCpu(Cpu, String),
    /// `min` is above the size of the pool.
    #[error("more I/O cores than the pool has CPUs, which is {0}; lower `min` or widen `pool`")]
    PoolTooSmall(usize),
    /// The same, once the cache guard has its CPUs.
    #[error(
        "more I/O cores than the pool has CPUs beside the guard's `spare_cpus`, which is {0}; lower `min`, widen `pool`, or give the guard other CPUs"
    )]
    PoolIsSpare(usize),
    /// No switch has this name; the one given here is the nearest.
    #[error("no such switch; add a [[switch]] of that name, or use another, such as {0:?}")]
    NoSuchSwitch(String),
    /// No group has this name.
    #[error("no such group; create it, or give a group's number")]
    NoSuchGroup,
    /// No user has this name.
    #[error("no such user; create it, or give a number that no account has")]
    NoSuchUser,
    /// The users or groups cannot be searched.
    #[error("cannot look it up: {0}; give its number")]
    Lookup(io::Error),
    /// A socket's path does not fit in a Unix socket address.
    #[error(
        "the socket path {} is too long, {} bytes where Linux allows {limit}; shorten `run_dir` or the name",
        path.display(), path.as_os_str().len()
    )]
    SocketTooLong {
        /// The path.
        path: PathBuf,
        /// The most bytes.
        limit: usize,
    },
    /// There are more than [`MAX_DEVICES`].
    #[error("one daemon serves at most {MAX_DEVICES} devices; give the rest to another")]
    TooManyDevices,
    /// There are more than [`MAX_SWITCHES`].
    #[error("one daemon has at most {MAX_SWITCHES} switches; keep NICs apart with `vlan` instead")]
    TooManySwitches,
}

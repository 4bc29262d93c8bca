//! TOML tables and values that know their place in the file.
//!
//! Serde would lose the place of a value as soon as it is read, and most checks come later.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;

use skvm_host::cpu::{self, Cpu};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::Source;
use super::{Error, Problem};
use crate::spelling::nearest;

/// The longest name of a file on Linux.
const MAX_NAME_LEN: usize = 255;

/// A kind of table, and the keys that it may have.
pub(super) struct Section {
    header: &'static str,
    keys: &'static [&'static str],
}

pub(super) const TOP: Section = Section {
    header: "",
    keys: &[
        "version",
        "run_dir",
        "socket_group",
        "worker_user",
        "compat",
        "cores",
        "placement",
        "metrics",
        "fabric",
        "vm",
        "switch",
        "net",
        "disk",
        "rdma",
        "audit",
        "guard",
    ],
};
pub(super) const DROP_IN: Section = Section {
    header: "",
    keys: &[
        "version", "vm", "switch", "net", "disk", "rdma", "audit", "guard",
    ],
};
pub(super) const CORES: Section = Section {
    header: "[cores]",
    keys: &["pool", "min", "max", "poll_us", "aim", "target_delay_us"],
};
pub(super) const PLACEMENT: Section = Section {
    header: "[placement]",
    keys: &["scope", "vhost_cores"],
};
pub(super) const METRICS: Section = Section {
    header: "[metrics]",
    keys: &["enabled", "listen"],
};
pub(super) const FABRIC: Section = Section {
    header: "[fabric]",
    keys: &[
        "listen",
        "peers",
        "secret_file",
        "transport",
        "device",
        "gid_index",
    ],
};
pub(super) const AUDIT: Section = Section {
    header: "[audit]",
    keys: &["realtime_cpus", "waiver"],
};
pub(super) const WAIVER: Section = Section {
    header: "[[audit.waiver]]",
    keys: &["finding", "subject", "vms", "reason", "until"],
};
pub(super) const GUARD: Section = Section {
    header: "[guard]",
    keys: &["throttle", "sriov", "function", "cache"],
};
pub(super) const CACHE: Section = Section {
    header: "[guard.cache]",
    keys: &[
        "mode",
        "protect",
        "scope",
        "responses",
        "hold_seconds",
        "hook",
        "detector",
        "baseline",
        "period_us",
        "events",
        "probe",
        "record",
        "replay",
        "spare_cpus",
        "level",
        "noise_lines",
        "noise_sets",
        "noise_percent",
        "throttle_percent",
        "remap_seconds",
    ],
};
pub(super) const SRIOV: Section = Section {
    header: "[guard.sriov]",
    keys: &["slice_us", "poll_ms"],
};
pub(super) const FUNCTION: Section = Section {
    header: "[[guard.function]]",
    keys: &[
        "name",
        "address",
        "counter",
        "vm",
        "writes_per_second",
        "burst_writes",
        "action",
    ],
};
pub(super) const COUNTER: Section = Section {
    header: "[guard.function.counter]",
    keys: &[
        "file",
        "statistic",
        "interface",
        "perf",
        "trace",
        "range",
        "monitor",
        "vf",
    ],
};
pub(super) const VM: Section = Section {
    header: "[[vm]]",
    keys: &["name", "tenant", "pid"],
};
pub(super) const SWITCH: Section = Section {
    header: "[[switch]]",
    keys: &["name", "uplink", "uplink_type", "uplink_queues"],
};
pub(super) const NET: Section = Section {
    header: "[[net]]",
    keys: &[
        "name",
        "mac",
        "connect",
        "switch",
        "tap",
        "xdp",
        "xdp_queue",
        "zero_copy_receive",
        "queues",
        "mtu",
        "vlan",
        "trunk",
        "mac_filter",
        "allowed_macs",
        "checksum_offload",
        "segmentation_offload",
        "ring",
        "weight",
        "max_tx_packets_per_second",
        "max_tx_bytes_per_second",
        "burn_cycles",
    ],
};
pub(super) const DISK: Section = Section {
    header: "[[disk]]",
    keys: &[
        "name",
        "path",
        "connect",
        "format",
        "allowed_backing",
        "direct",
        "read_only",
        "serial",
        "queues",
        "block_size",
        "discard",
        "on_error",
        "ring",
        "weight",
        "max_iops",
        "max_bytes_per_second",
    ],
};

pub(super) const RDMA: Section = Section {
    header: "[[rdma]]",
    keys: &[
        "name",
        "connect",
        "network",
        "mac",
        "addresses",
        "max_queue_pairs",
        "max_memory_regions",
        "max_extents",
        "weight",
        "max_operations_per_second",
        "max_bytes_per_second",
    ],
};

impl Section {
    fn explain_unknown(&self, key: &str) -> Problem {
        if self.header.is_empty() && TOP.keys.contains(&key) {
            return Problem::Misplaced("to the main config file".to_owned());
        }
        let mut sections = [
            NET, DISK, RDMA, CORES, PLACEMENT, METRICS, FABRIC, SWITCH, VM, AUDIT, WAIVER,
            FUNCTION, GUARD, SRIOV, COUNTER, CACHE, TOP,
        ]
        .into_iter();
        if let Some(home) = sections.find(|section| section.keys.contains(&key)) {
            return Problem::Misplaced(match home.header {
                "" => "above the first table".to_owned(),
                header => format!("below {header}"),
            });
        }
        match nearest(key, self.keys.iter().copied()) {
            Some((valid, likeness)) if likeness >= 0.75 => Problem::Misspelt(valid),
            _ => Problem::UnknownKey(self.keys),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    source: &'a Source,
    offset: usize,
    entries: &'a DeTable<'a>,
}

impl<'a> Table<'a> {
    pub fn top(source: &'a Source, entries: &'a DeTable<'a>) -> Self {
        Self {
            source,
            offset: 0,
            entries,
        }
    }

    /// Refuses the first key that `section` does not have.
    pub fn check_keys(self, section: &Section) -> Result<Self, Error> {
        let keys = self.entries.keys();
        let unknown = keys.filter(|key| !section.keys.contains(&key.get_ref().as_ref()));
        match unknown.min_by_key(|key| key.span().start) {
            None => Ok(self),
            Some(key) => {
                let problem = section.explain_unknown(key.get_ref());
                Err(self.source.mistake_on_line(key.span().start, problem))
            }
        }
    }

    pub fn get(self, key: &'static str) -> Option<Value<'a>> {
        let source = self.source;
        self.entries
            .get(key)
            .map(|value| Value { source, key, value })
    }

    pub fn require(self, key: &'static str) -> Result<Value<'a>, Error> {
        self.get(key)
            .ok_or_else(|| self.mistake(Problem::Missing(key)))
    }

    /// The value of `key` as `convert` reads it, if the key is there.
    pub fn read<T>(
        self,
        key: &'static str,
        convert: impl FnOnce(Value<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(key).map(convert).transpose()
    }

    /// The items of the list `key`, if any. A lone value counts as a list of one.
    pub fn list(self, key: &'static str) -> Vec<Value<'a>> {
        self.get(key).map(Value::items).unwrap_or_default()
    }

    /// Every `[[key]]`.
    pub fn tables(self, key: &'static str, section: &Section) -> Result<Vec<Self>, Error> {
        match self.get(key) {
            Some(value) if !value.toml().is_array() => Err(value.not_table(section)),
            _ => self
                .list(key)
                .into_iter()
                .map(|item| item.table(section))
                .collect(),
        }
    }

    /// Every `[[key]]` of the files `tops`.
    pub fn gather(tops: &[Self], key: &'static str, section: &Section) -> Result<Vec<Self>, Error> {
        let tables = tops.iter().map(|top| top.tables(key, section));
        Ok(tables.collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn mistake(self, problem: Problem) -> Error {
        self.source.mistake_on_line(self.offset, problem)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    source: &'a Source,
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn toml(self) -> &'a DeValue<'a> {
        self.value.get_ref()
    }

    fn span(self) -> Range<usize> {
        self.value.span()
    }

    fn line(self) -> usize {
        self.source.line(self.span().start)
    }

    fn subject(self) -> String {
        format!("{} = {}", self.key, self.source.quote(self.span()))
    }

    pub fn mistake(self, problem: impl Into<Problem>) -> Error {
        self.source
            .mistake(self.span().start, self.subject(), problem.into())
    }

    /// A mistake in the line that opens this table or list of tables.
    pub fn mistake_in_header(self, problem: Problem) -> Error {
        self.source.mistake_on_line(self.span().start, problem)
    }

    pub fn conflict(self, other: Self, why: &'static str) -> Error {
        self.mistake(Problem::Conflict {
            other: other.subject(),
            line: other.line(),
            why,
        })
    }

    fn not_table(self, section: &Section) -> Error {
        self.mistake_in_header(Problem::NotTable(section.header))
    }

    pub fn table(self, section: &Section) -> Result<Table<'a>, Error> {
        let entries = self
            .toml()
            .as_table()
            .ok_or_else(|| self.not_table(section))?;
        Table {
            source: self.source,
            offset: self.span().start,
            entries,
        }
        .check_keys(section)
    }

    pub fn items(self) -> Vec<Self> {
        match self.toml().as_array() {
            Some(items) => items.iter().map(|value| Self { value, ..self }).collect(),
            None => vec![self],
        }
    }

    pub fn expected(self, what: &'static str) -> Error {
        self.mistake(Problem::Expected(what))
    }

    pub fn text(self) -> Result<&'a str, Error> {
        self.toml()
            .as_str()
            .ok_or_else(|| self.expected("text in quotes"))
    }

    /// As a keyword is matched: in lower case, with dashes between its parts. Empty if it is no text.
    pub fn word(self) -> String {
        let text = self.toml().as_str().unwrap_or_default().trim();
        text.to_ascii_lowercase().replace(['_', ' '], "-")
    }

    pub fn boolean(self) -> Result<bool, Error> {
        self.toml()
            .as_bool()
            .ok_or_else(|| self.expected("true or false, without quotes"))
    }

    pub fn integer(self) -> Option<i64> {
        let integer = self.toml().as_integer()?;
        i64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    pub fn number<T>(self, range: RangeInclusive<T>) -> Result<T, Error>
    where
        T: Copy + PartialOrd + TryFrom<i64> + Into<i64>,
    {
        let (low, high) = ((*range.start()).into(), (*range.end()).into());
        self.integer()
            .and_then(|number| T::try_from(number).ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.mistake(Problem::Range(low, high)))
    }

    /// A CPU list in the kernel's notation, a number, or a list of either.
    pub fn cpus(self) -> Result<Vec<Cpu>, Error> {
        let items = self.items().into_iter().map(|item| {
            let number = item.integer().map(|cpu| cpu.to_string());
            number
                .or_else(|| item.toml().as_str().map(str::to_owned))
                .ok_or_else(|| item.expected("a CPU list in quotes, such as \"1-3,7\""))
        });
        let list = items.collect::<Result<Vec<_>, _>>()?.join(",");
        cpu::parse_list(&list).map_err(|error| self.mistake(error))
    }

    /// A name that is safe in a path, on a command line and in a log.
    pub fn name(self) -> Result<&'a str, Error> {
        let name = self.text()?;
        fault_of_name(name).map_or(Ok(name), |fault| Err(self.mistake(Problem::Name(fault))))
    }

    /// An absolute path; a relative one starts at the config's folder.
    pub fn path(self) -> Result<PathBuf, Error> {
        let text = self.text()?;
        if text.is_empty() || text.contains(char::is_control) {
            return Err(self.expected("a path that is not empty and has no control character"));
        }
        if text.starts_with('~') {
            return Err(self.expected("a path without `~`, which only a shell expands"));
        }
        let path: PathBuf = self.source.folder.join(text).components().collect();
        // Paths travel as JSON, to the worker and to `status`.
        if path.to_str().is_none() {
            return Err(self.expected("an absolute path, as the config's folder is not UTF-8"));
        }
        Ok(path)
    }
}

/// Values of one kind, of which no two may be equal.
pub(super) struct Unique<'a, K> {
    what: &'static str,
    seen: HashMap<K, Value<'a>>,
}

impl<'a, K: Eq + Hash> Unique<'a, K> {
    pub fn new(what: &'static str) -> Self {
        Self {
            what,
            seen: HashMap::new(),
        }
    }

    /// Notes that `value` stands for `key`. Of two that do, the later in the file is at fault.
    pub fn claim(&mut self, key: K, value: Value<'a>) -> Result<(), Error> {
        let Some(other) = self.seen.insert(key, value) else {
            return Ok(());
        };
        if !std::ptr::eq(other.source, value.source) {
            return Err(value.mistake(Problem::DuplicateElsewhere {
                what: self.what,
                path: other.source.path.clone(),
                line: other.line(),
            }));
        }
        let mut both = [other, value];
        both.sort_by_key(|value| value.span().start);
        Err(both[1].mistake(Problem::Duplicate {
            what: self.what,
            first: both[0].line(),
        }))
    }
}

/// Whether a config takes `word` as the name of a device or a VM.
pub fn is_name(word: &str) -> bool {
    fault_of_name(word).is_none()
}

fn fault_of_name(name: &str) -> Option<&'static str> {
    Some(match name {
        "" => "is empty",
        "." | ".." => "means a folder",
        _ if name.contains('/') => "has a slash",
        _ if name.starts_with('-') => "starts with a dash, like an option",
        _ if name.contains(char::is_control) => "has a control character",
        _ if name.trim() != name => "starts or ends with a space",
        _ if name.len() > MAX_NAME_LEN => "is too long",
        _ => return None,
    })
}

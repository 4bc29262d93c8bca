//! The devices of `skvm device add`. Each is a drop-in file in `run_dir`, which lasts as long as
//! a guest can: through a crash of the daemon, but not through a reboot of the host.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::source::Source;
use super::{Config, Error, MAX_FILE_LEN, Sources, VERSION, parse};

/// Keys whose value is text, even if it looks like a number or a list.
const TEXT_KEYS: [&str; 8] = [
    "network", "mac", "switch", "tap", "xdp", "path", "serial", "connect",
];
/// Keys whose value is a list, with commas between its items.
const LIST_KEYS: [&str; 4] = ["addresses", "trunk", "allowed_macs", "allowed_backing"];

pub(super) fn folder(run_dir: &Path) -> PathBuf {
    run_dir.join("added")
}

/// Which table a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// `[[net]]`.
    Net,
    /// `[[disk]]`.
    Disk,
    /// `[[rdma]]`.
    Rdma,
}

/// A device, as a command line describes it. Nothing in it has been checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Addition {
    /// What it is.
    pub kind: DeviceKind,
    /// Its name.
    pub name: String,
    /// The other keys of its table, each with its value as it was typed.
    pub keys: Vec<(String, String)>,
}

impl Addition {
    /// Its drop-in file. No key or value can break out of its line.
    pub fn text(&self) -> String {
        let table = match self.kind {
            DeviceKind::Net => "net",
            DeviceKind::Disk => "disk",
            DeviceKind::Rdma => "rdma",
        };
        let name = quoted(&self.name);
        let mut text = format!("version = {VERSION}\n\n[[{table}]]\nname = {name}\n");
        for (key, typed) in &self.keys {
            let value = if TEXT_KEYS.contains(&key.as_str()) {
                quoted(typed)
            } else if LIST_KEYS.contains(&key.as_str()) {
                let items = typed.split(',').map(str::trim).filter(|it| !it.is_empty());
                let item = if key == "trunk" { scalar } else { quoted };
                format!("[{}]", items.map(item).collect::<Vec<_>>().join(", "))
            } else {
                scalar(typed)
            };
            let is_bare = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
            let _ = match key.chars().all(is_bare) && !key.is_empty() {
                true => writeln!(text, "{key} = {value}"),
                false => writeln!(text, "{} = {value}", quoted(key)),
            };
        }
        text
    }
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if c.is_control() => drop(write!(quoted, "\\u{:04x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

/// A number, a truth value, or else text.
fn scalar(typed: &str) -> String {
    let number = typed.replace('_', "").parse::<i64>();
    let truth = typed.to_ascii_lowercase().parse::<bool>();
    (number.map(|it| it.to_string()))
        .or(truth.map(|it| it.to_string()))
        .unwrap_or_else(|_| quoted(typed))
}

impl Config {
    /// The file that keeps the added device `name`.
    pub fn added_file(&self, name: &str) -> PathBuf {
        folder(&self.run_dir).join(format!("{name}.toml"))
    }
}

impl Sources {
    /// The text of the added device `name`, if there is one.
    pub fn added(&self, name: &str) -> Option<&str> {
        self.added.get(name).map(|source| source.text.as_str())
    }

    /// The operator's file that has the device `name`, if one does.
    pub fn file_of(&self, name: &str) -> Option<&Path> {
        let mut files = [&self.main].into_iter().chain(&self.drop_ins);
        let file = files.find(|source| parse::has_device(source, name))?;
        Some(&file.path)
    }

    /// These sources with `addition`, and the config that they make. `config` is theirs now.
    ///
    /// An added device of the same name is replaced. One in the operator's files must be the same
    /// in every key, and then nothing changes.
    pub fn add(&self, config: &Config, addition: &Addition) -> Result<(Self, Config), Error> {
        let (name, path) = (&addition.name, config.added_file(&addition.name));
        let source = Source::new(&path, addition.text().as_bytes())?;
        // The file does not exist yet, so its name and lines would tell the operator nothing.
        let unplace = |error| match error {
            Error::Mistake {
                path: at,
                subject,
                problem,
                ..
            } if at == path => Error::Key { subject, problem },
            other => other,
        };
        let alone = parse::devices_of(self, &source, config).map_err(unplace)?;
        let exists = config.devices().any(|it| it.name() == name);
        if exists && !self.added.contains_key(name) {
            if config
                .devices()
                .any(|it| Some(it) == alone.devices().next())
            {
                return Ok((self.clone(), config.clone()));
            }
            let file = self.file_of(name).unwrap_or(self.path());
            return Err(Error::NotAdded(name.clone(), file.to_owned()));
        }
        let mut sources = self.clone();
        sources.added.insert(name.clone(), source);
        let files = [&sources.main].into_iter().chain(sources.further());
        if files.map(|it| it.text.len()).sum::<usize>() > MAX_FILE_LEN {
            return Err(Error::TooLargeTogether(path));
        }
        let config = parse::devices(&sources, config).map_err(unplace)?;
        Ok((sources, config))
    }

    /// These sources without the added device `name`, and the config that they make.
    pub fn remove(&self, config: &Config, name: &str) -> Result<(Self, Config), Error> {
        let mut sources = self.clone();
        if sources.added.remove(name).is_some() {
            let config = parse::devices(&sources, config)?;
            return Ok((sources, config));
        }
        match self.file_of(name) {
            Some(file) => Err(Error::NotAdded(name.to_owned(), file.to_owned())),
            None => Ok((sources, config.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use toml::de::DeTable;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_is_typed_stays_one_value_of_one_key(
            name in "(?s).*",
            key in "(?s)serial|trunk|allowed_macs|mtu|x.*",
            value in r#"(?s)(.|["'\\\n\],=0-9])*"#,
        ) {
            let keys = vec![(key.clone(), value.clone())];
            let text = Addition { kind: DeviceKind::Disk, name: name.clone(), keys }.text();
            let document = DeTable::parse(&text).unwrap().into_inner();
            prop_assert_eq!(document.len(), 2);
            let disks = document.get("disk").unwrap().get_ref().as_array().unwrap();
            let disk = disks[0].get_ref().as_table().unwrap();
            prop_assert_eq!((disks.len(), disk.len()), (1, 2));
            let read = |key: &str| disk.get(key).unwrap().get_ref().as_str();
            prop_assert_eq!(read("name"), Some(&*name));
            prop_assert!(read(&key) == Some(&*value) || key != "serial");
        }
    }
}

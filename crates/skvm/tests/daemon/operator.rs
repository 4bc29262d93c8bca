//! What an operator does to a running daemon: edit its files, and type commands.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use skvm_control::reload::Report;

use crate::host::{Host, SKVM, mac_text};

/// The table of the NIC `name`, with further `keys`.
pub fn net(name: &str, keys: &str) -> String {
    format!(
        "[[net]]\nname = '{name}'\nmac = '{}'\n{keys}\n",
        mac_text(name)
    )
}

impl Host {
    /// Runs `skvm` with `words`, in the folder of the config.
    pub fn run(&self, words: &str) -> Output {
        let mut command = Command::new(SKVM);
        command
            .args(words.split(' '))
            .args(["--config", "skvm.toml"]);
        command.current_dir(self.file("")).output().unwrap()
    }

    /// What a command prints, which must succeed.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        let output = self.run(words);
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The changes that a command makes, each in words.
    #[track_caller]
    pub fn changes(&self, words: &str) -> Vec<String> {
        let report: Report = serde_json::from_str(&self.says(&format!("{words} --json"))).unwrap();
        assert_eq!(report.schema, 1);
        report.changes.iter().map(ToString::to_string).collect()
    }

    /// Fails unless the command is refused with a message that has all of `parts`.
    #[track_caller]
    pub fn refuses(&self, words: &str, parts: &[&str]) {
        let output = self.run(words);
        assert_eq!(output.status.code(), Some(2), "{words}: {output:?}");
        let message = String::from_utf8_lossy(&output.stderr);
        for part in parts {
            assert!(message.contains(part), "no {part:?} in {message:?}");
        }
    }

    /// A file beside the config.
    pub fn file(&self, name: &str) -> PathBuf {
        self.config().with_file_name(name)
    }

    /// Replaces the first `old` in the config.
    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = fs::read_to_string(self.config()).unwrap();
        assert!(text.contains(old), "no {old:?} in {text}");
        fs::write(self.config(), text.replacen(old, new, 1)).unwrap();
    }

    /// Writes a drop-in file.
    pub fn drop_in(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.file("skvm.toml.d")).unwrap();
        fs::write(self.file("skvm.toml.d").join(name), text).unwrap();
    }

    /// The devices that it has, in order.
    pub fn names(&self) -> Vec<String> {
        let devices = self.status().unwrap().devices;
        devices.into_iter().map(|device| device.name).collect()
    }
}

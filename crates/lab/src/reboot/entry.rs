//! From how a machine usually boots and what a case wants, to GRUB's script for one boot.

use crate::store::digest;

/// The parameter that marks a boot as the lab's. With its dot, the kernel passes it on to nobody.
const MARK: &str = "skvm.lab=";

/// How a case wants a machine booted.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Boot {
    /// Words for the kernel's command line.
    pub args: String,
    /// The names of parameters to take off the usual one.
    pub without: String,
    /// Another kernel's file on that machine.
    pub kernel: Option<String>,
    /// An early microcode archive there.
    pub microcode: Option<String>,
}

/// A boot that differs from the usual one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Tells it from all others.
    pub mark: String,
    /// The kernel's whole command line.
    pub words: Vec<String>,
}

impl Boot {
    /// There is none if a machine that is booted with `usual` is as wanted.
    pub fn entry(&self, usual: &str) -> Option<Entry> {
        let mut usual = words(usual);
        usual.retain(|word| !word.starts_with("BOOT_IMAGE="));
        // What follows `--` is for init.
        let (own, rest) = usual.split_at(
            usual
                .iter()
                .position(|it| it == "--")
                .unwrap_or(usual.len()),
        );
        let added = words(&self.args);
        let is_dropped = |word: &String| {
            self.without
                .split_whitespace()
                .any(|it| name(it) == name(word))
        };
        let is_usual = added
            .iter()
            .all(|word| own.iter().rfind(|it| name(it) == name(word)) == Some(word))
            && own
                .iter()
                .all(|word| !is_dropped(word) || added.contains(word));
        if is_usual && self.kernel.is_none() && self.microcode.is_none() {
            return None;
        }
        let mut words = Vec::from_iter(own.iter().filter(|it| !is_dropped(it)).cloned());
        // A kernel that panics, or an initramfs that finds no root, is to reboot and not to wait.
        words.push("panic=10".to_owned());
        words.extend(added);
        let mut mark = digest(format!("{:?}", (&words, &self.kernel, &self.microcode)).as_bytes());
        mark.truncate(12);
        words.push(format!("{MARK}{mark}"));
        words.extend_from_slice(rest);
        Some(Entry { mark, words })
    }
}

impl Entry {
    /// The command line as arguments of GRUB's `linux`, which expands nothing within single quotes.
    pub fn for_grub(&self) -> String {
        let quoted = self
            .words
            .iter()
            .map(|it| format!("'{}'", it.replace('\'', r"'\''")));
        Vec::from_iter(quoted).join(" ")
    }
}

/// The mark of the lab's boot that has this command line.
pub fn mark(command_line: &str) -> Option<&str> {
    command_line
        .split_whitespace()
        .find_map(|it| it.strip_prefix(MARK))
}

/// As the kernel splits them. GRUB puts the quotes back around a word that has a space.
fn words(line: &str) -> Vec<String> {
    let mut is_quoted = false;
    let words = line.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_control() || (c == ' ' && !is_quoted)
    });
    words
        .map(|it| it.replace('"', ""))
        .filter(|it| !it.is_empty())
        .collect()
}

fn name(word: &str) -> String {
    word.split('=').next().unwrap_or(word).replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boot(args: &str) -> Boot {
        Boot {
            args: args.to_owned(),
            without: "mitigations nopti".to_owned(),
            ..Boot::default()
        }
    }

    #[test]
    fn a_machine_that_is_as_wanted_needs_no_entry() {
        assert_eq!(boot("\n").entry("BOOT_IMAGE=/vmlinuz root=/dev/sda"), None);
        assert_eq!(boot("mitigations=off").entry("ro mitigations=off"), None);
        assert!(boot("").entry("ro mitigations=off").is_some());
        assert!(
            boot("mitigations=off")
                .entry("mitigations=off nopti")
                .is_some()
        );
        assert!(boot("idle=poll").entry("idle=poll idle=halt").is_some());
    }

    #[test]
    fn an_entry_keeps_the_usual_words_and_every_word_stays_one_argument() {
        let usual = r#"BOOT_IMAGE=/v root=UUID=1 nopti acpi_osi="Windows 2020" -- single"#;
        let entry = boot("a=$b;halt it's\n").entry(usual).unwrap();
        let words = r"'root=UUID=1' 'acpi_osi=Windows 2020' 'panic=10' 'a=$b;halt' 'it'\''s'";
        assert_eq!(
            entry.for_grub(),
            format!("{words} 'skvm.lab={}' '--' 'single'", entry.mark)
        );
        assert_eq!(mark(&entry.words.join(" ")), Some(&*entry.mark));
        assert_ne!(entry.mark, boot("other").entry(usual).unwrap().mark);
    }
}

//! What a QEMU's command line calls its guest.

use super::Process;
use crate::vm::properties::Properties;

/// The words that a guest goes by. Its QEMU chooses them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// Its name, if it was given one.
    pub name: Option<String>,
    /// Its UUID, in lower case.
    pub uuid: Option<String>,
    /// Its number in Proxmox.
    pub id: Option<u32>,
}

impl Process {
    /// `None` unless this is a QEMU that has a guest. It may never return, so only an
    /// [`Inquiry`](super::Inquiry) calls it.
    pub(super) fn label(&self) -> Option<Label> {
        let line = self.is_qemu().then(|| self.read("cmdline").ok())??;
        Label::parse(&line.split_terminator('\0').collect::<Vec<_>>())
    }
}

impl Label {
    /// Whether `word` is its name, its UUID or its number.
    pub fn is_called(&self, word: &str) -> bool {
        self.name.as_deref() == Some(word) || self.is_identified_by(word)
    }

    /// Whether `word` is its UUID or its number, which a VM's owner cannot choose.
    pub fn is_identified_by(&self, word: &str) -> bool {
        self.uuid.iter().any(|it| it.eq_ignore_ascii_case(word))
            || self.id.is_some_and(|id| word.parse() == Ok(id))
    }

    fn parse(words: &[&str]) -> Option<Self> {
        let last = |option: &str, key: &str| {
            let mut pairs = words.windows(2).rev();
            pairs.find_map(|pair| {
                (pair[0].strip_prefix('-')?.trim_start_matches('-') == option).then_some(())?;
                Properties::parse(pair[1], key).get(key).map(str::to_owned)
            })
        };
        // That is how managers ask QEMU what it can do.
        let machine = last("machine", "type").or_else(|| last("M", "type"));
        (machine.as_deref() != Some("none")).then(|| Self {
            name: last("name", "guest"),
            // Proxmox gives it only to the firmware.
            uuid: (last("uuid", "uuid").or_else(|| last("smbios", "uuid")))
                .map(|uuid| uuid.to_ascii_lowercase()),
            id: last("id", "id").and_then(|id| id.parse().ok()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_is_named_in_either_of_qemus_forms() {
        let name = |value| Label::parse(&["kvm", "-name", value]).unwrap().name;
        assert_eq!(name("web1,debug-threads=on").unwrap(), "web1");
        assert_eq!(name("debug-threads=on,guest=a,,b").unwrap(), "a,b");
        assert_eq!(name("debug-threads=on"), None);
        assert_eq!(Label::parse(&["kvm", "--machine", "none,accel=kvm"]), None);
    }

    #[test]
    fn a_guest_of_proxmox_goes_by_its_number_and_its_uuid_too() {
        let line = "kvm -id 100 -name db,debug-threads=on -smbios type=1,uuid=AB-12 -smbios type=3";
        let label = Label::parse(&Vec::from_iter(line.split(' '))).unwrap();
        let words = ["db", "100", "ab-12", "10", "type=3"];
        assert_eq!(
            words.map(|it| label.is_called(it)),
            [true, true, true, false, false]
        );
        assert!(!label.is_identified_by("db"));
    }
}

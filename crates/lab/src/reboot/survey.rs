//! What a machine says of its boot, and whether it may be rebooted.

use std::collections::BTreeMap;
use std::fs;

use super::entry;

/// The lines of `boot.sh survey`, each a name and its value.
#[derive(Clone, Debug, Default)]
pub struct Survey(BTreeMap<String, String>);

impl Survey {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter_map(|line| line.split_once('='));
        Self(
            lines
                .map(|(name, value)| (name.to_owned(), value.trim().to_owned()))
                .collect(),
        )
    }

    /// What tells the lab's own kernel from others.
    pub fn of_this_machine() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let stat = read("/proc/stat");
        let started = stat
            .lines()
            .find_map(|it| it.strip_prefix("btime "))
            .unwrap_or_default();
        let (id, version) = (
            read("/proc/sys/kernel/random/boot_id"),
            read("/proc/version"),
        );
        Self::parse(&format!(
            "boot_id={id}\nstarted={started}\nversion={version}"
        ))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn boot_id(&self) -> &str {
        self.get("boot_id")
    }

    /// That of the lab's entry that it was booted from.
    pub fn mark(&self) -> Option<&str> {
        entry::mark(self.get("command_line"))
    }

    /// The command line of its own boots. In one of the lab's, that was noted beforehand.
    pub fn usual(&self) -> Option<&str> {
        let name = if self.mark().is_some() {
            "usual"
        } else {
            "command_line"
        };
        self.0.get(name).map(String::as_str)
    }

    /// Whether files of the lab's are in its boot folder.
    pub fn has_traces(&self) -> bool {
        !self.get("traces").is_empty()
    }

    /// Why it must not be rebooted by a lab on the machine `own`.
    pub fn objection(&self, own: &Self) -> Option<&'static str> {
        // A container has a boot id of its own, but its kernel's start and build. The start is
        // worked out from the clock, and so wavers by a second.
        let started = |it: &Self| it.get("started").parse::<u64>().ok();
        let is_coeval = started(self)
            .zip(started(own))
            .map(|(a, b)| a.abs_diff(b) <= 1);
        if self.boot_id().is_empty() || own.boot_id().is_empty() || is_coeval.is_none() {
            Some("it cannot be told from the machine that the lab runs on; mount /proc on both")
        } else if self.boot_id() == own.boot_id()
            || (is_coeval == Some(true) && self.get("version") == own.get("version"))
        {
            Some(OWN_MACHINE)
        } else if !self.get("container").is_empty() {
            Some("it is a container, and has no boot of its own; name the machine below it")
        } else if !self.get("vms").is_empty() {
            Some("it runs VMs, and the lab may be in one; stop or move them first")
        } else {
            None
        }
    }
}

pub const OWN_MACHINE: &str =
    "it is the machine that the lab runs on, which is never rebooted; run the lab from another";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_labs_own_kernel_is_known_through_any_container() {
        let own = Survey::parse("boot_id=a\nstarted=1000\nversion=Linux 6.1 #1");
        let objection = |text| Survey::parse(text).objection(&own).unwrap_or("none");
        assert_eq!(
            objection("boot_id=a\nstarted=5\nversion=other"),
            OWN_MACHINE
        );
        assert_eq!(
            objection("boot_id=b\nstarted=1001\nversion=Linux 6.1 #1"),
            OWN_MACHINE
        );
        assert_eq!(
            objection("boot_id=b\nstarted=1002\nversion=Linux 6.1 #1"),
            "none"
        );
        assert_eq!(
            objection("boot_id=b\nstarted=1000\nversion=Linux 6.2 #1"),
            "none"
        );
        assert!(objection("boot_id=b\nstarted=5\ncontainer=yes").contains("container"));
        assert!(objection("boot_id=b\nstarted=5\nvms=yes").contains("VMs"));
        assert!(objection("started=5").contains("cannot be told"));
        assert!(objection("boot_id=b").contains("cannot be told"));
    }
}

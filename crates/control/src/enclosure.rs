//! The descriptors that come with a connection, each under a label.
//!
//! In an upgrade they pass between two versions. A label lets either know one that the other lacks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::{Deserialize, Serialize};

/// What a descriptor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    /// The socket on which an old worker recounts the connection.
    Prologue,
    /// The front end's socket.
    Socket,
    /// The file for a NIC's journals, or for a disk's note of lost writes.
    Journal,
    /// In their order: an image and its backing files, a tap's queues, or an XDP link and map.
    Backing,
    /// The front end's memory map.
    Maps,
    /// One of another version's, which is closed.
    #[serde(other)]
    Unknown,
}

/// Descriptors, and their labels.
#[derive(Debug, Default)]
pub struct Enclosures(Vec<(Label, OwnedFd)>);

impl Enclosures {
    /// Pairs a message's `labels` with its descriptors.
    pub fn receive(labels: &[Label], fds: Vec<OwnedFd>) -> io::Result<Self> {
        match labels.len() == fds.len() {
            true => Ok(Self(labels.iter().copied().zip(fds).collect())),
            false => Err(out_of_descriptors()),
        }
    }

    /// Adds any number under one label.
    pub fn add(&mut self, label: Label, fds: impl IntoIterator<Item = impl Into<OwnedFd>>) {
        self.0.extend(fds.into_iter().map(|fd| (label, fd.into())));
    }

    /// Takes out all that have `label`.
    pub fn take(&mut self, label: Label) -> std::vec::IntoIter<OwnedFd> {
        let taken = self.0.extract_if(.., |it| it.0 == label);
        Vec::from_iter(taken.map(|it| it.1)).into_iter()
    }

    /// For a message.
    pub fn labels(&self) -> Vec<Label> {
        self.0.iter().map(|it| it.0).collect()
    }

    /// In the order of the labels.
    pub fn fds(&self) -> Vec<BorrowedFd<'_>> {
        self.0.iter().map(|it| it.1.as_fd()).collect()
    }

    /// Copies of all whose labels this version knows.
    pub fn try_clone(&self) -> io::Result<Self> {
        let known = self.0.iter().filter(|it| it.0 != Label::Unknown);
        let copies = known.map(|(label, fd)| Ok((*label, fd.try_clone()?)));
        copies.collect::<io::Result<_>>().map(Self)
    }
}

/// The kernel cuts a message's descriptors short when the receiver has no room for them.
pub fn out_of_descriptors() -> io::Error {
    io::Error::other("out of descriptors; see `ulimit -n`")
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_later_versions_descriptor_is_left_out_and_a_missing_one_is_noticed() {
        let labels = r#"["socket", "backing", "doorbell", "backing", "maps"]"#;
        let labels: Vec<Label> = serde_json::from_str(labels).unwrap();
        let open = |count| Vec::from_iter((0..count).map(|_| File::open("/").unwrap().into()));
        assert!(Enclosures::receive(&labels, open(4)).is_err());

        let fds: Vec<OwnedFd> = open(5);
        let backing = [&fds[1], &fds[3]].map(AsRawFd::as_raw_fd);
        let mut enclosures = Enclosures::receive(&labels, fds).unwrap();
        let taken = enclosures.take(Label::Backing).map(|fd| fd.as_raw_fd());
        assert!(taken.eq(backing));
        let rest = enclosures.try_clone().unwrap().labels();
        assert_eq!(rest, [Label::Socket, Label::Maps]);
    }
}

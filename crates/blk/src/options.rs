//! What the operator has chosen for a disk.

use std::io;
use std::path::PathBuf;

/// How a file holds a disk's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Byte for byte.
    Raw,
    /// QEMU's copy-on-write format.
    Qcow2,
}

/// What happens when the host's storage fails a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// The guest gets an I/O error.
    #[default]
    Report,
    /// The device pauses, and the request is tried again when it is resumed.
    Pause,
    /// It pauses if space has run out, and reports any other error.
    PauseWhenFull,
}

impl OnError {
    pub(crate) fn pauses_for(self, error: &io::Error) -> bool {
        self == Self::Pause || self == Self::PauseWhenFull && is_full(error)
    }
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

/// One disk's settings.
#[derive(Clone, Debug)]
pub struct DiskOptions {
    /// Its name, for the log.
    pub name: String,
    /// The image's format. Unset: raw, unless it looks like another.
    pub format: Option<Format>,
    /// The files that a qcow2 image may name as backing files, or folders of them.
    pub allowed_backing: Vec<PathBuf>,
    /// Whether to bypass the host's page cache. Unset: wherever that works.
    pub direct: Option<bool>,
    /// Whether writes are refused.
    pub read_only: bool,
    /// The logical block size in bytes: a power of two, from 512.
    pub block_size: u32,
    /// Whether the guest may give space back to the host.
    pub discard: bool,
    /// The serial number; the guest sees its first 20 bytes.
    pub serial: String,
    /// How many request queues it has at most.
    pub queues: u16,
    /// What a failure of the host's storage does.
    pub on_error: OnError,
}

impl Default for DiskOptions {
    fn default() -> Self {
        Self {
            name: String::new(),
            format: None,
            allowed_backing: Vec::new(),
            direct: None,
            read_only: false,
            block_size: 512,
            discard: true,
            serial: String::new(),
            queues: 1,
            on_error: OnError::default(),
        }
    }
}

//! Follows an image's pointer to its backing file, but only to where the config allows.
//!
//! Whoever made the image chose that name. It may be `/etc/shadow`, or another tenant's disk in
//! the same folder, and the guest would read it.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, open};

use crate::image::MAX_FILES;
use crate::layer::Layer;
use crate::options::{DiskOptions, Format};

/// Why a backing file is not used. Each text follows the name of the image that names it.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BackingError {
    #[error("has the backing file {0:?}; if its guest may read that, list it in `allowed_backing`")]
    NotListed(PathBuf),
    #[error(
        "has the backing file {0:?}, which cannot be opened: {1}; put it there, or correct the name with `qemu-img rebase -u`"
    )]
    Open(PathBuf, io::Error),
    #[error("has the backing file {0:?}, which is neither a file nor a block device")]
    Kind(PathBuf),
    #[error("states no format for its backing file; state it with `qemu-img rebase -u -F`")]
    NoFormat,
    #[error(
        "has a backing file in the format {0:?}, not raw or qcow2; copy the image with `qemu-img convert -O qcow2`"
    )]
    Format(String),
    #[error(
        "has the backing file {0:?}, which is in its chain already; break the loop with `qemu-img rebase -u`"
    )]
    Loop(PathBuf),
    #[error(
        "has a backing file, but a chain is limited to {MAX_FILES} files; shorten it with `qemu-img rebase`"
    )]
    TooDeep,
}

/// What a header says of its backing file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Backing {
    pub(super) name: String,
    pub(super) format: Option<String>,
}

impl Backing {
    /// Never from the file's content: a guest may once have written that.
    pub(crate) fn format(&self) -> Result<Format, BackingError> {
        match self.format.as_deref() {
            Some("raw" | "file" | "host_device") => Ok(Format::Raw),
            Some("qcow2") => Ok(Format::Qcow2),
            Some(other) => Err(BackingError::Format(other.chars().take(16).collect())),
            None => Err(BackingError::NoFormat),
        }
    }
}

/// Opens the backing file of the image at `parent`, which is the last of `chain`, for reading.
/// Returns it with its format and path.
pub(crate) fn open_backing(
    parent: &Path,
    backing: &Backing,
    chain: &[Layer],
    options: &DiskOptions,
) -> Result<(Layer, Format, PathBuf), BackingError> {
    if chain.len() >= MAX_FILES {
        return Err(BackingError::TooDeep);
    }
    let path = parent.parent().unwrap_or(parent).join(&backing.name);
    let failed = |error| BackingError::Open(path.clone(), error);
    // This touches no device, and holds on to one file, whatever becomes of the links on its path.
    let handle = open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let handle = File::from(handle.map_err(|errno| failed(errno.into()))?);
    let held = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let real = fs::read_link(&held).map_err(failed)?;
    let facts = handle.metadata().map_err(failed)?;

    let is_same = |other: Metadata| (other.dev(), other.ino()) == (facts.dev(), facts.ino());
    if chain.iter().any(|it| it.file.metadata().is_ok_and(is_same)) {
        return Err(BackingError::Loop(real));
    }
    let mut listed = options.allowed_backing.iter().flat_map(fs::canonicalize);
    if !listed.any(|listed| real.starts_with(listed)) {
        return Err(BackingError::NotListed(real));
    }
    if !facts.is_file() && !facts.file_type().is_block_device() {
        return Err(BackingError::Kind(real));
    }
    let format = backing.format()?;
    let layer = File::open(held).and_then(Layer::new).map_err(failed)?;
    Ok((layer, format, path))
}

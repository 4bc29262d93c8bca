//! The secret that all hosts of a fabric share, and its file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use skvm_host::text::decode;

/// The fewest characters. A recorded handshake lets anyone try guesses at leisure.
const MIN_LEN: usize = 32;
const MAX_FILE_LEN: u64 = 4096;

/// The key that a secret's text stands for.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub(crate) [u8; 32]);

/// Why a file gives no secret, and the cure.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    /// It is absent, or does not hold a secret.
    #[error(
        "the secret file {path} {1}; make one with `(umask 077; head -c 32 /dev/urandom | base64 >{path})`, \
         and copy it to every host",
        path = .0.display()
    )]
    Unfit(PathBuf, String),
    /// Its mode lets others at it.
    #[error("other users have access to the secret file {path}; run `chmod 600 {path}`", path = .0.display())]
    Open(PathBuf),
    /// Neither root nor we own it.
    #[error("the secret file {} belongs to another user; give it to the daemon's with `chown`", .0.display())]
    Foreign(PathBuf),
}

impl Secret {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, SecretError> {
        let unfit = |why: &str| SecretError::Unfit(path.to_owned(), why.to_owned());
        let unreadable = |error: io::Error| unfit(&format!("cannot be read: {error}"));
        // A FIFO would keep us waiting.
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let file = options.open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(unfit("is not a plain file"));
        }
        if ![0, rustix::process::geteuid().as_raw()].contains(&metadata.uid()) {
            return Err(SecretError::Foreign(path.to_owned()));
        }
        if metadata.mode() & 0o077 != 0 {
            return Err(SecretError::Open(path.to_owned()));
        }
        if metadata.len() > MAX_FILE_LEN {
            return Err(unfit(&format!("is larger than {MAX_FILE_LEN} bytes")));
        }
        let mut bytes = Vec::new();
        let read = file.take(MAX_FILE_LEN).read_to_end(&mut bytes);
        read.map_err(unreadable)?;
        Self::parse(&bytes).map_err(|why| unfit(&why))
    }

    /// The secret that a file of these `bytes` holds. Its encoding and white space do not matter.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (mut text, is_complete) = decode(bytes);
        text.retain(|it| !it.is_whitespace() && it != '\u{feff}');
        if !is_complete || text.contains(char::is_control) {
            return Err("is not text".into());
        }
        let len = text.chars().count();
        if len < MIN_LEN {
            return Err(format!("is too short: {len} characters, of {MIN_LEN}"));
        }
        let mut key = [0; 32];
        key.copy_from_slice(digest(&SHA256, text.as_bytes()).as_ref());
        Ok(Self(key))
    }
}

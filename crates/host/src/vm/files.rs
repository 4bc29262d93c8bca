//! Reads a host's files, and remembers those that could not be read.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::text::decode;

/// The largest definition, in bytes.
pub const MAX_FILE_LEN: usize = 4 << 20;

/// A file that could not be read, or made no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {why}")]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// The cause, and the cure if there is one.
    pub why: String,
}

impl Error {
    pub(super) fn new(path: &Path, why: impl Display) -> Self {
        Self {
            path: path.to_owned(),
            why: why.to_string(),
        }
    }

    fn io(path: &Path, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::new(path, "permission denied; run as root"),
            _ => Self::new(path, error),
        }
    }
}

/// The text of a file, with Unix line ends, and nothing blank at its start.
pub(super) fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::io(path, &error))?;
    if bytes.len() > MAX_FILE_LEN {
        let mib = MAX_FILE_LEN >> 20;
        let why = format!("larger than {mib} MiB, which no VM's definition is");
        return Err(Error::new(path, why));
    }
    let text = match decode(&bytes) {
        (text, true) => text,
        // A description in Latin-1 must not hide the VM.
        (_, false) => String::from_utf8_lossy(&bytes).into_owned(),
    };
    let text = text.trim_start_matches('\u{feff}').trim_start();
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) struct Files<'a> {
    root: &'a Path,
    errors: RefCell<Vec<Error>>,
}

impl<'a> Files<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            errors: RefCell::default(),
        }
    }

    /// Whether these are the files of the host that we run on.
    pub fn is_this_host(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Where the host's `path` is for us.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The text of `file`. That it is absent is no error.
    pub fn text(&self, file: &Path) -> Option<String> {
        let text = match fs::metadata(file) {
            Err(error) if is_absence(&error) => return None,
            // Any user can leave a pipe among their own definitions, which we would wait on.
            Ok(metadata) if !metadata.is_file() => Err(Error::new(file, "not a regular file")),
            _ => read(file),
        };
        text.map_err(|error| self.note(error)).ok()
    }

    /// What `parse` makes of `file`.
    pub fn parse<T>(
        &self,
        file: &Path,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let parsed = parse(&self.text(file)?);
        parsed.map_err(|why| self.note(Error::new(file, why))).ok()
    }

    /// The entries of `folder` whose names end in `suffix`, in order.
    pub fn list(&self, folder: &Path, suffix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(folder).inspect_err(|error| {
            if !is_absence(error) {
                self.note(Error::io(folder, error));
            }
        });
        let entries = entries.into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.to_string_lossy().ends_with(suffix));
        paths.sort();
        paths
    }

    /// What `work` gives, and the errors that it met.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Error>) {
        let before = self.errors.borrow().len();
        let outcome = work();
        (outcome, self.errors.borrow()[before..].to_vec())
    }

    /// Every error, once.
    pub fn into_errors(self) -> Vec<Error> {
        let mut errors = self.errors.into_inner();
        errors.sort_by(|a, b| a.path.cmp(&b.path));
        errors.dedup();
        errors
    }

    pub fn note(&self, error: Error) {
        self.errors.borrow_mut().push(error);
    }
}

fn is_absence(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// The entry `name` of `folder`, unless the name would lead elsewhere.
pub(super) fn entry(folder: &Path, name: &str) -> Option<PathBuf> {
    let plain = !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']);
    plain.then(|| folder.join(name))
}

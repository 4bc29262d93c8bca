//! The versioned files in `run_dir` that one daemon leaves for the next.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_LEN: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    #[serde(default)]
    boot_id: String,
}

#[derive(Serialize)]
struct Document<T> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    contents: T,
}

/// What the last daemon left.
pub(super) struct Left<T> {
    pub contents: T,
    /// Process ids and start times mean nothing after a reboot.
    pub is_of_this_boot: bool,
}

/// One such file, whose fields are those of `T`.
pub(super) struct Store<T> {
    path: PathBuf,
    version: u32,
    boot_id: String,
    contents: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Store<T> {
    pub fn new(path: PathBuf, version: u32) -> Self {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self {
            path,
            version,
            boot_id: boot_id.trim().to_owned(),
            contents: PhantomData,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A file that makes no sense is set aside, and the error says why and where.
    pub fn load(&self) -> Result<Option<Left<T>>, String> {
        match self.read() {
            Ok(left) => Ok(Some(left)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => {
                let aside = self.path.with_extension("bad");
                let _ = fs::rename(&self.path, &aside);
                let (path, aside) = (self.path.display(), aside.display());
                Err(format!("{path}: {error}; it is kept as {aside}"))
            }
        }
    }

    fn read(&self) -> io::Result<Left<T>> {
        let mut text = String::new();
        File::open(&self.path)?
            .take(MAX_LEN)
            .read_to_string(&mut text)?;
        let text = text.trim_start_matches('\u{feff}');
        let Header { version, boot_id } = serde_json::from_str(text)?;
        if version != self.version {
            let why = format!(
                "it has version {version}, and this skvm reads {}",
                self.version
            );
            return Err(io::Error::other(why));
        }
        Ok(Left {
            contents: serde_json::from_str(text)?,
            is_of_this_boot: boot_id == self.boot_id,
        })
    }

    /// Replaces the file at one stroke, or removes it. It has to outlast only this process, so it
    /// is not synced.
    pub fn save(&self, contents: Option<&T>) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        let _ = fs::remove_file(&draft);
        let Some(contents) = contents else {
            return match fs::remove_file(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            };
        };
        let document = Document {
            header: Header {
                version: self.version,
                boot_id: self.boot_id.clone(),
            },
            contents,
        };
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(&serde_json::to_vec(&document)?)?;
        fs::rename(draft, &self.path)
    }
}

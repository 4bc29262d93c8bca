//! The files that make up a config.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skvm_host::cpu;

use super::source::Source;
use super::{Config, Error, MAX_FILE_LEN, MAX_FILES, added, parse};

/// The text of a config, as it was at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sources {
    pub(super) main: Source,
    /// In the order of their names.
    pub(super) drop_ins: Vec<Source>,
    /// The files of `skvm device add`, by the device's name.
    pub(super) added: BTreeMap<String, Source>,
    /// One of those that another user could have written.
    foreign: Option<PathBuf>,
}

impl Sources {
    /// The guards' settings.
    pub fn guard(&self) -> Result<super::Guard, Error> {
        parse::guard(self)
    }

    /// Reads the file at `path`, the folder `path.d`, and the added devices in its `run_dir`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::gather(path, true)
    }

    /// Leaves `run_dir` alone unless `with_added`.
    pub(super) fn gather(path: &Path, with_added: bool) -> Result<Self, Error> {
        let mut sources = Self::read_alone(path)?;
        let mut len = sources.main.text.len();
        let mut read = |path: &Path| {
            let Some((source, file)) = read_listed(path)? else {
                return Ok(None);
            };
            len += source.text.len();
            if len > MAX_FILE_LEN {
                return Err(Error::TooLargeTogether(path.to_owned()));
            }
            Ok(Some((source, file)))
        };

        for path in Self::drop_in_paths(path)? {
            sources.drop_ins.extend(read(&path)?.map(|it| it.0));
        }

        // Without a `run_dir`, the config has a mistake to report.
        let Some(run_dir) = parse::run_dir(&sources.main).filter(|_| with_added) else {
            return Ok(sources);
        };
        // A user who cannot look into `run_dir` may still check a config.
        for path in list(&added::folder(&run_dir), &[ErrorKind::PermissionDenied])? {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            if let Some((source, file)) = read(&path)? {
                let user = rustix::process::geteuid().as_raw();
                if file.uid() != user || file.mode() & 0o022 != 0 {
                    sources.foreign = Some(path.clone());
                }
                sources.added.insert(name.into_owned(), source);
            }
        }
        Ok(sources)
    }

    /// The same, for a daemon. It opens whatever a device names, so those in `run_dir` must be
    /// its own work: QEMU's user may be allowed to make files there.
    pub fn read_to_serve(path: &Path) -> Result<Self, Error> {
        let mut sources = Self::read(path)?;
        let foreign = sources.foreign.take();
        foreign.map_or(Ok(sources), |path| Err(Error::Foreign(path)))
    }

    pub(super) fn read_alone(path: &Path) -> Result<Self, Error> {
        Source::read(path).map(Self::of)
    }

    pub(super) fn of(main: Source) -> Self {
        Self {
            main,
            drop_ins: Vec::new(),
            added: BTreeMap::new(),
            foreign: None,
        }
    }

    /// The main file.
    pub fn path(&self) -> &Path {
        &self.main.path
    }

    /// Checks them against this host's CPUs and groups.
    pub fn parse(&self) -> Result<Config, Error> {
        parse::config(self, &present_cpus()?)
    }

    /// Whether `other` says the same in `[cores]`, whatever CPUs its guard takes from the pool.
    pub fn agrees_on_cores(&self, other: &Self) -> Result<bool, Error> {
        let present = present_cpus()?;
        Ok(parse::written_cores(self, &present)? == parse::written_cores(other, &present)?)
    }

    /// The drop-in files of the main file at `path`, in order.
    pub fn drop_in_paths(path: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut folder = path.as_os_str().to_owned();
        folder.push(".d");
        let mut paths = list(folder.as_ref(), &[])?;
        // What editors and package managers leave behind starts like this, or ends otherwise.
        paths.retain(|it| {
            !matches!(
                it.file_name().unwrap_or_default().as_bytes(),
                [b'.' | b'#', ..]
            )
        });
        Ok(paths)
    }

    /// All but the main file.
    pub(super) fn further(&self) -> impl Iterator<Item = &Source> {
        self.drop_ins.iter().chain(self.added.values())
    }
}

/// A CPU of the pool that goes offline must not stop every command, and the next start.
fn present_cpus() -> Result<Vec<cpu::Cpu>, Error> {
    cpu::present(Path::new("/")).map_err(Error::Cpus)
}

/// The `*.toml` in `folder`, in order. There are none if it is absent, or the error is `excused`.
fn list(folder: &Path, excused: &[ErrorKind]) -> Result<Vec<PathBuf>, Error> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    let failed = |error| Error::ReadFurther(folder.to_owned(), error);
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => {
            return Ok(Vec::new());
        }
        Err(error) if excused.contains(&error.kind()) => return Ok(Vec::new()),
        entries => entries.map_err(failed)?,
    };
    let paths = entries.take(MAX_FILES + 1).map(|entry| Ok(entry?.path()));
    let mut paths: Vec<_> = paths.collect::<io::Result<_>>().map_err(failed)?;
    if paths.len() > MAX_FILES {
        return Err(Error::TooManyFiles(folder.to_owned()));
    }
    paths.retain(|path| (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("toml")));
    paths.sort();
    Ok(paths)
}

/// `None` if it has gone since it was listed, or is no plain file.
fn read_listed(path: &Path) -> Result<Option<(Source, fs::Metadata)>, Error> {
    use rustix::fs::{Mode, OFlags};
    let failed = |error| Error::ReadFurther(path.to_owned(), error);
    // A named pipe must not make the daemon wait.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        // A link that leads nowhere is a mistake: its devices would silently be removed.
        Err(rustix::io::Errno::NOENT) if !path.is_symlink() => return Ok(None),
        file => File::from(file.map_err(|errno| failed(errno.into()))?),
    };
    let metadata = file.metadata().map_err(failed)?;
    if !metadata.is_file() {
        return Ok(None);
    }
    Ok(Some((Source::read_from(path, &file)?, metadata)))
}

//! The folder of sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags, fchmod};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::umask;
use skvm_control::config::Config;
use skvm_iocore::lock;

use super::legacy::Legacy;
use crate::failure::Failure;

/// Why a socket cannot be ours.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("another skvm is already serving {0}; stop it, or give this one another `run_dir`")]
    Claimed(PathBuf),
    #[error(
        "another program is already listening on {0}; stop it, or choose another name or `run_dir`"
    )]
    Live(PathBuf),
    #[error("{0} exists, and is not a socket; move it away, or choose another name or `run_dir`")]
    NotSocket(PathBuf),
    #[error("cannot create {0}: {1}; set `run_dir` to a folder that this user may write")]
    Create(PathBuf, io::Error),
    #[error("cannot give {0} to the group {1}: {2}; set `socket_group` to a group of this user's")]
    Group(PathBuf, u32, io::Error),
}

impl Error {
    /// Whether the cause is in what the operator asked for.
    pub(super) fn is_usage(&self) -> bool {
        !matches!(self, Self::Create(..) | Self::Group(..))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.is_usage() {
            true => Self::usage(error),
            false => Self::failed(error),
        }
    }
}

/// The sockets that we have made in `run_dir`; `None` once that is no longer ours.
#[derive(Clone)]
pub(super) struct RunDir(Arc<Mutex<Option<Held>>>);

struct Held {
    /// Holds the lock that keeps two daemons from taking each other's sockets for stale.
    folder: File,
    sockets: BTreeSet<PathBuf>,
    /// Those that the program before us listened on, until we do.
    inherited: BTreeMap<PathBuf, UnixListener>,
}

/// Makes a `run_dir` ours alone. Dropping it removes the sockets that we made.
pub(super) struct Claim {
    run_dir: RunDir,
    /// While this is set, the sockets stay: an upgrade that fails gives them back.
    pub is_tentative: bool,
}

impl RunDir {
    pub(super) fn claim(config: &Config) -> Result<(Self, Claim), Error> {
        let path = &config.run_dir;
        let failed = |error| Error::Create(path.clone(), error);
        // Anybody may pass through: each socket has its own mode.
        with_umask(0o022, || {
            DirBuilder::new().recursive(true).mode(0o755).create(path)
        })
        .map_err(failed)?;
        let folder = File::open(path).map_err(failed)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self::hold(folder, BTreeMap::new())),
            Err(TryLockError::WouldBlock) => Err(Error::Claimed(path.clone())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// Takes the folder and its sockets over, tentatively.
    pub(super) fn inherit(legacy: &Legacy) -> io::Result<(Self, Claim)> {
        let sockets = legacy.will.sockets.iter().zip(&legacy.listeners);
        let copies = sockets.map(|(path, listener)| Ok((path.clone(), listener.try_clone()?)));
        Ok(Self::hold(
            legacy.folder.try_clone()?,
            copies.collect::<io::Result<_>>()?,
        ))
    }

    fn hold(folder: File, inherited: BTreeMap<PathBuf, UnixListener>) -> (Self, Claim) {
        let is_tentative = !inherited.is_empty();
        let sockets = BTreeSet::new();
        let run_dir = Self(Arc::new(Mutex::new(Some(Held {
            folder,
            sockets,
            inherited,
        }))));
        (
            run_dir.clone(),
            Claim {
                run_dir,
                is_tentative,
            },
        )
    }

    /// The folder, with its lock.
    pub(super) fn folder(&self) -> io::Result<File> {
        lock(&self.0)
            .as_ref()
            .ok_or_else(stopping)?
            .folder
            .try_clone()
    }

    /// Listens on `path`, for our own user and for `group`. A stale socket there is replaced.
    /// The listener does not block.
    pub(super) fn listen(&self, path: PathBuf, group: Option<u32>) -> Result<UnixListener, Error> {
        let failed = |error| Error::Create(path.clone(), error);
        let mut held = lock(&self.0);
        let Held {
            sockets, inherited, ..
        } = held.as_mut().ok_or_else(|| failed(stopping()))?;
        if let Some(listener) = inherited.remove(&path) {
            sockets.insert(path);
            return Ok(listener);
        }
        if check(&path)? {
            fs::remove_file(&path).map_err(failed)?;
        }
        let listener = bind(&path).map_err(|errno| failed(errno.into()))?;
        let share = |group| share(&path, group).map_err(|it| Error::Group(path.clone(), group, it));
        (group.map_or(Ok(()), share)).inspect_err(|_| drop(fs::remove_file(&path)))?;
        sockets.insert(path);
        Ok(listener)
    }

    /// Removes a socket that we have made.
    pub(super) fn remove(&self, path: &Path) {
        if lock(&self.0)
            .as_mut()
            .is_some_and(|it| it.sockets.remove(path))
        {
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let held = lock(&self.run_dir.0).take();
        for socket in held
            .iter()
            .filter(|_| !self.is_tentative)
            .flat_map(|it| &it.sockets)
        {
            let _ = fs::remove_file(socket);
        }
    }
}

fn stopping() -> io::Error {
    io::Error::other("the daemon is stopping")
}

/// Whether there is a stale socket at `path`. Anything else there is in the way.
pub(super) fn check(path: &Path) -> Result<bool, Error> {
    match fs::symlink_metadata(path) {
        Err(_) => Ok(false),
        Ok(found) if !found.file_type().is_socket() => Err(Error::NotSocket(path.to_owned())),
        Ok(_) => match connect(path) {
            Err(Errno::CONNREFUSED) => Ok(true),
            Err(errno @ (Errno::MFILE | Errno::NFILE)) => {
                Err(Error::Create(path.to_owned(), errno.into()))
            }
            _ => Err(Error::Live(path.to_owned())),
        },
    }
}

fn new_socket() -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}

fn bind(path: &Path) -> Result<UnixListener, Errno> {
    let socket = new_socket()?;
    // Linux gives the file the socket's mode, so that is never open to others.
    fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    // As long a queue as the kernel allows.
    net::listen(&socket, -1)?;
    Ok(socket.into())
}

/// Opens the socket at `path` to `group`. Whoever may write to `run_dir` could have put a link there.
fn share(path: &Path, group: u32) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let socket = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let found = socket.metadata()?;
    if !found.file_type().is_socket() || found.nlink() != 1 {
        return Err(io::Error::other("another file has taken its place"));
    }
    let pinned = format!("/proc/self/fd/{}", socket.as_raw_fd());
    chown(&pinned, None, Some(group))?;
    fs::set_permissions(pinned, Permissions::from_mode(0o660))
}

/// A connection to `path`. Neither it nor the attempt blocks.
pub(super) fn connect(path: &Path) -> Result<OwnedFd, Errno> {
    let socket = new_socket()?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

/// The mask is the whole process's, so this is for use before any thread starts.
fn with_umask<T>(mask: u32, create: impl FnOnce() -> T) -> T {
    let before = umask(Mode::from_raw_mode(mask));
    let created = create();
    umask(before);
    created
}

//! The folders that keep unpacked kernels, their headers and built modules between runs.
//!
//! Each is filled under another name and then renamed, so it is either whole or absent.
//! A lock on its parent makes a second process wait for the first one's download.

use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::guest::error::{At, Error};

/// The number rises whenever the contents change, so that no old cache is misread.
const VERSION: u32 = 1;
const PARTIAL: &str = "kernel.partial";

fn home() -> Result<PathBuf, Error> {
    let absolute =
        |variable| Some(PathBuf::from(env::var_os(variable)?)).filter(|p| p.is_absolute());
    let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let caches = caches.ok_or_else(|| Error::Environment {
        variable: "HOME",
        value: env::var("HOME").unwrap_or_default(),
        cure: "set it or XDG_CACHE_HOME to a folder that can hold the guests' kernel",
    })?;
    Ok(caches.join("skvm"))
}

/// The cached folder `name`. If there is none, `fill` is first given an empty one.
pub(super) fn get_or_fill(
    name: &str,
    fill: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<PathBuf, Error> {
    get_or_fill_in(&home()?, name, fill)
}

fn get_or_fill_in(
    home: &Path,
    name: &str,
    fill: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<PathBuf, Error> {
    let whole = home.join(format!("{name}-v{VERSION}"));
    fs::create_dir_all(home).at(home)?;
    let lock = File::open(home).at(home)?;
    lock.lock().at(home)?;
    if !whole.is_dir() {
        let partial = home.join(PARTIAL);
        remove(&partial)?;
        fs::create_dir(&partial).at(&partial)?;
        let filled = fill(&partial).and_then(|()| fs::rename(&partial, &whole).at(&whole));
        remove(&partial)?;
        filled?;
    }
    Ok(whole)
}

/// Removes what a killed download has left, unless another process is downloading now.
pub fn remove_partial_download() -> Result<(), Error> {
    let Ok(home) = home() else { return Ok(()) };
    match File::open(&home) {
        Ok(lock) if lock.try_lock().is_ok() => remove(&home.join(PARTIAL)),
        _ => Ok(()),
    }
}

fn remove(folder: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.at(folder),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn users_who_come_at_once_share_one_download() {
        let home = tempfile::tempdir().unwrap();
        let downloads = AtomicUsize::new(0);
        let fill = |folder: &Path| {
            downloads.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(50));
            fs::write(folder.join("vmlinuz"), "").at(folder)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let folder = get_or_fill_in(home.path(), "kernel", fill).unwrap();
                    assert!(folder.join("vmlinuz").exists());
                });
            }
        });
        assert_eq!(downloads.into_inner(), 1);
    }

    #[test]
    fn nothing_of_a_killed_or_failed_download_is_kept() {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir_all(home.path().join(PARTIAL).join("half")).unwrap();
        let failed = get_or_fill_in(home.path(), "kernel", |folder| {
            assert!(!folder.join("half").exists());
            fs::write(folder.join("other half"), "").unwrap();
            Err(Error::NoKernel("the mirror is down".into()))
        });
        assert!(failed.is_err());
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
    }
}

//! Which campaigns a living process is running. The kernel's file locks say, since they end with
//! their process however it ends.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use super::{Error, Store};

/// Marks a campaign as being run by this process, until it is dropped.
pub struct Hold {
    _file: File,
    path: PathBuf,
}

impl Store {
    /// Takes a campaign, unless another process has it.
    pub fn hold(&self, campaign: i64) -> Result<Option<Hold>, Error> {
        let path = self.lock_file(campaign);
        let failed = |error: std::io::Error| Error::Open(path.clone(), error.to_string());
        // `is_held` takes the lock for a moment, and the last holder removes the file.
        for _ in 0..5 {
            let file = File::create(&path).map_err(failed)?;
            match file.try_lock() {
                Ok(()) if path.exists() => return Ok(Some(Hold { _file: file, path })),
                Ok(()) | Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        Ok(None)
    }

    /// Whether a living process is running the campaign.
    pub fn is_held(&self, campaign: i64) -> bool {
        File::open(self.lock_file(campaign))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The campaign that a process of ours is running.
    pub fn held_by(&self, process: u32) -> Option<i64> {
        let lock = self.lock_file(0);
        let start = lock.as_os_str().as_encoded_bytes().strip_suffix(b"0")?;
        let mut files = fs::read_dir(format!("/proc/{process}/fdinfo"))
            .ok()?
            .flatten();
        files.find_map(|info| {
            let link = Path::new(&format!("/proc/{process}/fd")).join(info.file_name());
            let path = fs::read_link(link).ok()?;
            let number = path.as_os_str().as_encoded_bytes().strip_prefix(start)?;
            // It may only be looking, as `is_held` does.
            let is_locked = fs::read_to_string(info.path()).ok()?.contains(" WRITE ");
            str::from_utf8(number)
                .ok()?
                .parse()
                .ok()
                .filter(|_| is_locked)
        })
    }

    fn lock_file(&self, campaign: i64) -> PathBuf {
        let database = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let mut name = database.into_os_string();
        name.push(format!("-lock-{campaign}"));
        name.into()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

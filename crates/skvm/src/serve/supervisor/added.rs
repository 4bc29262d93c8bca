//! Keeps the devices of `skvm device add` in files, so that the next daemon has them too.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::process::geteuid;

/// Makes `file` hold `text`, or removes it. A reader finds it whole or not at all.
pub(super) fn store(file: &Path, text: Option<&str>) -> io::Result<()> {
    let Some(text) = text else {
        return remove(file);
    };
    make_folder(file.parent().ok_or(ErrorKind::InvalidInput)?)?;
    let draft = file.with_file_name("draft");
    remove(&draft)?;
    let mut options = File::options();
    let mut out = options
        .write(true)
        .create_new(true)
        .mode(0o644)
        .open(&draft)?;
    // Whatever the umask: `skvm args` reads it, as any user.
    out.set_permissions(Permissions::from_mode(0o644))?;
    out.write_all(text.as_bytes())?;
    fs::rename(draft, file)
}

fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn make_folder(folder: &Path) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o755).create(folder) {
        Ok(()) => fs::set_permissions(folder, Permissions::from_mode(0o755)),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let found = fs::symlink_metadata(folder)?;
            let is_ours = found.is_dir() && found.uid() == geteuid().as_raw();
            let foreign = || io::Error::other("its folder is not the daemon's own");
            is_ours.then_some(()).ok_or_else(foreign)
        }
        Err(error) => Err(error),
    }
}

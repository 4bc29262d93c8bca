//! Builds the package, and runs the programs that look at it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::{SKVM, SOURCE};

/// A package, and its files unpacked.
pub struct Deb {
    pub file: PathBuf,
    folder: TempDir,
}

impl Deb {
    /// One of the program under test, as `make deb` packs it but for the compression.
    pub fn build(version: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut build = Command::new(format!("{SOURCE}/packaging/deb/build.sh"));
        build.arg(SKVM).arg(folder.path());
        build.envs([("DEB_VERSION", version), ("DPKG_DEB_COMPRESSOR_LEVEL", "0")]);
        Self::unpack(&succeed(&mut build), folder)
    }

    /// A copy of one that has the program's own version. It is packed once, since that takes seconds.
    pub fn shared() -> Self {
        static BYTES: LazyLock<Vec<u8>> =
            LazyLock::new(|| fs::read(&Deb::build(env!("CARGO_PKG_VERSION")).file).unwrap());
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("skvm.deb");
        fs::write(&file, &*BYTES).unwrap();
        Self::unpack(file.to_str().unwrap(), folder)
    }

    /// The one that `make deb` makes.
    pub fn make() -> Self {
        let printed = succeed(Command::new("make").args(["-s", "-C", SOURCE, "deb"]));
        Self::unpack(&printed, tempfile::tempdir().unwrap())
    }

    /// The package of the guests' driver, which was built beside this one.
    pub fn driver(&self, version: &str) -> Self {
        let file = self
            .file
            .with_file_name(format!("skvm-rdma-dkms_{version}_all.deb"));
        Self::unpack(file.to_str().unwrap(), tempfile::tempdir().unwrap())
    }

    /// The last line that the build has `printed` is its file.
    fn unpack(printed: &str, folder: TempDir) -> Self {
        let file = printed.lines().last().unwrap().into();
        let deb = Self { file, folder };
        let mut extract = Command::new("dpkg-deb");
        succeed(extract.arg("-x").arg(&deb.file).arg(deb.path("")));
        deb
    }

    /// Where one of its files has been unpacked.
    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join("root").join(file)
    }

    /// Fails on any error or warning of lintian's.
    pub fn lint(&self) {
        let mut lintian = Command::new("lintian");
        succeed(lintian.arg("--fail-on=error,warning").arg(&self.file));
    }
}

/// Runs a command that must succeed, and returns all that it has printed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|why| panic!("{command:?}: {why}; `make test` installs it"));
    let [errors, text] = [&output.stderr, &output.stdout].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {errors}{text}");
    format!("{errors}{text}").trim_end().to_owned()
}

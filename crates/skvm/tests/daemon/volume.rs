//! Storage that can stall, and lose its power.

use std::fs::{self, File};
use std::path::PathBuf;

use tempfile::TempDir;

use crate::host::{create_image, scratch};
use crate::root::{Undo, mount, run};

/// An image on a file system of its own. The file behind that stands for the medium.
pub struct Volume {
    pub mount: Undo,
    folder: TempDir,
}

impl Volume {
    pub fn new() -> Self {
        let folder = scratch();
        let medium = folder.path().join("medium");
        File::create(&medium).unwrap().set_len(16 << 20).unwrap();
        run("mke2fs -q -t ext4 -b 4096", &[&medium]);
        // The journal must not commit on its own while a test runs.
        let mount = mount("-o loop,commit=600", &medium, folder.path().join("live"));
        let volume = Self { mount, folder };
        create_image(&volume.image());
        run("sync --file-system", &[&volume.image()]);
        volume
    }

    pub fn image(&self) -> PathBuf {
        self.mount.path.join("image")
    }

    /// What the image would hold if the power failed now.
    pub fn after_power_cut(&self) -> Vec<u8> {
        let folder = scratch();
        let copy = folder.path().join("medium");
        fs::copy(self.folder.path().join("medium"), &copy).unwrap();
        let recovered = mount("-o loop", &copy, folder.path().join("recovered"));
        fs::read(recovered.path.join("image")).unwrap()
    }
}

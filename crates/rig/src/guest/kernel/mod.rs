//! The guests' kernel: a distribution's own, unchanged.

mod apt;
mod build;
mod cache;

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::error::{At, Error};

pub use cache::remove_partial_download;

/// A kernel image and its modules.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The `vmlinuz` file.
    pub image: PathBuf,
    /// What `uname -r` says under it.
    pub release: String,
    /// Its folder below `lib/modules`.
    pub modules: PathBuf,
}

impl Kernel {
    /// The kernel that `SKVM_KERNEL` names, or else the cached one, or else one downloaded
    /// with apt, or else one in `/boot`. None of these needs root.
    pub fn find() -> Result<Self, Error> {
        if let Some(image) = env::var_os("SKVM_KERNEL") {
            return Self::open(Path::new(&image));
        }
        cache::get_or_fill("kernel", |root| {
            apt::unpack_kernel(root, &apt::METAPACKAGES)
        })
        .and_then(|root| Self::below(&root))
        .or_else(|download| {
            Self::below(Path::new("/"))
                .map_err(|_| Error::NoKernel(format!("none in /boot is readable, and {download}")))
        })
    }

    /// The kernel of one of the distribution's metapackages, such as `linux-image-amd64`. It is
    /// downloaded once.
    pub fn of_package(metapackage: &str) -> Result<Self, Error> {
        let fill = |root: &Path| apt::unpack_kernel(root, &[metapackage]);
        Self::below(&cache::get_or_fill(metapackage, fill)?)
    }

    /// The kernel in this file. Its modules are looked for in `lib/modules` or
    /// `usr/lib/modules` of each folder above it, so an unpacked package works as it is.
    pub fn open(image: &Path) -> Result<Self, Error> {
        let image = image.canonicalize().at(image)?;
        let mut setup = Vec::new();
        File::open(&image)
            .and_then(|file| file.take(SETUP_BYTES).read_to_end(&mut setup))
            .at(&image)?;
        let release = release(&setup)
            .ok_or_else(|| io::Error::other("it is no x86 Linux image (vmlinuz)"))
            .at(&image)?;
        let modules = (image.ancestors())
            .flat_map(|root| MODULE_FOLDERS.map(|folder| root.join(folder).join(&release)))
            .find(|folder| folder.is_dir())
            .ok_or_else(|| io::Error::other(format!("no lib/modules/{release} goes with it")))
            .at(&image)?;
        Ok(Self {
            image,
            release,
            modules,
        })
    }

    /// A usable kernel of the file tree at `root`.
    fn below(root: &Path) -> Result<Self, Error> {
        let list = |folder| {
            let entries = fs::read_dir(root.join(folder)).into_iter().flatten();
            entries.flatten().map(|entry| entry.path())
        };
        let beside_modules = MODULE_FOLDERS.into_iter().flat_map(list);
        list("boot")
            .chain(beside_modules.map(|folder| folder.join("vmlinuz")))
            .filter_map(|image| Self::open(&image).ok())
            .max_by(|a, b| a.release.cmp(&b.release))
            .ok_or_else(|| io::Error::other("it holds no kernel; remove it"))
            .at(root)
    }
}

const MODULE_FOLDERS: [&str; 2] = ["lib/modules", "usr/lib/modules"];

/// The version string lies within this much of an image's start.
const SETUP_BYTES: u64 = 0x1_1000;

/// Reads the release from the setup header of Linux's x86 boot protocol.
fn release(setup: &[u8]) -> Option<String> {
    const HEADER: usize = 0x200;
    let header = setup.get(HEADER..)?;
    if header.get(2..6)? != b"HdrS" {
        return None;
    }
    let version = u16::from_le_bytes(header.get(0xe..0x10)?.try_into().ok()?);
    let mut words = header
        .get(usize::from(version)..)?
        .split(|byte| matches!(byte, 0 | b' '));
    String::from_utf8(words.next()?.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_image(path: &Path) {
        let mut image = vec![0; 0x300];
        image[0x202..0x206].copy_from_slice(b"HdrS");
        image[0x20e..0x210].copy_from_slice(&0x100_u16.to_le_bytes());
        image.extend(b"6.1.0-test (someone@somewhere) #1\0");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, image).unwrap();
    }

    #[test]
    fn a_kernel_is_found_in_boot_or_beside_its_modules() {
        for (image, modules) in [
            ("boot/vmlinuz-linux", "lib/modules/6.1.0-test"),
            (
                "usr/lib/modules/6.1.0-test/vmlinuz",
                "usr/lib/modules/6.1.0-test",
            ),
        ] {
            let root = tempfile::tempdir().unwrap();
            write_image(&root.path().join(image));
            fs::create_dir_all(root.path().join(modules)).unwrap();
            let kernel = Kernel::below(root.path()).unwrap();
            assert_eq!(kernel.release, "6.1.0-test");
            assert!(kernel.image.ends_with(image) && kernel.modules.ends_with(modules));
        }
    }

    #[test]
    fn a_file_that_is_no_kernel_or_has_no_modules_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let image = root.path().join("vmlinuz");
        let refusal = || Kernel::open(&image).unwrap_err().to_string();
        fs::write(&image, "text").unwrap();
        assert!(refusal().contains("no x86 Linux image"));
        write_image(&image);
        assert!(refusal().contains("lib/modules/6.1.0-test"));
    }
}

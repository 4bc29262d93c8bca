//! A guest's whole file system, as the "newc" cpio archive that Linux unpacks at boot.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::error::{At, Error};
use super::tool::LDD;

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_755;

#[derive(Default)]
pub(super) struct Initramfs {
    bytes: Vec<u8>,
    folders: HashSet<PathBuf>,
    libraries: HashSet<String>,
}

impl Initramfs {
    /// Adds an executable file, and the folders above it.
    pub(super) fn file(&mut self, path: impl AsRef<Path>, contents: &[u8]) {
        let path = path.as_ref();
        let folders: Vec<_> = path.ancestors().skip(1).collect();
        for &folder in folders.iter().rev() {
            if self.folders.insert(folder.to_owned()) {
                self.entry(folder, FOLDER, &[]);
            }
        }
        self.entry(path, FILE, contents);
    }

    /// Adds a program of the host's to `/bin`, with the shared libraries that it loads.
    pub(super) fn program(&mut self, program: &Path) -> Result<(), Error> {
        let inside = Path::new("/bin").join(program.file_name().unwrap_or_default());
        self.file(inside, &fs::read(program).at(program)?);
        self.libraries_of(program)
    }

    /// Adds a file or a folder of the host's at the same path.
    pub(super) fn copy(&mut self, path: &Path) -> Result<(), Error> {
        if path.is_dir() {
            for entry in fs::read_dir(path).at(path)? {
                let inside = entry.at(path)?.path();
                // A link may lead to a package that is not installed.
                if inside.exists() {
                    self.copy(&inside)?;
                }
            }
            return Ok(());
        }
        self.file(path, &fs::read(path).at(path)?);
        if path.extension().is_some_and(|ending| ending == "so") {
            self.libraries_of(path)?;
        }
        Ok(())
    }

    fn libraries_of(&mut self, program: &Path) -> Result<(), Error> {
        // For a static program or a script ldd fails and lists nothing, which is right.
        let listing = LDD.command()?.arg(program).output().at("ldd")?.stdout;
        for word in String::from_utf8_lossy(&listing).split_whitespace() {
            if word.starts_with('/') && self.libraries.insert(word.to_owned()) {
                self.file(word, &fs::read(word).at(word)?);
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.entry(Path::new("TRAILER!!!"), 0, &[]);
        self.bytes
    }

    fn entry(&mut self, path: &Path, mode: u32, contents: &[u8]) {
        let name = [path.as_os_str().as_encoded_bytes(), b"\0"].concat();
        let (mode, size) = (mode as usize, contents.len());
        // Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
        let fields = [0, mode, 0, 0, 1, 0, size, 0, 0, 0, 0, name.len(), 0];
        self.bytes.extend(b"070701");
        for field in fields {
            self.bytes.extend(format!("{field:08x}").bytes());
        }
        for part in [&name, contents] {
            self.bytes.extend(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}

//! A disk's files, all in memory.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{OFlags, fcntl_setfl};
use skvm_blk::{Disk, DiskOptions, Format, Image};

use super::qcow2::{CLUSTERS, Shape};
use crate::input::Input;
use crate::ram::{compare, memfd, noise};

/// Longer than the device's own buffer, and no whole number of 4 KiB blocks.
pub(super) const SIZE: usize = (96 << 10) + 512;

pub(crate) struct Files {
    top: File,
    /// What `top` held at first.
    first: Vec<u8>,
    backing: Option<File>,
    shape: Option<Shape>,
}

fn file_of(bytes: &[u8]) -> File {
    let file = memfd(0);
    file.write_all_at(bytes, 0).unwrap();
    file
}

fn bytes_of(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

/// It ends before the disk does.
fn backing_content() -> &'static [u8] {
    noise(2, SIZE - 5000)
}

impl Files {
    pub(crate) fn raw(content: &[u8]) -> Self {
        Self {
            top: file_of(content),
            first: content.to_vec(),
            backing: None,
            shape: None,
        }
    }

    pub(super) fn qcow2(input: &mut Input<'_>) -> Self {
        let shape = Shape {
            version: input.pick(&[3, 2]),
            cluster_bits: input.pick(&[9, 10, 12, 13]),
            has_backing: input.flag(),
        };
        Self {
            backing: shape.has_backing.then(|| file_of(backing_content())),
            shape: Some(shape),
            ..Self::raw(&shape.create(SIZE, noise(1, SIZE)))
        }
    }

    /// Changes some bytes of a qcow2 file's header and tables, or cuts the file short.
    pub(super) fn damage(&mut self, input: &mut Input<'_>) {
        let cluster_len = self.shape.map_or(0, Shape::cluster_len);
        for _ in 0..=input.below(6) {
            let cluster = input.below(2 * CLUSTERS).saturating_sub(CLUSTERS);
            let at = cluster * cluster_len + input.below(if cluster == 0 { 256 } else { 32 });
            let (at, word) = match input.below(4) {
                0 => (at & !7, input.number()),
                1 => {
                    let offset = (input.below(12) * cluster_len) as u64;
                    (at & !7, u64::from(input.u8() & 0xc0) << 56 | offset)
                }
                _ => {
                    self.first[at] = input.u8();
                    continue;
                }
            };
            self.first[at..at + 8].copy_from_slice(&word.to_be_bytes());
        }
        if input.rarely() {
            self.first.truncate(input.u16().into());
        }
        self.top = file_of(&self.first);
    }

    /// Whether the header says that the image is of a kind that must never be served.
    pub(super) fn must_be_refused(&self) -> bool {
        let is_set = |at: usize, len| self.first.iter().skip(at).take(len).any(|&byte| byte != 0);
        let version = self.first.get(4..8);
        let is_v3 = version == Some(&[0, 0, 0, 3][..]);
        let (is_encrypted, is_incompatible) = (is_set(32, 4), is_v3 && is_set(72, 8));
        let is_known =
            self.first.starts_with(b"QFI\xfb") && (is_v3 || version == Some(&[0, 0, 0, 2][..]));
        !is_known || is_encrypted || is_incompatible
    }

    /// The device. Direct I/O is used only where the kernel has it for files in memory: from 6.6 on.
    pub(crate) fn disk(&self, options: &DiskOptions) -> io::Result<Disk> {
        let reopen = |file: &File| {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            let file = File::options().read(true).write(true).open(path).unwrap();
            if options.direct == Some(true) {
                let _ = fcntl_setfl(&file, OFlags::DIRECT);
            }
            OwnedFd::from(file)
        };
        let options = DiskOptions {
            format: Some(self.shape.map_or(Format::Raw, |_| Format::Qcow2)),
            ..options.clone()
        };
        let mut files = [&self.top].into_iter().chain(&self.backing).map(reopen);
        let image = Image::adopt(&mut files, &options)?;
        Ok(Disk::new(
            image,
            options,
            Arc::default(),
            Path::new("fuzz"),
            None,
        ))
    }

    /// What the disk holds. No request may be in flight.
    pub(crate) fn content(&self) -> Vec<u8> {
        let file = bytes_of(&self.top);
        let Some(shape) = self.shape else {
            return file;
        };
        let mut disk = vec![0; SIZE];
        if shape.has_backing {
            disk[..backing_content().len()].copy_from_slice(backing_content());
        }
        shape.read(&file, &mut disk);
        disk
    }

    /// All files are open for writing, so only the device itself keeps these unchanged.
    pub(super) fn check_unwritten(&self, read_only: bool) {
        if let Some(backing) = &self.backing {
            compare("the backing file", &bytes_of(backing), backing_content());
        }
        if read_only {
            compare("the read-only image", &bytes_of(&self.top), &self.first);
        }
    }
}

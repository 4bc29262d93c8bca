//! Opens an image and its backing files by their paths, in the process that has the right to.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, fcntl_setfl, fstat, open};
use rustix::io::Errno;

use crate::image::Image;
use crate::layer::{Layer, alignment};
use crate::options::{DiskOptions, Format};
use crate::qcow2::{BackingError, Header, HeaderError, open_backing};

/// Why an image cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    /// There is no such file.
    #[error("the image {0} does not exist; create it, or correct `path`")]
    Absent(PathBuf),
    /// It may be read, but not written.
    #[error(
        "cannot open the image {0} for writing: {1}; check its permissions, or set `read_only = true`"
    )]
    NotWritable(PathBuf, io::Error),
    /// It cannot be opened.
    #[error("cannot open the image {0}: {1}")]
    Open(PathBuf, io::Error),
    /// It is a folder, a pipe or the like.
    #[error("the image {0} is neither a file nor a block device; correct `path`")]
    Kind(PathBuf),
    /// It is in a format that a guest would destroy.
    #[error(
        "the image {0} is {1}, not raw; convert it with `qemu-img convert -O raw`, or if the guest itself wrote that header, set `format = \"raw\"`"
    )]
    NotRaw(PathBuf, &'static str),
    /// It looks like qcow2, which the config does not state.
    #[error(
        "the image {0} is qcow2, not raw; set `format = \"qcow2\"`, or if the guest itself wrote that header, `format = \"raw\"`"
    )]
    Unstated(PathBuf),
    /// It is qcow2 of a kind that cannot be served, or damaged.
    #[error("the image {0:?} {1}")]
    Header(PathBuf, HeaderError),
    /// It names a backing file that cannot, or may not, be used.
    #[error("the image {0:?} {1}")]
    Backing(PathBuf, BackingError),
    /// Direct I/O was asked for, and cannot be had.
    #[error(
        "the image {0} allows no direct I/O in blocks of {1} bytes; remove `direct = true`, or raise `block_size`"
    )]
    NotDirect(PathBuf, u64),
}

impl Image {
    /// Opens the image at `path`, and then each of its backing files. Nothing is written or locked.
    pub fn open(path: &Path, options: &DiskOptions) -> Result<Vec<OwnedFd>, ImageError> {
        let failed = |error| ImageError::Open(path.to_owned(), error);
        let file = open_top(path, options.read_only)?;
        match options
            .format
            .is_none()
            .then(|| foreign_format(&file))
            .flatten()
        {
            Some("qcow2") => return Err(ImageError::Unstated(path.to_owned())),
            Some(format) => return Err(ImageError::NotRaw(path.to_owned(), format)),
            None => {}
        }
        let mut layers = vec![Layer::new(file).map_err(failed)?];
        // No transfer is shorter than a block, or a cluster.
        let mut grain = u64::from(options.block_size);
        let (mut format, mut name) = (options.format, path.to_owned());
        while format == Some(Format::Qcow2) {
            let writable = layers.len() == 1 && !options.read_only;
            let header = Header::read(&layers[layers.len() - 1], writable)
                .map_err(|error| ImageError::Header(name.clone(), error))?;
            grain = grain.min(header.cluster_len());
            let Some(backing) = header.backing else { break };
            let (layer, its_format, its_name) = open_backing(&name, &backing, &layers, options)
                .map_err(|error| ImageError::Backing(name.clone(), error))?;
            layers.push(layer);
            (format, name) = (Some(its_format), its_name);
        }
        let files = || layers.iter().map(|layer| &layer.file);
        let go_direct = |file| {
            alignment(file).is_some_and(|alignment| alignment.len as u64 <= grain)
                && fcntl_setfl(file, OFlags::DIRECT).is_ok()
        };
        if options.direct == Some(false) || !files().all(go_direct) {
            if options.direct == Some(true) {
                return Err(ImageError::NotDirect(path.to_owned(), grain));
            }
            for file in files() {
                fcntl_setfl(file, OFlags::empty()).map_err(|errno| failed(errno.into()))?;
            }
        }
        Ok(layers.into_iter().map(|layer| layer.file.into()).collect())
    }
}

fn open_top(path: &Path, read_only: bool) -> Result<File, ImageError> {
    let failed = |errno: Errno| ImageError::Open(path.to_owned(), errno.into());
    let access = if read_only {
        OFlags::RDONLY
    } else {
        OFlags::RDWR
    };
    // Without NONBLOCK, opening a pipe would wait for its other end.
    let flags = access | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let file = open(path, flags, Mode::empty()).map_err(|errno| match errno {
        Errno::NOENT => ImageError::Absent(path.to_owned()),
        Errno::ISDIR => ImageError::Kind(path.to_owned()),
        Errno::ACCESS | Errno::ROFS if !read_only => {
            ImageError::NotWritable(path.to_owned(), errno.into())
        }
        _ => failed(errno),
    })?;
    let kind = FileType::from_raw_mode(fstat(&file).map_err(failed)?.st_mode);
    if !kind.is_file() && !kind.is_block_device() {
        return Err(ImageError::Kind(path.to_owned()));
    }
    Ok(file.into())
}

/// The format that the image's first bytes name, among those of QEMU, VMware, Hyper-V and VirtualBox.
fn foreign_format(file: &File) -> Option<&'static str> {
    const MAGIC: [(&str, usize, &[u8]); 7] = [
        ("qcow2", 0, b"QFI\xfb"),
        ("QED", 0, b"QED\0"),
        ("VMDK", 0, b"KDMV"),
        ("VMDK", 0, b"# Disk DescriptorFile"),
        ("VHD", 0, b"conectix"),
        ("VHDX", 0, b"vhdxfile"),
        ("VDI", 64, b"\x7f\x10\xda\xbe"),
    ];
    let mut head = [0; 512];
    rustix::io::pread(file, &mut head, 0).ok()?;
    let found = MAGIC
        .iter()
        .find(|(_, at, magic)| head[*at..].starts_with(magic));
    found.map(|&(format, ..)| format)
}

//! What a device stands on: an image, or a tap of its own.

use std::os::fd::OwnedFd;

use skvm_blk::{Image, ImageError};
use skvm_control::config::{Device, Disk, Format, Link};
use skvm_host::tap;

use crate::serve::disk_options;

pub(super) enum Backing {
    Image(Disk),
    Tap(String),
}

impl Backing {
    /// What `device` stands on. A NIC on a switch stands on nothing.
    pub(super) fn of(device: Device<'_>) -> Option<Self> {
        match device {
            Device::Net(net) => match &net.link {
                Link::Tap(tap) => Some(Self::Tap(tap.clone())),
                Link::Switch(_) => None,
            },
            Device::Disk(disk) => Some(Self::Image(disk.clone())),
        }
    }

    /// Opens it, or says why not.
    pub(super) fn open(&self) -> Result<OwnedFd, String> {
        match self {
            Self::Image(disk) => Image::open(
                &disk.path,
                disk.direct,
                disk.format == Some(Format::Raw),
                &disk_options(disk),
            )
            .map_err(|error| error.to_string()),
            Self::Tap(name) => tap::open(name).map_err(|error| error.to_string()),
        }
    }

    /// Says so if it is not there. It is not opened: until its guest connects, it may be another's.
    pub(super) fn absence(&self) -> Option<String> {
        match self {
            Self::Image(disk) => {
                let absent = disk.path.try_exists().is_ok_and(|exists| !exists);
                absent.then(|| ImageError::Absent(disk.path.clone()).to_string())
            }
            Self::Tap(name) => tap::index(name).err().map(|error| error.to_string()),
        }
    }
}

//! What a device stands on: an image, or a tap of its own.

use std::os::fd::OwnedFd;

use skvm_blk::{Image, ImageError};
use skvm_control::config::{Device, Disk, Link, UplinkKind};
use skvm_host::tap;

use super::xdp;
use crate::serve::disk_options;

#[derive(Clone)]
pub(super) enum Backing {
    Image(Disk),
    /// Its name, and how many queues to open.
    Tap(String, u16),
    /// A network card, by name.
    Xdp(String),
}

impl Backing {
    /// What `device` stands on. A NIC on a switch stands on nothing.
    pub(super) fn of(device: Device<'_>) -> Option<Self> {
        match device {
            Device::Net(net) => match &net.link {
                Link::Tap(tap) => Some(Self::Tap(tap.clone(), net.queues.unwrap_or(1))),
                Link::Xdp(own) => Some(Self::Xdp(own.card.clone())),
                Link::Switch(_) => None,
            },
            Device::Disk(disk) => Some(Self::Image(disk.clone())),
            Device::Rdma(_) => None,
        }
    }

    /// Opens it, or says why not.
    pub(super) fn open(&self) -> Result<Vec<OwnedFd>, String> {
        match self {
            Self::Image(disk) => {
                Image::open(&disk.path, &disk_options(disk)).map_err(|error| error.to_string())
            }
            Self::Xdp(name) => xdp::open(name),
            Self::Tap(name, queues) => tap::open(name, *queues).map_err(|error| error.to_string()),
        }
    }

    /// Says so if it is not there. It is not opened: until its guest connects, it may be another's.
    pub(super) fn absence(&self) -> Option<String> {
        match self {
            Self::Image(disk) => {
                let absent = disk.path.try_exists().is_ok_and(|exists| !exists);
                absent.then(|| ImageError::Absent(disk.path.clone()).to_string())
            }
            Self::Xdp(name) => xdp::index(name).err(),
            Self::Tap(name, _) => tap::index(name).err().map(|error| error.to_string()),
        }
    }
}

/// The index of a switch's uplink, which changes when the device is made anew.
pub(super) fn uplink_index(name: &str, kind: UplinkKind) -> Result<u32, String> {
    match kind {
        UplinkKind::Tap(_) => tap::index(name).map_err(|error| error.to_string()),
        UplinkKind::Xdp => xdp::index(name),
    }
}

pub(super) fn open_uplink(name: &str, kind: UplinkKind) -> Result<Vec<OwnedFd>, String> {
    match kind {
        UplinkKind::Tap(queues) => Backing::Tap(name.to_owned(), queues).open(),
        UplinkKind::Xdp => xdp::open(name),
    }
}

//! What a device stands on: an image, or a tap of its own.

use std::os::fd::OwnedFd;

use skvm_blk::{Image, ImageError};
use skvm_control::config::{Config, Disk, Format, Link};
use skvm_host::tap;

use crate::serve::disk_options;

pub(super) enum Backing {
    Image(Disk),
    /// Its name, and how many queues to open.
    Tap(String, u16),
}

/// Each device's name, with what it stands on. A NIC on a switch stands on nothing.
pub(super) fn of_devices(config: &Config) -> impl Iterator<Item = (String, Option<Backing>)> {
    let nets = config.nets.iter().map(|net| match &net.link {
        Link::Tap(tap) => (
            net.name.clone(),
            Some(Backing::Tap(tap.clone(), net.queues.unwrap_or(1))),
        ),
        Link::Switch(_) => (net.name.clone(), None),
    });
    let disks = config
        .disks
        .iter()
        .map(|disk| (disk.name.clone(), Some(Backing::Image(disk.clone()))));
    nets.chain(disks)
}

impl Backing {
    /// Opens it, or says why not.
    pub(super) fn open(&self) -> Result<Vec<OwnedFd>, String> {
        match self {
            Self::Image(disk) => Image::open(
                &disk.path,
                disk.direct,
                disk.format == Some(Format::Raw),
                &disk_options(disk),
            )
            .map(|image| vec![image])
            .map_err(|error| error.to_string()),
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
            Self::Tap(name, _) => tap::index(name).err().map(|error| error.to_string()),
        }
    }
}

//! A disk whose image cannot be opened.
//!
//! If a back end hangs up while QEMU 7.2 connects again, QEMU gives the disk up for good, and
//! crashes at the VM's next `cont`. So a running VM's handshake is seen through, and its requests
//! wait. A VM that starts asks for the disk's size, and is turned away at that.

use skvm_iocore::{Device, Fault, Lane, Ring};

use crate::options::DiskOptions;

/// What a front end is served in place of a [`Disk`](crate::Disk).
pub struct StandIn {
    /// Those of the disk.
    pub options: DiskOptions,
    /// Why there is no image, and the cure.
    pub why: String,
}

impl Device for StandIn {
    fn features(&self) -> u64 {
        crate::disk::features(&self.options)
    }

    fn virtqueues(&self) -> usize {
        self.options.queues.into()
    }

    fn config_space(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn obstacle(&self) -> Option<&str> {
        Some(&self.why)
    }

    fn holds_requests(&self) -> bool {
        true
    }

    fn start(&mut self, _: Ring) -> Result<Option<Box<dyn Lane>>, Fault> {
        Err(self.why.clone().into())
    }

    fn stop(&mut self, _: usize) -> Option<Ring> {
        None
    }
}

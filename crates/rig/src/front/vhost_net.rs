//! The same rings, handed to the kernel's vhost-net. The requests are those of Linux's
//! `include/uapi/linux/vhost.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::ioctl::opcode;

use super::{Memory, Queue, Result, feature};

/// Its device node.
pub const NODE: &str = "/dev/vhost-net";
const VHOST: u8 = 0xaf;

/// The kernel serves the rings until this is dropped.
pub struct VhostNet {
    // It goes first, since the kernel uses the memory for as long as it is open.
    node: File,
    memory: Arc<Memory>,
}

impl VhostNet {
    /// Returns a receive and a transmit queue of `size`, whose frames pass through `tap`.
    pub fn start(memory: &Arc<Memory>, size: u16, tap: &OwnedFd) -> Result<(Self, Vec<Queue>)> {
        let this = Self {
            node: File::options().read(true).write(true).open(NODE)?,
            memory: memory.clone(),
        };
        this.request(opcode::none(VHOST, 1), &[])?;
        let set =
            |number, argument: &[u64]| this.request(opcode::write::<u64>(VHOST, number), argument);
        let [
            set_features,
            set_memory,
            set_size,
            set_addresses,
            set_kick,
            set_call,
            set_tap,
        ] = [0, 3, 0x10, 0x11, 0x20, 0x21, 0x30];
        set(set_features, &[feature::VERSION_1])?;
        let regions = this.memory.regions();
        let table = regions
            .iter()
            .flat_map(|it| [it.start, it.len, memory.user_address(it.start), 0]);
        set(
            set_memory,
            &Vec::from_iter([regions.len() as u64].into_iter().chain(table)),
        )?;
        let queue = |index: u64| {
            let queue = Queue::new(memory, size, feature::VERSION_1)?;
            let of_ring = |value: u32| index | u64::from(value) << 32;
            let descriptor = |fd: RawFd| [of_ring(fd.cast_unsigned())];
            let areas = queue.ring.areas();
            let [table, used, available] =
                [areas.descriptors, areas.device, areas.driver].map(|it| memory.user_address(it));
            set(set_size, &[of_ring(size.into())])?;
            this.request(
                opcode::write::<[u64; 5]>(VHOST, set_addresses),
                &[index, table, used, available, 0],
            )?;
            set(set_kick, &descriptor(queue.kick.as_raw_fd()))?;
            set(set_call, &descriptor(queue.call.as_raw_fd()))?;
            set(set_tap, &descriptor(tap.as_raw_fd()))?;
            Ok(queue)
        };
        let queues = (0..2).map(queue).collect::<Result<_>>()?;
        Ok((this, queues))
    }

    fn request(&self, code: u32, argument: &[u64]) -> io::Result<()> {
        // SAFETY: each argument above is as long as its request reads, and the memory that the
        // kernel goes on to use outlives the node.
        match unsafe { libc::ioctl(self.node.as_raw_fd(), code.into(), argument.as_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

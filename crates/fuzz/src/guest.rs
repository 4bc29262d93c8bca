//! The memory of a guest whose rings are in order, and whose buffers are cut up in any way.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use skvm_vring::{GuestAddress, GuestMemory, Layout, Queue, Region, RegionSpec};

use crate::input::Input;
use crate::lender::Lender;
use crate::ram::{Ram, noise};
use crate::virtqueue::Virtqueue;

const LEN: usize = 256 << 10;

/// It serves one input after another.
pub(crate) struct Guest {
    pub(crate) ram: Ram,
    pub(crate) lender: Lender,
    mapped: Arc<GuestMemory>,
    /// Nothing from here on has been given out.
    free: usize,
}

impl Guest {
    pub(crate) fn new() -> Self {
        let ram = Ram::new(LEN);
        let spec = RegionSpec {
            guest: GuestAddress(0),
            user: 0,
            len: LEN as u64,
            offset: 0,
        };
        let alarm = Arc::new(skvm_iocore::new_bell().unwrap());
        let region = Region::map(ram.file.as_fd(), spec, alarm).unwrap();
        Self {
            ram,
            lender: Lender::new(),
            mapped: Arc::new(GuestMemory::default().with(region).unwrap()),
            free: 0,
        }
    }

    pub(crate) fn reset(&mut self) {
        self.ram.write(0, noise(0, LEN));
        self.free = 0;
    }

    /// Both sides of a new virtqueue. To be called before any buffer is given out.
    pub(crate) fn virtqueue(&mut self, size: u16, features: u64) -> (Virtqueue, Queue) {
        let driver = Virtqueue::new(&mut self.ram, self.free, size, features);
        self.free += Virtqueue::len(size);
        let start = Layout::of(features).start();
        let device = Queue::new(self.mapped.clone(), driver.spec, start).unwrap();
        (driver, device)
    }

    /// Room for `len` bytes, in any number of buffers with canaries between them.
    /// `None` when the memory is used up.
    pub(crate) fn buffers(
        &mut self,
        len: usize,
        input: &mut Input<'_>,
    ) -> Option<Vec<Range<usize>>> {
        let (style, mut lens, mut left) = (input.u8(), Vec::<usize>::new(), len);
        let even = match style % 8 {
            0..3 => len,
            3 => 512,
            4 => usize::from(input.number16()).max(len.div_ceil(1500)),
            _ => 0,
        };
        while even > 0 && left > even || even == 0 && lens.len() < usize::from(style % 8) - 4 {
            let piece = if even > 0 {
                even
            } else {
                input.number16().into()
            };
            lens.push(piece.min(left));
            left -= piece.min(left);
        }
        lens.push(left);
        let align = if style & 8 == 0 && lens.len() < 64 {
            512
        } else {
            1
        };
        let place = |len: usize| {
            let start = (self.free + 3).next_multiple_of(align);
            self.free = start + len;
            (self.free <= LEN).then_some(start..self.free)
        };
        lens.into_iter().map(place).collect()
    }

    /// Buffers that hold `bytes`.
    pub(crate) fn filled(
        &mut self,
        bytes: &[u8],
        input: &mut Input<'_>,
    ) -> Option<Vec<Range<usize>>> {
        let buffers = self.buffers(bytes.len(), input)?;
        self.ram.scatter(&buffers, bytes);
        self.ram.store_range(buffers[0].start..self.free);
        Some(buffers)
    }
}

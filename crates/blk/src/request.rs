//! One request in flight: the operations that carry it out, one after another.

use std::ops::Range;

use skvm_vring::{HeldChain, Reader, Segment, Writer};

use crate::command::{Command, HEADER_LEN, Kind};
use crate::image::Image;
use crate::layer::{Alignment, PAGE_LEN, in_memory};
use crate::qcow2::Pin;
use crate::uring::Operation;

/// The most segments in one operation (`UIO_MAXIOV`).
const MAX_SEGMENTS: usize = 1024;
/// How much goes through our own buffer at a time.
const BOUNCE_LEN: usize = 64 << 10;

/// How the rest of a request is being done. When the kernel lacks one way, we take the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Way {
    /// Straight to or from the guest's buffers.
    #[default]
    Guest,
    /// Through our own buffer: for misaligned direct I/O, and for writing real zeroes.
    Bounce,
    DeviceDiscard,
    PunchHole,
    ZeroRange,
}

/// What to do after an operation.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Again,
    Done,
    /// With this error number.
    Failed(i32),
}

/// Adjacent bytes in one of the image's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) layer: u32,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

/// A slot for a request. Its buffers are reused.
#[derive(Default)]
pub(crate) struct Request {
    pub(crate) held: HeldChain,
    pub(crate) command: Command,
    way: Way,
    /// How many bytes are behind us.
    done: u64,
    /// Where the next bytes are. In a raw image, that is all of them.
    extent: Extent,
    /// In a qcow2 image, what keeps those from being given to other data.
    pub(crate) pin: Option<Pin>,
    segments: Vec<Segment>,
    bounce: Vec<u8>,
}

impl Request {
    /// Sets out on `command`, which moves or changes at least one byte.
    #[inline]
    pub(crate) fn begin(&mut self, command: Command, image: &Image) {
        (self.command, self.done) = (command, 0);
        self.extent = Extent {
            layer: 0,
            offset: command.offset,
            len: if image.is_qcow2() { 0 } else { command.len },
        };
        self.way = match command.kind {
            Kind::Discard if image.is_device => Way::DeviceDiscard,
            Kind::Discard | Kind::Zero { unmap: true } => Way::PunchHole,
            Kind::Zero { unmap: false } => Way::ZeroRange,
            _ => Way::Guest,
        };
    }

    /// Whether its data went through our own buffer, which it now gives up.
    #[inline]
    pub(crate) fn end(&mut self) -> bool {
        !std::mem::take(&mut self.bounce).is_empty()
    }

    /// The part of the disk that is still to be done.
    #[inline]
    pub(crate) fn range(&self) -> Range<u64> {
        self.command.offset + self.done..self.command.offset + self.command.len
    }

    /// Whether it knows where its next bytes are.
    #[inline]
    pub(crate) fn is_aimed(&self) -> bool {
        self.extent.len > 0
    }

    /// Says where the next bytes of [`range`](Self::range) are.
    #[inline]
    pub(crate) fn aim(&mut self, extent: Extent, pin: Pin) {
        debug_assert!(self.pin.is_none() && in_memory(extent.len) <= self.rest());
        (self.extent, self.pin) = (extent, Some(pin));
    }

    /// Gives a read its next bytes.
    pub(crate) fn fill(&mut self, bytes: &[u8]) {
        self.done += self.target().write(bytes) as u64;
    }

    /// Gives a read `len` zeroes next.
    pub(crate) fn fill_zeroes(&mut self, len: u64) {
        static ZEROES: [u8; PAGE_LEN] = [0; PAGE_LEN];
        let mut room = self.target().take(in_memory(len));
        while room.write(&ZEROES) > 0 {}
        self.done += len;
    }

    fn rest(&self) -> usize {
        in_memory(self.command.len - self.done)
    }

    /// The data of a write that is still to go.
    #[inline]
    pub(crate) fn source(&self) -> Reader<'_> {
        let mut data = self.held.chain().reader();
        data.skip(data.len() - self.rest());
        debug_assert!(self.held.chain().readable() as usize >= HEADER_LEN + data.len());
        data
    }

    /// The room of a read that is still to be filled. The status byte follows it.
    #[inline]
    fn target(&self) -> Writer<'_> {
        let mut room = self.held.chain().writer();
        room.skip(room.len() - 1 - self.rest());
        room.take(self.rest())
    }

    /// The next operation. What it points to stays put until [`advance`](Self::advance).
    #[inline]
    pub(crate) fn next(&mut self, image: &Image) -> Operation<'_> {
        let Extent { layer, offset, len } = self.extent;
        match self.way {
            Way::DeviceDiscard => return Operation::Discard { offset, len },
            Way::PunchHole => return Operation::PunchHole { offset, len },
            Way::ZeroRange => return Operation::ZeroRange { offset, len },
            Way::Guest => self.list_guest_buffers(image.direct),
            Way::Bounce => {}
        }
        if self.way == Way::Bounce {
            self.list_bounce_buffer();
        }
        match self.command.kind {
            Kind::Read => Operation::Read {
                layer,
                offset,
                into: &self.segments,
            },
            _ => Operation::Write {
                offset,
                from: &self.segments,
            },
        }
    }

    #[inline]
    fn list_guest_buffers(&mut self, direct: Option<Alignment>) {
        let mut segments = std::mem::take(&mut self.segments);
        segments.clear();
        let len = in_memory(self.extent.len);
        match self.command.kind {
            Kind::Read => segments.extend(self.target().take(len).segments().take(MAX_SEGMENTS)),
            _ => segments.extend(self.source().take(len).segments().take(MAX_SEGMENTS)),
        }
        if let Some(Alignment { address, len }) = direct
            && segments
                .iter()
                .any(|segment| segment.base.addr() % address != 0 || segment.len % len != 0)
        {
            self.way = Way::Bounce;
        }
        self.segments = segments;
    }

    #[cold]
    fn list_bounce_buffer(&mut self) {
        let len = in_memory(self.extent.len).min(BOUNCE_LEN);
        let mut bounce = std::mem::take(&mut self.bounce);
        if bounce.is_empty() {
            bounce = vec![0; self.rest().min(BOUNCE_LEN) + PAGE_LEN];
        }
        let start = page_start(&bounce);
        let buffer = &mut bounce[start..start + len];
        if self.command.kind == Kind::Write {
            self.source().read(buffer);
        }
        self.segments.clear();
        self.segments.push(Segment {
            base: buffer.as_mut_ptr(),
            len,
        });
        self.bounce = bounce;
    }

    /// Takes the result of the latest operation: a count of bytes, or a negated error number.
    #[inline]
    pub(crate) fn advance(&mut self, result: i32) -> Step {
        let is_transfer = matches!(self.way, Way::Guest | Way::Bounce);
        match usize::try_from(result) {
            Err(_) => self.recover(-result),
            Ok(_) if !is_transfer => Step::Done,
            // The image has shrunk under us.
            Ok(0) => Step::Failed(libc::ENODATA),
            Ok(len) => {
                if self.way == Way::Bounce && self.command.kind == Kind::Read {
                    self.target()
                        .write(&self.bounce[page_start(&self.bounce)..][..len]);
                }
                self.done += len as u64;
                self.extent.offset += len as u64;
                self.extent.len -= len as u64;
                if self.done == self.command.len {
                    Step::Done
                } else {
                    Step::Again
                }
            }
        }
    }

    #[cold]
    fn recover(&mut self, errno: i32) -> Step {
        let unsupported = matches!(errno, libc::EOPNOTSUPP | libc::EINVAL | libc::ENOSYS);
        self.way = match (self.way, self.command.kind) {
            _ if errno == libc::EINTR => self.way,
            // It declines to wait for the device, too.
            (Way::DeviceDiscard, _) => Way::PunchHole,
            _ if !unsupported => return Step::Failed(errno),
            // A discard is only a hint (5.2.6.2).
            (Way::PunchHole, Kind::Discard) => return Step::Done,
            (Way::PunchHole, _) => Way::ZeroRange,
            (Way::ZeroRange, _) => Way::Bounce,
            (Way::Guest | Way::Bounce, _) => return Step::Failed(errno),
        };
        Step::Again
    }
}

/// Where the first whole page of `buffer` starts.
fn page_start(buffer: &[u8]) -> usize {
    buffer.as_ptr().addr().wrapping_neg() % PAGE_LEN
}

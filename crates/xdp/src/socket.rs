//! A socket, from the side that has no privilege.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, slice, thread};

use rustix::io::Errno;
use rustix::net::xdp::{
    XDP_PGOFF_RX_RING, XDP_PGOFF_TX_RING, XDP_UMEM_PGOFF_COMPLETION_RING, XDP_UMEM_PGOFF_FILL_RING,
    XSK_UNALIGNED_BUF_ADDR_MASK, XSK_UNALIGNED_BUF_OFFSET_SHIFT, XdpDesc, XdpDescOptions,
    XdpOptionsFlags,
};
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

use crate::area::{self, Extent, OWN_CHUNK_LEN, OWN_LEN, RX_CHUNKS, TX_CHUNKS};
use crate::mapping::Mapping;
use crate::ring::Ring;

const RETRY: Duration = Duration::from_millis(2);
/// In copy mode, one system call sends this many frames.
const SEND_BATCH: u32 = 32;

/// Whoever has the privilege to make sockets for one network device.
pub trait Broker: Send + Sync {
    /// A new socket, whose area starts with the extents of `guest`, one after the other.
    fn create(&self, guest: &[Extent<'_>]) -> io::Result<Blank>;

    /// Binds such a socket to a queue, and steers that queue's frames to it. It keeps no copy of
    /// the descriptor. `EBUSY` if the queue has a socket, and `EINVAL` if there is no such queue.
    fn bind(&self, socket: BorrowedFd<'_>, queue: u16) -> io::Result<()>;
}

/// A socket that has its area and its rings, and is not yet bound.
pub struct Blank {
    /// The socket.
    pub socket: OwnedFd,
    /// The file of our own chunks.
    pub chunks: OwnedFd,
    /// The device's MTU.
    pub mtu: u32,
}

/// The same, with its rings mapped. Before Linux 6.4 they cannot be mapped later.
pub struct Unbound(Rx, Tx);

impl Unbound {
    /// Has `broker` make a socket. With no `guest` memory, it receives into chunks of our own.
    pub fn new(broker: &dyn Broker, guest: &[Extent<'_>]) -> io::Result<Self> {
        let Blank {
            socket,
            chunks,
            mtu,
        } = broker.create(guest)?;
        let (socket, chunk_len) = (Arc::new(socket), area::chunk_len(mtu)?);
        let own_start = guest.iter().map(|extent| extent.len as u64).sum();
        let (fd, layout) = (socket.as_fd(), sockopt::xdp_mmap_offsets(&socket)?);
        let rx_len = RX_CHUNKS as usize * OWN_CHUNK_LEN;
        let mut rx = Rx {
            arrivals: Ring::map(fd, XDP_PGOFF_RX_RING, layout.rx, RX_CHUNKS)?,
            fill: Ring::map(fd, XDP_UMEM_PGOFF_FILL_RING, layout.fr, RX_CHUNKS)?,
            chunks: Mapping::of(chunks.as_fd(), 0, rx_len)?,
            guest_len: own_start,
            chunk_len,
            socket: socket.clone(),
        };
        if guest.is_empty() {
            (0..rx_len as u64)
                .step_by(OWN_CHUNK_LEN)
                .for_each(|chunk| rx.fill.push(chunk));
            rx.fill.submit();
        }
        let tx_len = OWN_LEN - rx_len;
        let tx = Tx {
            departures: Ring::map(fd, XDP_PGOFF_TX_RING, layout.tx, TX_CHUNKS)?,
            completions: Ring::map(fd, XDP_UMEM_PGOFF_COMPLETION_RING, layout.cr, TX_CHUNKS)?,
            chunks: Mapping::of(chunks.as_fd(), rx_len as u64, tx_len)?,
            start: own_start + rx_len as u64,
            free: (0..tx_len).step_by(OWN_CHUNK_LEN).collect(),
            chunk_len,
            mtu: mtu as usize,
            is_zero_copy: false,
            socket: socket.clone(),
        };
        Ok(Self(rx, tx))
    }

    /// Binds it to `queue`, waiting up to `patience` for that to be free.
    ///
    /// The kernel frees a queue some time after its last socket was closed, once the card has
    /// given back all chunks. So success here is also the proof that it writes to them no more.
    pub fn bind(self, broker: &dyn Broker, queue: u16, patience: Duration) -> io::Result<(Rx, Tx)> {
        let (Self(rx, mut tx), deadline) = (self, Instant::now() + patience);
        while let Err(error) = broker.bind(rx.as_fd(), queue) {
            if error.kind() != io::ErrorKind::ResourceBusy || Instant::now() >= deadline {
                return Err(error);
            }
            thread::sleep(RETRY);
        }
        tx.is_zero_copy = rx.is_zero_copy();
        Ok((rx, tx))
    }
}

/// A frame that has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Landed {
    /// Where it starts in the area.
    pub at: u64,
    /// Its length.
    pub len: usize,
}

/// The receiving half of a socket. The socket is closed when both halves are dropped.
pub struct Rx {
    socket: Arc<OwnedFd>,
    arrivals: Ring<XdpDesc>,
    fill: Ring<u64>,
    chunks: Mapping,
    guest_len: u64,
    chunk_len: usize,
}

impl AsFd for Rx {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Rx {
    /// The most chunks that may be on offer at once.
    pub const MOST_OFFERS: usize = RX_CHUNKS as usize;

    /// How many bytes the kernel may change from the start of a chunk of guest memory on.
    pub fn chunk_len(&self) -> usize {
        self.chunk_len
    }

    /// The frames that wait, oldest first.
    #[inline]
    pub fn landed(&self) -> impl ExactSizeIterator<Item = Landed> {
        self.arrivals.waiting(0).map(landed)
    }

    /// The same as bytes, but for the `skip` oldest. A socket on guest memory has none.
    #[inline]
    pub fn frames(&self, skip: usize) -> impl Iterator<Item = &[u8]> {
        self.arrivals
            .waiting(skip)
            .map(landed)
            .map_while(|Landed { at, len }| {
                let at = usize::try_from(at).ok().filter(|_| self.guest_len == 0)?;
                // SAFETY: `bytes` checks the range. The kernel does not write to a chunk again until
                // it is recycled, which takes `&mut self`.
                Some(unsafe { slice::from_raw_parts(self.chunks.bytes(at, len), len) })
            })
    }

    /// Has done with the `count` oldest [`frames`](Self::frames), and offers their chunks again.
    pub fn recycle(&mut self, count: usize) {
        let mut done = 0;
        for frame in self.arrivals.waiting(0).take(count) {
            self.fill
                .push(landed(frame).at & !(OWN_CHUNK_LEN as u64 - 1));
            done += 1;
        }
        self.arrivals.release(done);
        self.submit();
    }

    /// Has done with the `count` oldest frames that [`landed`](Self::landed) in guest memory.
    pub fn release(&mut self, count: usize) {
        let waiting = self.landed().len();
        self.arrivals.release(count.min(waiting));
    }

    /// Offers the chunk of guest memory that starts `at` bytes into the area, from the next
    /// [`submit`](Self::submit) on. Only closing the socket takes it back.
    ///
    /// # Panics
    /// If it is not all in guest memory.
    #[inline]
    pub fn offer(&mut self, at: u64) {
        assert!(at < self.guest_len && self.chunk_len as u64 <= self.guest_len - at);
        self.fill.push(at);
    }

    /// Tells the kernel of the chunks that were offered.
    pub fn submit(&mut self) {
        self.fill.submit();
        self.wake_driver();
    }

    /// Wakes a driver that has run out of chunks, if there are some now.
    pub fn wake_driver(&self) {
        // Between our store of the index and our load of its flag.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        if self.fill.needs_wakeup() && self.fill.untaken() > 0 {
            let _ = recv(&self.socket, &mut [0_u8; 0], RecvFlags::DONTWAIT);
        }
    }

    /// The kernel's own word on whether the card writes frames straight into the area.
    pub fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(&self.socket)
            .is_ok_and(|flags| flags.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    /// How many frames the kernel has dropped: as too long, or for lack of a chunk.
    pub fn drops(&self) -> u64 {
        sockopt::xdp_statistics(&self.socket)
            .map_or(0, |it| it.rx_dropped + it.rx_ring_full.unwrap_or(0))
    }

    /// Whether its device has been deleted. The kernel says so only once.
    pub fn has_lost_device(&self) -> bool {
        sockopt::socket_error(&self.socket) == Ok(Err(Errno::NETDOWN))
    }
}

#[inline]
fn landed(frame: XdpDesc) -> Landed {
    Landed {
        at: (frame.addr & XSK_UNALIGNED_BUF_ADDR_MASK)
            + (frame.addr >> XSK_UNALIGNED_BUF_OFFSET_SHIFT),
        len: frame.len as usize,
    }
}

/// What came of a [`Tx::flush`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    /// Frames that the driver refused, as it does without a carrier.
    pub refused: u64,
    /// Whether frames are left, which only another flush sends.
    pub is_unfinished: bool,
    /// Whether the device is down or gone. Frames are left then too.
    pub is_down: bool,
}

/// The sending half of a socket.
pub struct Tx {
    socket: Arc<OwnedFd>,
    departures: Ring<XdpDesc>,
    completions: Ring<u64>,
    chunks: Mapping,
    /// Where `chunks` starts in the area.
    start: u64,
    /// The chunks that are ours, by their place in `chunks`.
    free: Vec<usize>,
    chunk_len: usize,
    mtu: usize,
    is_zero_copy: bool,
}

impl Tx {
    /// The device's MTU when the socket was made. A chunk holds any frame within it.
    pub fn mtu(&self) -> usize {
        self.mtu
    }

    /// Queues the frame that `write` puts into a chunk, and whose length it returns. The chunk has
    /// the bytes of earlier frames. False if none is free.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut [u8]) -> usize) -> bool {
        if self.free.is_empty() {
            self.reap();
        }
        let Some(at) = self.free.pop() else {
            return false;
        };
        // SAFETY: `bytes` checks the range, and the kernel does not use a free chunk.
        let chunk = unsafe {
            slice::from_raw_parts_mut(self.chunks.bytes(at, self.chunk_len), self.chunk_len)
        };
        let len = write(chunk).min(self.chunk_len);
        self.departures.push(XdpDesc {
            addr: self.start + at as u64,
            len: len.try_into().unwrap_or_default(),
            options: XdpDescOptions::empty(),
        });
        true
    }

    /// Sends what is queued, without waiting.
    pub fn flush(&mut self) -> Sent {
        self.departures.submit();
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let mut sent = Sent::default();
        let mut calls = self.departures.untaken().div_ceil(SEND_BATCH) + 1;
        while calls > 0 && (!self.is_zero_copy || self.departures.needs_wakeup()) {
            match send(&self.socket, &[], SendFlags::DONTWAIT) {
                Ok(_) => break,
                // Each takes a frame off the ring, so there is an end to these.
                Err(Errno::BUSY) if sent.refused < TX_CHUNKS.into() && !self.is_zero_copy => {
                    sent.refused += 1
                }
                Err(Errno::NETDOWN | Errno::NXIO) => (sent.is_down, calls) = (true, 0),
                Err(_) => calls -= 1,
            }
        }
        sent.is_unfinished = !self.is_zero_copy && !sent.is_down && self.departures.untaken() > 0;
        self.reap();
        sent
    }

    fn reap(&mut self) {
        let before = self.free.len();
        let place = |at: u64| usize::try_from(at - self.start).expect("it was one of our chunks");
        self.free.extend(self.completions.waiting(0).map(place));
        self.completions.release(self.free.len() - before);
    }
}

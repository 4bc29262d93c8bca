//! The memory between the worker and a relay, and the stream of bytes that it carries.
//!
//! Each direction has a ring of slots and a socket. Whoever has filled the next slot sends its
//! length as a token of 32 bits, and gets a token back once the slot is free again.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The slots of one direction.
pub(super) const SLOTS: usize = 32;
pub(super) const SLOT_LEN: usize = 64 << 10;
/// The size of the memory.
pub(super) const LEN: usize = 2 * SLOTS * SLOT_LEN;

/// The memory, the socket of what the worker sends, and that of what it receives.
pub type WorkerEnd = [OwnedFd; 3];

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Out,
    In,
}

/// The mapping. Others write to it at any time, so no reference into it is ever made.
pub(super) struct Slots(NonNull<u8>);

// SAFETY: it is only copied to and from, through raw pointers.
unsafe impl Send for Slots {}
// SAFETY: the same.
unsafe impl Sync for Slots {}

impl Slots {
    /// New memory, the relay's sockets by [`Direction`], and the worker's descriptors.
    pub fn create() -> io::Result<(Self, [UnixStream; 2], WorkerEnd)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = memfd_create("skvm-slots", flags)?;
        ftruncate(&file, LEN as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let (out, inward) = (UnixStream::pair()?, UnixStream::pair()?);
        let slots = Self::map(&file)?;
        Ok((
            slots,
            [out.0, inward.0],
            [file, out.1.into(), inward.1.into()],
        ))
    }

    fn map(file: &OwnedFd) -> io::Result<Self> {
        if usize::try_from(fstat(file)?.st_size) != Ok(LEN) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free address.
        let start = unsafe { mmap(ptr::null_mut(), LEN, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self(NonNull::new(start.cast()).ok_or(ErrorKind::Other)?))
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    /// The slot that is used after `count` others.
    pub fn slot(&self, direction: Direction, count: usize) -> *mut u8 {
        let index = direction as usize * SLOTS + count % SLOTS;
        self.start().wrapping_add(index * SLOT_LEN)
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing refers to it any more.
        let _ = unsafe { munmap(self.start().cast(), LEN) };
    }
}

/// One end of a socket of tokens.
pub(super) struct Tokens(pub UnixStream);

impl Tokens {
    /// A socket has room for a token for each slot, so this does not wait.
    pub fn give(&self, tokens: &[u32]) -> io::Result<()> {
        let mut bytes = [[0; 4]; SLOTS];
        for (bytes, token) in bytes.iter_mut().zip(tokens) {
            *bytes = token.to_le_bytes();
        }
        (&self.0).write_all(bytes[..tokens.len()].as_flattened())
    }

    /// Waits for tokens, and returns the lengths in them. Over `most`, or over a slot, is an error.
    pub fn take(&self, most: usize) -> io::Result<impl ExactSizeIterator<Item = usize> + use<>> {
        let (mut socket, mut tokens) = (&self.0, [[0; 4]; SLOTS]);
        let bytes = tokens.as_flattened_mut();
        let len = loop {
            match socket.read(bytes) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        let count = len.div_ceil(4);
        socket.read_exact(&mut bytes[len..count * 4])?;
        let lens = tokens.map(|it| u32::from_le_bytes(it) as usize);
        if count > most || lens.iter().any(|&len| len > SLOT_LEN) {
            let why = "the worker and the relay disagree about their slots";
            return Err(io::Error::new(ErrorKind::InvalidData, why));
        }
        Ok(lens.into_iter().take(count))
    }
}

/// The worker's two halves.
pub(crate) fn stream(
    [file, out, inward]: WorkerEnd,
) -> io::Result<(impl Write + Send, impl Read + Send)> {
    let slots = Arc::new(Slots::map(&file)?);
    let writer = Writer {
        slots: slots.clone(),
        tokens: Tokens(out.into()),
        filled: 0,
        busy: 0,
    };
    let reader = Reader {
        slots,
        tokens: Tokens(inward.into()),
        emptied: 0,
        lens: Vec::with_capacity(SLOTS),
        offset: 0,
    };
    Ok((writer, reader))
}

struct Writer {
    slots: Arc<Slots>,
    tokens: Tokens,
    filled: usize,
    /// Slots whose tokens we have not taken back.
    busy: usize,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.busy == SLOTS {
            self.busy -= self.tokens.take(self.busy)?.len();
        }
        let len = bytes.len().min(SLOT_LEN);
        let slot = self.slots.slot(Direction::Out, self.filled);
        // SAFETY: `len` is within both, and no slice is in the mapping.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), slot, len) };
        (self.tokens).give(&[len.try_into().map_err(io::Error::other)?])?;
        (self.filled, self.busy) = (self.filled + 1, self.busy + 1);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    slots: Arc<Slots>,
    tokens: Tokens,
    emptied: usize,
    /// Of the slots that are full.
    lens: Vec<usize>,
    /// How much of the first has been read.
    offset: usize,
}

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.lens.is_empty() {
            self.lens.extend(self.tokens.take(SLOTS)?);
        }
        let len = bytes.len().min(self.lens[0] - self.offset);
        let slot = self.slots.slot(Direction::In, self.emptied);
        // SAFETY: `take` has held each length to a slot's, and no slice is in the mapping.
        unsafe { ptr::copy_nonoverlapping(slot.add(self.offset), bytes.as_mut_ptr(), len) };
        self.offset += len;
        if self.offset == self.lens[0] {
            self.lens.remove(0);
            (self.emptied, self.offset) = (self.emptied + 1, 0);
            self.tokens.give(&[0])?;
        }
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn bytes_come_back_whole_through_a_relay_that_echoes_them() {
        let (slots, sockets, theirs) = Slots::create().unwrap();
        let (mut writer, mut reader) = stream(theirs).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let sent: Vec<_> = (0..2 * LEN).map(|_| random.u8(..)).collect();
        let mut received = vec![0; sent.len()];
        thread::scope(|scope| {
            scope.spawn(|| {
                let ([out, inward], mut count) = (sockets.map(Tokens), 0);
                let mut left = sent.len();
                while left > 0 {
                    for len in out.take(SLOTS).unwrap() {
                        let from = slots.slot(Direction::Out, count);
                        // SAFETY: they are two slots, and the tokens have made both ours.
                        unsafe { from.copy_to(slots.slot(Direction::In, count), len) };
                        inward.give(&[len.try_into().unwrap()]).unwrap();
                        inward.take(1).unwrap().next();
                        out.give(&[0]).unwrap();
                        (count, left) = (count + 1, left - len);
                    }
                }
            });
            scope.spawn(|| {
                for part in sent.chunks(3 * SLOT_LEN + 7) {
                    writer.write_all(part).unwrap();
                }
            });
            for part in received.chunks_mut(10_001) {
                reader.read_exact(part).unwrap();
            }
        });
        assert!(received == sent);
    }

    #[test]
    fn a_token_cannot_lead_out_of_its_slot() {
        let (_slots, sockets, theirs) = Slots::create().unwrap();
        let ([_, inward], (_, mut reader)) = (sockets.map(Tokens), stream(theirs).unwrap());
        inward.give(&[(SLOT_LEN + 1).try_into().unwrap()]).unwrap();
        let error = reader.read(&mut vec![0; LEN]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}

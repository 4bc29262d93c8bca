//! Messages on a stream of bytes, sealed with ChaCha20-Poly1305.
//!
//! A record is the message's length, in 32 bits and little-endian, the encrypted message, and a tag.
//! The nonce counts the records, so one that is repeated, dropped or moved fails like a forged one.

use std::io::{self, ErrorKind, Read};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use skvm_rdma::MAX_MESSAGE_LEN;

const TAG_LEN: usize = 16;
/// How much longer a record is than its message.
pub(crate) const OVERHEAD: usize = size_of::<u32>() + TAG_LEN;

/// One direction of a stream, at either of its ends.
pub(crate) struct Cipher {
    key: LessSafeKey,
    records: u64,
}

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        let key = UnboundKey::new(&CHACHA20_POLY1305, key).expect("its keys have 32 bytes");
        Self {
            key: LessSafeKey::new(key),
            records: 0,
        }
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.records.to_le_bytes());
        self.records += 1;
        Nonce::assume_unique_for_key(nonce)
    }

    /// Appends the record of `message` to `stream`.
    pub fn seal(&mut self, message: &[u8], stream: &mut Vec<u8>) -> io::Result<()> {
        let too_long = || io::Error::new(ErrorKind::InvalidInput, "a message is too long");
        let len = u32::try_from(message.len()).ok();
        let len = len.filter(|_| message.len() <= MAX_MESSAGE_LEN);
        stream.extend(len.ok_or_else(too_long)?.to_le_bytes());
        let (start, nonce) = (stream.len(), self.next_nonce());
        stream.extend_from_slice(message);
        let body = &mut stream[start..];
        let tag = self
            .key
            .seal_in_place_separate_tag(nonce, Aad::empty(), body);
        stream.extend_from_slice(tag.map_err(|_| too_long())?.as_ref());
        Ok(())
    }

    /// Reads one record, and not a byte more. Its message is in `room`, which grows as needed.
    pub fn open<'a>(
        &mut self,
        stream: &mut impl Read,
        room: &'a mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        let forged = || {
            let why = "a message was damaged or forged on the way";
            io::Error::new(ErrorKind::InvalidData, why)
        };
        let mut len = [0; size_of::<u32>()];
        stream.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len) as usize;
        if len > MAX_MESSAGE_LEN {
            return Err(forged());
        }
        room.resize(room.len().max(len + TAG_LEN), 0);
        let body = &mut room[..len + TAG_LEN];
        stream.read_exact(body)?;
        let nonce = self.next_nonce();
        match self.key.open_in_place(nonce, Aad::empty(), body) {
            Ok(message) => Ok(message),
            Err(_) => Err(forged()),
        }
    }
}

/// `error`, of a connection to a peer, in an operator's words.
pub(crate) fn explain(error: io::Error) -> io::Error {
    let why = match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "the peer has closed the connection"
        }
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "the peer has not answered in time",
        _ => return error,
    };
    io::Error::new(error.kind(), why)
}

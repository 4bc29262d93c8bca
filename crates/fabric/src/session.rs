//! A connection whose other end has proved that it has the secret.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::Duration;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::record::{Cipher, explain};

/// How long a peer has for each step, such as opening its RDMA device.
const PATIENCE: Duration = Duration::from_secs(30);

/// The key of what is sent, and that of what is received. They serve one connection only.
pub type Keys = [[u8; 32]; 2];

/// Bytes that nobody can guess.
pub fn random<const LEN: usize>() -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| io::Error::other("the kernel gives no random numbers"))?;
    Ok(bytes)
}

/// The ciphers of a session's own messages, and the keys of the data that follows them.
pub(crate) struct Ciphers {
    pub sending: Cipher,
    pub receiving: Cipher,
    data: Keys,
}

impl Ciphers {
    /// Data has keys of its own, so that the worker, which gets them, learns no others.
    pub fn new(split: &Keys) -> Self {
        let derive = |purpose: &[u8]| {
            split.map(|key| {
                let mut derived = [0; 32];
                let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
                derived.copy_from_slice(hmac::sign(&key, purpose).as_ref());
                derived
            })
        };
        let [sending, receiving] = derive(b"session").map(|key| Cipher::new(&key));
        Self {
            sending,
            receiving,
            data: derive(b"data"),
        }
    }
}

/// Carries sealed JSON between two supervisors, until they have agreed on a transport.
pub struct Session {
    socket: TcpStream,
    ciphers: Ciphers,
}

impl Session {
    pub(crate) fn new(socket: TcpStream, ciphers: Ciphers) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket, ciphers })
    }

    /// Its connection.
    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Sends `ours`, and returns what the peer has sent at the same step.
    pub fn exchange<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> io::Result<T> {
        let mut bytes = Vec::new();
        (self.ciphers.sending).seal(&serde_json::to_vec(ours)?, &mut bytes)?;
        self.socket.write_all(&bytes).map_err(explain)?;
        let theirs = self.ciphers.receiving.open(&mut self.socket, &mut bytes);
        Ok(serde_json::from_slice(theirs.map_err(explain)?)?)
    }

    /// The connection, and the keys for a [`Carrier`](crate::Carrier).
    pub fn finish(self) -> io::Result<(TcpStream, Keys)> {
        self.socket.set_read_timeout(None)?;
        Ok((self.socket, self.ciphers.data))
    }
}

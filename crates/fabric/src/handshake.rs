//! Noise's NNpsk0: each side proves that it has the secret, and they agree on fresh keys.
//!
//! | From | Bytes |
//! |---|---|
//! | The dialler | The preamble; Noise's first message |
//! | The listener | The preamble; 1 and Noise's second message, or 0 to refuse |
//! | The dialler | An empty record. Until then, all might be a replay |
//!
//! The preamble is the version in one byte, and then `skvmfab`.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
use snow::{Builder, HandshakeState};

use crate::record::{self, explain};
use crate::session::Ciphers;
use crate::{Secret, Session};

/// The version of the handshake, and of all that follows it.
pub const VERSION: u8 = 1;
/// How long a whole handshake may take.
pub const PATIENCE: Duration = Duration::from_secs(5);

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
const PREAMBLE: [u8; 8] = [VERSION, b's', b'k', b'v', b'm', b'f', b'a', b'b'];
/// A public key and a tag.
const NOISE_LEN: usize = 48;
const REFUSED: u8 = 0;
const ACCEPTED: u8 = 1;

/// Why there is no session.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The other side speaks another protocol.
    #[error("the other side is not the fabric of an skvm; check the address and the port")]
    Foreign,
    /// It speaks this version.
    #[error("the other side speaks version {0}, and this skvm {VERSION}; upgrade the older one")]
    Version(u8),
    /// It has not shown the secret.
    #[error("the other side has another secret; copy one `secret_file` to every host")]
    Secret,
    /// The connection has failed.
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(explain(error))
    }
}

impl From<snow::Error> for Error {
    fn from(error: snow::Error) -> Self {
        match error {
            snow::Error::Decrypt | snow::Error::Dh => Self::Secret,
            other => Self::Io(io::Error::other(other.to_string())),
        }
    }
}

fn noise(secret: &Secret) -> Result<Builder<'_>, snow::Error> {
    let resolver = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
    let builder = Builder::with_resolver(PATTERN.parse()?, Box::new(resolver));
    builder.prologue(&PREAMBLE)?.psk(0, &secret.0)
}

fn check(preamble: &[u8]) -> Result<(), Error> {
    match preamble {
        _ if preamble[1..] != PREAMBLE[1..] => Err(Error::Foreign),
        [VERSION, ..] => Ok(()),
        _ => Err(Error::Version(preamble[0])),
    }
}

fn next_message(noise: &mut HandshakeState) -> Result<[u8; NOISE_LEN], Error> {
    let mut message = [0; NOISE_LEN];
    noise.write_message(&[], &mut message)?;
    Ok(message)
}

/// Noise's own transport has no room for our longest message, so we take its keys.
fn split(mut noise: HandshakeState) -> Ciphers {
    let (dialler, listener) = noise.dangerously_get_raw_split();
    Ciphers::new(&match noise.is_initiator() {
        true => [dialler, listener],
        false => [listener, dialler],
    })
}

/// Shakes hands on a connection that we have made.
pub fn dial(mut socket: TcpStream, secret: &Secret) -> Result<Session, Error> {
    let deadline = Instant::now() + PATIENCE;
    let mut noise = noise(secret)?.build_initiator()?;
    socket.write_all(&[&PREAMBLE[..], &next_message(&mut noise)?].concat())?;
    check(&read::<{ PREAMBLE.len() }>(&socket, deadline)?)?;
    if read(&socket, deadline)? != [ACCEPTED] {
        return Err(Error::Secret);
    }
    noise.read_message(&read::<NOISE_LEN>(&socket, deadline)?, &mut [])?;
    let (mut ciphers, mut proof) = (split(noise), Vec::new());
    ciphers.sending.seal(&[], &mut proof)?;
    socket.write_all(&proof)?;
    Ok(Session::new(socket, ciphers)?)
}

fn read<const LEN: usize>(mut socket: &TcpStream, deadline: Instant) -> io::Result<[u8; LEN]> {
    let (mut bytes, mut len) = ([0; LEN], 0);
    while len < LEN {
        let left = deadline.saturating_duration_since(Instant::now());
        socket.set_read_timeout(Some(left.max(Duration::from_micros(1))))?;
        match socket.read(&mut bytes[len..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(more) => len += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(bytes)
}

/// The listener's side, by what it waits for.
pub(crate) enum Awaiting {
    Preamble,
    Opening,
    Proof(Box<Ciphers>),
}

/// What has come of a step.
pub(crate) enum Step {
    Next(Awaiting),
    Done(Box<Ciphers>),
}

impl Awaiting {
    /// The most bytes that a step takes.
    pub const MAX_LEN: usize = NOISE_LEN;

    /// How many this one takes.
    pub fn len(&self) -> usize {
        match self {
            Self::Preamble => PREAMBLE.len(),
            Self::Opening => NOISE_LEN,
            Self::Proof(_) => record::OVERHEAD,
        }
    }

    /// Takes those `bytes`. An answer is so short that a new `socket` has room for it.
    pub fn step(
        self,
        mut bytes: &[u8],
        secret: &Secret,
        mut socket: &TcpStream,
    ) -> Result<Step, Error> {
        let mut answer = |rest: &[u8]| socket.write_all(&[&PREAMBLE[..], rest].concat());
        let step = match self {
            Self::Preamble => check(bytes).map(|()| Step::Next(Self::Opening)),
            Self::Opening => respond(bytes, secret).and_then(|(message, ciphers)| {
                answer(&[&[ACCEPTED], &message[..]].concat())?;
                Ok(Step::Next(Self::Proof(ciphers.into())))
            }),
            Self::Proof(mut ciphers) => {
                return match ciphers.receiving.open(&mut bytes, &mut Vec::new()) {
                    Ok(_) => Ok(Step::Done(ciphers)),
                    Err(_) => Err(Error::Secret),
                };
            }
        };
        if let Err(Error::Version(_) | Error::Secret) = step {
            let _ = answer(&[REFUSED]);
        }
        step
    }
}

fn respond(opening: &[u8], secret: &Secret) -> Result<([u8; NOISE_LEN], Ciphers), Error> {
    let mut noise = noise(secret)?.build_responder()?;
    noise.read_message(opening, &mut [])?;
    Ok((next_message(&mut noise)?, split(noise)))
}

//! The handshake and the TCP transport, on loopback.

mod carrier;
mod handshake;
mod port;
mod secret;

//! The links to other hosts, as `skvm status --json` has them under `fabric`.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// This daemon's side of the fabric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Where it listens, if it does.
    pub listen: Option<SocketAddr>,
    /// Why it has no secret or cannot listen, and the cure.
    pub failure: Option<String>,
    /// Connections to its port that did not show the secret.
    pub refused: u64,
    /// Its `peers`, in their order, and then the other hosts that have dialled it.
    pub links: Vec<Link>,
}

/// The link to one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// That host, as `peers` has it, or else by its address.
    pub peer: String,
    /// How the link is doing.
    pub state: State,
    /// What carries it, while it is up.
    pub transport: Option<Transport>,
    /// With verbs, the RDMA device.
    pub device: Option<String>,
    /// Why it is down, or why it has fallen back on TCP.
    pub reason: Option<String>,
}

/// How a link is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// The first attempt has not ended.
    Connecting,
    /// It carries messages.
    Up,
    /// It has broken, or cannot be made.
    Down,
    /// The peer is this very daemon.
    #[serde(rename = "self")]
    Own,
}

/// What carries a link's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// The connection on which the hosts met.
    Tcp,
    /// The hosts' RDMA devices.
    Verbs,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connecting => "connecting",
            Self::Up => "up",
            Self::Down => "down",
            Self::Own => "self",
        })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Verbs => "verbs",
        })
    }
}

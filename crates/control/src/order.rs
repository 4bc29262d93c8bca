//! What the supervisor tells its worker.
//!
//! The worker's first message is a [`Start`]. Each later one is an [`Order`], whose first
//! descriptor is a socket for its [`Reply`](crate::message::Reply). So a slow order,
//! such as one that waits for a disk to drain, holds up no other.

use serde::{Deserialize, Serialize};
use skvm_host::cpu::Cpu;

use crate::config::Config;
use crate::enclosure::Label;
use crate::message::Request;
use crate::positions::Positions;
use crate::sample::QueueId;
use crate::upgrade::Parcel;

/// All that a worker needs to begin. It comes with the file of the board, where the worker keeps
/// its lanes' statistics. The worker replies on the same socket, with the desk at which it will
/// ask for io_urings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    /// The devices and switches.
    pub config: Config,
    /// Their positions.
    pub positions: Positions,
}

/// The rest of a change of the manager's, once its new I/O cores run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rearrangement {
    /// Queues, each with its new I/O core, or `None` for its device's own thread.
    pub moves: Vec<(QueueId, Option<Cpu>)>,
    /// The I/O cores to give up.
    pub remove: Vec<Cpu>,
    /// Where the threads that do not poll belong, if that has changed.
    pub helper_cpus: Option<Vec<Cpu>>,
}

/// One thing for the worker to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Answer a command of the operator's.
    Answer(Request),
    /// Have these devices and switches from now on, and hang up on the front end of each device
    /// that goes or is replaced. After a failure nothing has changed. Otherwise the reply lists
    /// the devices whose requests did not end in time.
    Configure(Box<Config>, Positions),
    /// List the devices that have a front end.
    ListOccupied,
    /// Have each disk read its size again. The reply does not wait for them.
    RefreshDisks,
    /// Send everything to a successor, as [`Parcel`]s on the socket that comes with this.
    HandOver,
    /// Take over what the old worker has sent, with its descriptors.
    Adopt(Parcel),
    /// All has been adopted: read from the uplinks too. The reply lists the switches where that fails.
    Open,
    /// Start an I/O core on this CPU.
    AddCore(Cpu),
    /// Move queues and remove I/O cores. The reply does not wait for a slow disk.
    Rearrange(Rearrangement),
    /// Reply when this device's last front end has been seen off; refuse if it is still there.
    Vacate(String),
    /// Serve this device to the front end whose descriptors have these labels.
    Connect(String, Vec<Label>),
    /// Keep the front end waiting whose socket comes with this, since its disk's image cannot be had.
    StandIn {
        /// The disk's name.
        device: String,
        /// Why, and the cure.
        why: String,
    },
    /// A device's image or tap cannot be had.
    Fail {
        /// The device's name.
        device: String,
        /// Why, and the cure.
        why: String,
    },
    /// The reason of an earlier [`Order::Fail`] no longer holds.
    Retract {
        /// The device's name.
        device: String,
        /// That reason.
        why: String,
    },
    /// Carry vRDMA to another host, with these keys for sending and receiving. The descriptors are
    /// a TCP connection, or those of a relay. The reply comes when the link has broken, and says why.
    Link(crate::fabric::Transport, [[u8; 32]; 2]),
    /// Ask for AF_XDP sockets, in the terms of [`xdp`](crate::xdp), on the socket that comes with this.
    XdpDesk,
    /// Replace a switch's uplink, or close it. The descriptors are a tap's queues, or the link and
    /// the map of an XDP program.
    Uplink {
        /// The switch's name.
        switch: String,
        /// Why there is none, and the cure.
        failure: Option<String>,
    },
}

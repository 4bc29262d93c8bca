//! What a daemon leaves to the program that replaces it, and what its worker sends to that.
//!
//! Here two versions of skvm meet, so each later one must read all of this as it is. The same holds
//! for `skvm heir` and `skvm serve --inherit`, for [`channel`](crate::channel)'s framing, for the
//! orders `HandOver` and `XdpDesk`, for the descriptors of an uplink, and for the request
//! `Upgrade`, which a new command sends to an old daemon. Fields, parcels and labels may be added.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skvm_host::cpu::Cpu;

use crate::config::Sources;
use crate::enclosure::Label;

/// The version of the [`Will`], and of all else in an upgrade.
pub const VERSION: u32 = 1;
/// What `skvm heir` prints if it can take a will up.
pub const CONSENT: &str = "skvm can take over";

/// What a successor needs besides descriptors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Will {
    /// See [`VERSION`].
    pub version: u32,
    /// The config that is in force, whatever has become of its files.
    pub sources: Sources,
    /// The main file that SIGHUP reads.
    pub file: PathBuf,
    /// The CPUs that the first daemon was started on.
    pub cpus: Vec<Cpu>,
    /// The process that serves the guests.
    pub worker: u32,
    /// The paths of the listening sockets, in the order of their descriptors.
    pub sockets: Vec<PathBuf>,
    /// Why the new program could not start, if this will has come back to the old one.
    pub failure: Option<String>,
}

impl Will {
    /// Reads one from JSON.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let malformed = |error| format!("only a running daemon can start an upgrade: {error}");
        match serde_json::from_slice::<Head>(json)
            .map_err(malformed)?
            .version
        {
            VERSION => serde_json::from_slice(json).map_err(malformed),
            other => Err(format!(
                "the daemon hands over in version {other}, and this program knows only {VERSION}; \
                 restart the daemon instead"
            )),
        }
    }
}

/// One message of the old worker's. They come in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parcel {
    /// A device, with the descriptors of its connection, if it has one.
    Device {
        /// Its name.
        name: String,
        /// Whether the operator has paused it.
        paused: bool,
        /// What each descriptor is.
        labels: Vec<Label>,
    },
    /// The descriptors of this switch's uplink.
    Uplink(String),
    /// That was all. Everything runs on until this is sent back.
    Ready,
    /// The rings have stopped. These devices could not be passed on.
    Done(Vec<String>),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Reply, Request};
    use crate::order::Order;

    #[test]
    fn version_1_is_understood() {
        let will = Will::parse(include_bytes!("will-v1.json")).unwrap();
        assert_eq!(will.sources.parse().unwrap().disks.len(), 3);
        assert_eq!((will.worker, will.sockets.len()), (4242, 1));
        let parcels = r#"[{"device": {"name": "d", "paused": true, "labels": ["prologue", "socket", "journal", "backing", "maps"]}},
            {"uplink": "lan"}, "ready", {"done": []}]"#;
        assert_eq!(
            serde_json::from_str::<Vec<Parcel>>(parcels).unwrap().len(),
            4
        );
        assert_eq!(
            serde_json::to_string(&Order::HandOver).unwrap(),
            r#""hand_over""#
        );
        let request = serde_json::to_string(&(Order::XdpDesk, Request::Upgrade("/a".into())));
        assert_eq!(request.unwrap(), r#"["xdp_desk",{"upgrade":"/a"}]"#);
        let replies = r#"[{"devices": ["d"]}, {"refused": "why"}, {"failed": "why"}]"#;
        serde_json::from_str::<[Reply; 3]>(replies).unwrap();
        assert_eq!(crate::channel::VERSION, 1);
        assert!(
            Will::parse(br#"{"version": 2}"#)
                .unwrap_err()
                .contains("restart")
        );
    }
}

//! Two guests on one network, each with a NIC and a vRDMA device.

use skvm_rig::daemon::Daemon;
use skvm_rig::guest::rdma::{self, perftest::Perftest};
use skvm_rig::guest::{Guest, Spec};

use crate::host::{self, Mode};
use crate::pair::{ADDRESSES, NICS};

pub const DEVICES: [&str; 2] = ["a-rdma", "b-rdma"];
/// The first guest serves, and the second calls.
pub const SERVER: usize = 0;
pub const CLIENT: usize = 1;

pub struct Pair {
    pub guests: [Guest; 2],
    pub daemon: Daemon,
}

/// A daemon with the devices of both guests, and `more` of the config.
pub fn serve(mode: Mode, more: &str) -> Daemon {
    let mut config = more.to_owned();
    for side in [SERVER, CLIENT] {
        config += &host::net(NICS[side], ADDRESSES[side].octets()[3], "");
        config += &format!("[[rdma]]\nname = '{}'\n", DEVICES[side]);
    }
    host::serve(mode, &config)
}

/// One of the guests, with whatever `adapt` adds.
pub fn spec(daemon: &Daemon, side: usize, adapt: impl Fn(Spec) -> Spec) -> Spec {
    let spec = adapt(host::guest(daemon, &[NICS[side], DEVICES[side]]));
    rdma::with_driver(rdma::with_programs(spec).unwrap()).unwrap()
}

/// Fails if the guest's kernel has warned of a bug.
pub fn assert_sound(guest: &mut Guest) {
    let log = guest.check("dmesg").unwrap();
    assert!(!log.contains("Call Trace"), "{log}");
}

impl Pair {
    pub fn boot(mode: Mode, adapt: impl Fn(Spec) -> Spec) -> Self {
        let daemon = serve(mode, "");
        let start = |side| spec(&daemon, side, &adapt).start().unwrap();
        let guests = [SERVER, CLIENT].map(start);
        let mut pair = Self { guests, daemon };
        pair.bring_up(SERVER);
        pair.bring_up(CLIENT);
        pair
    }

    /// Needed after each boot.
    pub fn bring_up(&mut self, side: usize) {
        rdma::bring_up(&mut self.guests[side], ADDRESSES[side]).unwrap();
    }

    /// Runs a server and its client, and gives what each has printed.
    pub fn converse(&mut self, serving: &str, calling: &str) -> [String; 2] {
        let [server, client] = &mut self.guests;
        rdma::converse((server, serving), (client, calling)).unwrap()
    }

    pub fn perftest(&mut self) -> Perftest<'_> {
        let [server, client] = &mut self.guests;
        Perftest {
            server,
            address: ADDRESSES[SERVER],
            client,
            device: rdma::DEVICE,
        }
    }

    /// Connects by `rdma_cm`, and has each side check the data of reads, writes and sends.
    pub fn rping(&mut self) {
        let options = format!("-a {} -C 10 -S 4000 -V -v", ADDRESSES[SERVER]);
        let [_, report] = self.converse(
            &format!("rping -s {options}"),
            &format!("rping -c {options}"),
        );
        assert_eq!(
            report.matches("ping data: rdma-ping-").count(),
            10,
            "{report}"
        );
    }

    pub fn counter(&self, side: usize, counter: &str) -> u64 {
        host::counter(&self.daemon, DEVICES[side], counter)
    }

    pub fn assert_sound(&mut self) {
        self.guests.iter_mut().for_each(assert_sound);
    }
}

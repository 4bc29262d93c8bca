//! Verified disk and TCP traffic that goes on while a test disturbs the guests.

use skvm_rig::guest::checks::Payload;
use skvm_rig::guest::{Guest, Spec};

use crate::host;
use crate::pair::{ADDRESSES, DISKS, NICS, Pair};

pub fn equip(spec: Spec) -> Spec {
    spec.file("/bin/soak", include_bytes!("soak.sh"))
}

/// Waits for a job that has been told to end, and says how many rounds it did, all of them right.
pub fn rounds(guest: &mut Guest, job: &str) -> usize {
    let wait = format!("until [ -e /tmp/{job} ]; do sleep 0.1; done; cat /tmp/{job}");
    let report = guest.check(&wait).unwrap();
    let rounds = report.parse().unwrap_or(0);
    assert!(rounds > 0, "{job}: {report}");
    rounds
}

fn wait_for_bytes(pair: &Pair, device: &str, bytes: &str) {
    let goal = host::counter(&pair.daemon, device, bytes) + (64 << 10);
    let moved = pair
        .daemon
        .wait_for(device, |now| now.counters[bytes] >= goal);
    moved.unwrap();
}

/// Both guests of a pair write and read their disks, and stream to each other.
pub struct Soak([Payload; 2]);

impl Soak {
    pub fn start(pair: &mut Pair) -> Self {
        let payloads = pair.guests.each_mut().map(|guest| {
            guest.check("soak listen").unwrap();
            Payload::new(guest, 1).unwrap()
        });
        for (guest, peer) in pair.guests.iter_mut().zip(ADDRESSES.iter().rev()) {
            let both = format!("soak disk_round & soak net_round {peer} &");
            guest.check(&both).unwrap();
        }
        Self(payloads)
    }

    /// Returns once data has moved through the NIC and the disk of one guest.
    pub fn wait_for_progress(&self, pair: &Pair, side: usize) {
        wait_for_bytes(pair, NICS[side], "tx_bytes");
        self.wait_for_disk(pair, side);
    }

    pub fn wait_for_disk(&self, pair: &Pair, side: usize) {
        wait_for_bytes(pair, DISKS[side], "write_bytes");
    }

    /// Fails unless every round was right, and every stream arrived.
    pub fn finish(self, pair: &mut Pair) {
        for guest in &mut pair.guests {
            guest.check("touch /tmp/enough").unwrap();
        }
        for (side, payload) in self.0.iter().enumerate() {
            let [_, streams] =
                ["disk_round", "net_round"].map(|job| rounds(&mut pair.guests[side], job));
            let digests = pair.guests[1 - side].check(&format!(
                "until [ $(wc -l </tmp/digests) = {streams} ]; do sleep 0.1; done
                 cut -d ' ' -f 1 /tmp/digests | sort -u"
            ));
            assert_eq!(digests.unwrap(), payload.digest);
        }
        host::assert_no_faults(&pair.daemon);
    }
}

//! Two real guests, which check their disks, their TCP streams and their RDMA.

use std::net::Ipv4Addr;
use std::time::Duration;

use skvm_control::status::State;
use skvm_rig::guest::checks::Payload;
use skvm_rig::guest::{Guest, Spec, rdma};

use crate::host::{Host, Setup};

const DEVICES: [[&str; 3]; 2] = [
    ["web", "web-disk", "web-rdma"],
    ["db", "db-disk", "db-rdma"],
];
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2)];

pub fn devices(setup: Setup) -> Setup {
    let rings = ["ring = 'split'", "ring = 'packed'"];
    DEVICES
        .iter()
        .zip(rings)
        .fold(setup, |setup, ([nic, disk, adapter], ring)| {
            setup.net(nic, ring).disk(disk, ring).rdma(adapter, "")
        })
}

pub struct Guests {
    guests: [Guest; 2],
    payloads: [Payload; 2],
    restarts: usize,
}

impl Guests {
    pub fn boot(host: &Host) -> Self {
        let mut guests = [0, 1].map(|side| {
            let spec = Spec::new(DEVICES[side][0]).devices(host.config(), &DEVICES[side]);
            let spec = spec.file("/bin/soak", include_bytes!("../guests/soak.sh"));
            let mut guest = rdma::with_driver(rdma::with_programs(spec).unwrap())
                .unwrap()
                .start()
                .unwrap();
            guest.set_patience(Duration::from_secs(300));
            rdma::bring_up(&mut guest, ADDRESSES[side]).unwrap();
            guest.check("soak listen").unwrap();
            guest
        });
        let payloads = guests
            .each_mut()
            .map(|guest| Payload::new(guest, 1).unwrap());
        for (guest, peer) in guests.iter_mut().zip(ADDRESSES.iter().rev()) {
            guest
                .check(&format!("soak disk_round & soak net_round {peer} &"))
                .unwrap();
        }
        Self {
            guests,
            payloads,
            restarts: 0,
        }
    }

    /// QEMU 7.2 gives a disk up if the daemon dies while it reconnects, so the next outage waits for this.
    pub fn await_return(&mut self, host: &Host) {
        self.restarts += 1;
        for name in DEVICES.as_flattened() {
            host.expect_state(name, State::Running);
        }
        let is_back = format!(
            "[ $(dmesg | grep -c 'skvm0: ready') -gt {} ]",
            self.restarts
        );
        for guest in &mut self.guests {
            guest
                .check(&format!("until {is_back}; do usleep 100000; done"))
                .unwrap();
            rdma::await_device(guest, rdma::DEVICE).unwrap();
        }
    }

    /// Their loops go on and have met no wrong byte so far, and neither does `rping` now.
    pub fn verify(&mut self, host: &Host) {
        for [nic, disk, _] in DEVICES {
            for (name, counter) in [(nic, "tx_bytes"), (disk, "write_bytes")] {
                // TCP may have backed off for a long time during an outage.
                let goal = host.counter(name, counter) + (64 << 10);
                let has_moved = || {
                    host.wait_for(name, |it| it.counters[counter] > goal)
                        .is_ok()
                };
                assert!((0..6).any(|_| has_moved()), "{name} has stalled");
            }
        }
        for guest in &mut self.guests {
            assert_eq!(
                guest
                    .check("cat /tmp/disk_round /tmp/net_round 2>/dev/null || :")
                    .unwrap(),
                ""
            );
        }
        let [server, client] = &mut self.guests;
        let options = format!("-a {} -C 20 -S 4000 -V -v", ADDRESSES[0]);
        let [serving, calling] = ["-s", "-c"].map(|role| format!("rping {role} {options}"));
        // The listener for streams would pass for that of rping.
        rdma::check(server, &format!("start '{serving}'")).unwrap();
        server
            .check("until rdma resource show cm_id | grep LISTEN; do usleep 100000; done")
            .unwrap();
        let report = client.check(&calling).unwrap();
        rdma::check(server, "finish").unwrap();
        assert_eq!(
            report.matches("ping data: rdma-ping-").count(),
            20,
            "{report}"
        );
    }

    pub fn finish(mut self, host: &Host) {
        self.verify(host);
        self.guests
            .iter_mut()
            .for_each(|it| drop(it.check("touch /tmp/enough").unwrap()));
        for side in [0, 1] {
            let [disk, streams] = ["disk_round", "net_round"].map(|job| {
                let wait = format!("until [ -e /tmp/{job} ]; do sleep 0.1; done; cat /tmp/{job}");
                let report = self.guests[side].check(&wait).unwrap();
                report
                    .parse::<u32>()
                    .unwrap_or_else(|_| panic!("{job}: {report}"))
            });
            println!(
                "verified in {}: {disk} MiB on its disk, {streams} MiB by TCP",
                DEVICES[side][0]
            );
            assert!(disk > 0 && streams > 0);
            let digests = self.guests[1 - side].check(&format!(
                "until [ $(wc -l </tmp/digests) = {streams} ]; do sleep 0.1; done
                 cut -d ' ' -f 1 /tmp/digests | sort -u"
            ));
            assert_eq!(digests.unwrap(), self.payloads[side].digest);
            let complaints = self.guests[side]
                .run("dmesg | grep -e 'I/O error' -e 'is not a head' -e 'Call Trace'");
            assert_eq!(complaints.unwrap().text, "");
        }
        for name in DEVICES.as_flattened() {
            host.expect_counters(name, &[("faults", 0), ("protocol_errors", 0)]);
        }
    }
}

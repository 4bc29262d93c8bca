//! The time for one frame to go from a NIC to another and back, beside DPDK's vhost driver.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use skvm_rig::dpdk::{self, Testpmd};
use skvm_rig::front::load::{Port, Tenant};
use skvm_rig::front::{self, Options};

use crate::bench::Bench;
use crate::figures::Figures;
use crate::net::{FCS_LEN, SHORTEST, Traffic};

/// Five times the default `cores.poll_us`, after which an I/O core sleeps.
const GAP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct RoundTrip {
    from_sleep: bool,
    /// The quantile, in thousandths.
    permille: usize,
}

impl RoundTrip {
    pub fn all() -> impl Iterator<Item = Self> {
        let both = |from_sleep| {
            [500, 999].map(|permille| Self {
                from_sleep,
                permille,
            })
        };
        [false, true].into_iter().flat_map(both)
    }

    fn quantile(self) -> String {
        format!("p{}", self.permille as f64 / 10.0)
    }

    pub fn name(self) -> String {
        format!(
            "round-trip-{}-{}",
            if self.from_sleep { "asleep" } else { "busy" },
            self.quantile()
        )
    }

    pub fn work(self) -> String {
        let when = if self.from_sleep {
            "after 1 ms of silence"
        } else {
            "back to back"
        };
        format!(
            "A {SHORTEST} B frame's round trip, {when}, {}",
            self.quantile()
        )
    }

    /// In microseconds, over the trips of all rounds. The two sides take turns.
    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let traffic = Traffic {
            frame_size: SHORTEST,
            ports: 2,
            ring: skvm_control::config::RingLayout::Split,
        };
        let daemon = bench.serve(&bench.skvm, 1, &traffic.config())?;
        let folder = tempfile::tempdir()?;
        let sockets = ["0", "1"].map(|it| folder.path().join(it));
        let mut back = Testpmd::back_end(bench.back(), &sockets, false)?;
        let mut sides = [
            connect(&["net0", "net1"].map(|it| daemon.socket(it)))?,
            connect(&sockets)?,
        ];
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..bench.options.rounds {
            bench.check_interrupt()?;
            times[0].extend(self.trips(&mut sides[0]).map_err(io::Error::other)?);
            back.start()?;
            times[1].extend(self.trips(&mut sides[1]).map_err(io::Error::other)?);
            back.stop()?;
        }
        let [skvm, peer] = times.map(|mut times| {
            times.sort_unstable();
            times[times.len() * self.permille / 1000].as_secs_f64() * 1e6
        });
        Ok(Figures::Cost {
            skvm,
            peer: Some(peer),
        })
    }

    /// The first few only warm up. The front end spins throughout, so that its own CPU never sleeps.
    fn trips(self, tenant: &mut Tenant) -> front::Result<Vec<Duration>> {
        const WARM_UP: usize = 20;
        let (count, gap) = if self.from_sleep {
            (700, GAP)
        } else {
            (20_000, Duration::ZERO)
        };
        let trip = |_| {
            let due = Instant::now() + gap;
            while Instant::now() < due {}
            let start = Instant::now();
            for _ in 0..2 {
                tenant.ping()?;
                tenant.turn();
            }
            Ok(start.elapsed())
        };
        let times: front::Result<Vec<_>> = (0..WARM_UP + count).map(trip).collect();
        Ok(times?.split_off(WARM_UP))
    }
}

fn connect(sockets: &[PathBuf; 2]) -> io::Result<Tenant> {
    let ports = [0, 1].map(|at| Port {
        socket: &sockets[at],
        mac: dpdk::mac(at).0,
    });
    let size = u16::try_from(SHORTEST - FCS_LEN).map_err(io::Error::other)?;
    Tenant::connect(ports, &Options::default(), size).map_err(io::Error::other)
}

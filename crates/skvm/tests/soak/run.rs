//! The host, and the order of events on it.

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use skvm_control::status::State;
use skvm_rig::guard::Guard;

use crate::chores::Chores;
use crate::growth::Growth;
use crate::honest::{self, Honest};
use crate::host::{Host, SKVM, Setup, scratch};
use crate::linux::{self, Guests};
use crate::outages::Outages;
use crate::root::is_root;
use crate::villain::{MISDEEDS, Villain};

/// A restart would hide a leak, so only this share of the time has any, and the very end.
const RESTLESS: f64 = 0.4;

struct Site {
    honest: Honest,
    guests: Option<Guests>,
    guard: Guard,
    villain: Villain,
    host: Host,
    chores: Chores,
    outages: Outages,
}

impl Site {
    /// Each misdeed once, and a chore after each. If `is_restless`, the daemon is killed twice and upgraded.
    fn round(&mut self, number: u64, is_restless: bool) {
        for ((name, misdeed), step) in MISDEEDS.iter().zip(0..) {
            println!("  {name}");
            misdeed(&self.villain, &self.host, &self.guard, number);
            self.chores.next(&self.host);
            // The outages come one step later in each round.
            match (step + number) % MISDEEDS.len() as u64 {
                1 | 8 if is_restless => self.restart(Outages::kill),
                4 if is_restless => self.restart(Outages::upgrade),
                _ => {}
            }
            self.honest.expect_progress();
        }
        self.guests.iter_mut().for_each(|it| it.verify(&self.host));
    }

    fn restart(&mut self, outage: fn(&Outages, &mut Host)) {
        let _floods = self.villain.flood(&self.host);
        outage(&self.outages, &mut self.host);
        self.guests
            .iter_mut()
            .for_each(|it| it.await_return(&self.host));
    }

    fn processes(&self) -> [u32; 3] {
        let status = self.host.status().unwrap();
        [status.supervisor_pid, status.worker_pid, self.guard.pid()]
    }
}

/// At least one round, and as many as fit into `length`.
pub fn soak(length: Duration, has_guests: bool) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let (villain, images) = (Villain::new(), scratch());
    let setup = Setup::managed(0, 1, "").section("[placement]\nscope = 'own'\n");
    let host = linux::devices(honest::devices(villain.devices(setup), images.path())).start();
    let guard =
        Guard::start_in(&host.run_dir(), Command::new(SKVM), &[], &villain.guards()).unwrap();
    let outages = Outages::default();
    let guests = has_guests.then(|| Guests::boot(&host));
    let honest = Honest::start(&host, &outages);
    let mut site = Site {
        honest,
        guests,
        guard,
        villain,
        host,
        chores: Chores::default(),
        outages,
    };

    let (start, mut rounds) = (Instant::now(), 0);
    let mut round = |site: &mut Site, is_restless| {
        println!("round {rounds}, at {:.0?}", start.elapsed());
        site.round(rounds, is_restless);
        rounds += 1;
    };
    round(&mut site, true);
    while start.elapsed() < length.mul_f64(RESTLESS) {
        round(&mut site, true);
    }
    if !length.is_zero() && is_root() {
        let mut growth = Growth::of(site.processes());
        while start.elapsed() < length || !growth.is_telling() {
            round(&mut site, false);
            growth.sample(site.processes(), &site.host, &site.guard);
        }
        growth.expect_none();
        site.restart(Outages::kill);
    }

    let running = site
        .host
        .status()
        .unwrap()
        .devices
        .into_iter()
        .filter(|it| it.state == State::Running);
    println!(
        "{} devices run; {rounds} rounds; {} chores; {}",
        running.count(),
        site.chores.done(),
        site.outages
    );
    site.honest.finish(&site.host);
    site.guests
        .take()
        .into_iter()
        .for_each(|it| it.finish(&site.host));
    let status = site.host.status().unwrap();
    assert_eq!(
        (status.manager.failure, status.placement.failure),
        (None, None)
    );
    for log in [site.host.log(), site.guard.log()] {
        assert!(!log.contains("panicked"), "{log}");
    }
}

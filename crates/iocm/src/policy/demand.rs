//! What each guest wants of the CPUs, and what a split would give it.
//!
//! The kernel shares its CPUs equally among the threads that want them, and an I/O core its time
//! among its queues. So a guest gets the least of its appetite, its share of the vCPUs' CPUs, and
//! what its share of the I/O cores can serve. Times are in CPUs.

use super::window::{Track, Window};

/// Roughly what it costs a device's own thread to wake and go back to sleep, in seconds.
pub(super) const WAKE: f64 = 3.5e-6;
/// Roughly what waking that thread costs its guest: an exit, a wake-up and a context switch.
pub(super) const KICK: f64 = 5e-6;
/// The most that a batch costs an I/O core apart from its frames, and the likely cost. Under
/// pressure batches grow to [`FULL_BATCH`], so a core has that much more room than it seems to.
const TURN: f64 = 1e-6;
const LIKELY_TURN: f64 = 0.7e-6;
const FULL_BATCH: f64 = 32.0;
/// The batch that a guest is taken to publish, while a backlog hides the true one.
const BURST: f64 = 10.0;
/// A device's thread sleeps less as its work grows, and no more at this share of its guest's.
const SLEEPLESS: f64 = 0.67;
/// A guest that runs, or waits for a CPU or for its queue, for this share of the time wants more.
const EAGER: f64 = 0.9;
/// Beyond this many, like guests are taken together, so that a forecast's cost has a bound.
const KINDS: usize = 24;

/// Unless the guests that have been found cause this share of the I/O, they explain nothing.
const LEAST_KNOWN: f64 = 0.1;

/// How to read what is in doubt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outlook {
    Likely,
    /// Batches may grow, guests that are held back may be spinning, and a queue may have more than
    /// one vCPU behind it.
    Hopeful,
}

/// Some guests that are alike, and what each has now.
#[derive(Clone, Copy, Default)]
struct Demand {
    count: f64,
    /// Its vCPU's useful time, and what that would take if nothing held it back.
    guest: f64,
    appetite: f64,
    /// Its time on an I/O core.
    io: f64,
    /// How often it would wake a thread of its own in a second.
    wakes: f64,
}

impl Demand {
    fn of(track: &Track, outlook: Outlook, is_held_back: bool) -> Self {
        let tied = track.tied_share();
        let (guest, runnable) = (tied * track.useful(), tied * track.runnable);
        let wanting = runnable + track.delay + track.busy;
        let awake = (track.busy - WAKE * track.wakes).max(0.15 * track.busy);
        let spare_turns = (track.batches - track.operations / FULL_BATCH).max(0.0);
        let (guest, appetite, io) = match outlook {
            Outlook::Likely => {
                let appetite = if wanting > EAGER { 1.0 } else { guest };
                (guest, appetite, awake - LIKELY_TURN * spare_turns)
            }
            Outlook::Hopeful => {
                let (spinning, unseen) = match (is_held_back, track.wakes > 0.0) {
                    (false, _) => (0.0, 1.0),
                    (true, true) => ((track.delay + KICK * track.wakes).min(0.75 * guest), 1.0),
                    (true, false) => (track.delay.min(0.2 * guest), 1.2),
                };
                let appetite = unseen * wanting.min(1.0).max(guest);
                (guest - spinning, appetite, awake - TURN * spare_turns)
            }
        };
        let io = io.max(0.5 * awake);
        let bursts = track.batches.max(track.operations / BURST);
        Self {
            count: 1.0,
            guest,
            appetite,
            io,
            wakes: bursts * (1.0 - io / (SLEEPLESS * guest)).max(0.0),
        }
    }

    fn mean(some: &[Self]) -> Self {
        let count = some.len() as f64;
        let mean = |part: fn(&Self) -> f64| some.iter().map(part).sum::<f64>() / count;
        Self {
            count,
            guest: mean(|it| it.guest),
            appetite: mean(|it| it.appetite),
            io: mean(|it| it.io),
            wakes: mean(|it| it.wakes),
        }
    }
}

/// A whole host's.
pub(super) struct Demands {
    /// None if no queue's guest has been found.
    kinds: Vec<Demand>,
    /// The time that all I/O takes on I/O cores.
    pub(super) io: f64,
}

impl Demands {
    pub(super) fn new(window: &Window, outlook: Outlook, is_held_back: bool) -> Self {
        let load = &window.load;
        let (mut kinds, mut io) = (Vec::new(), 0.0);
        let (mut computing, mut runnable) = (load.useful(), load.runnable());
        for track in window.queues.iter().filter(|track| track.busy > 0.0) {
            let demand = Demand::of(track, outlook, is_held_back);
            io += demand.io;
            if demand.guest > 0.0 {
                computing -= track.tied_share() * track.useful();
                runnable -= track.tied_share() * track.runnable;
                kinds.push(demand);
            }
        }
        if kinds.len() > KINDS {
            kinds.sort_by(|a, b| (a.io / a.guest).total_cmp(&(b.io / b.guest)));
            let alike = kinds.chunks(kinds.len().div_ceil(KINDS));
            kinds = alike.map(Demand::mean).collect();
        }
        // The I/O that has no guest, such as an uplink's, is taken to follow that of the others.
        let of_guests: f64 = kinds.iter().map(|it| it.count * it.io).sum();
        if of_guests <= LEAST_KNOWN * io {
            kinds.clear();
        }
        kinds.iter_mut().for_each(|it| it.io *= io / of_guests);
        if !kinds.is_empty() && computing > 1e-6 {
            let count = runnable.max(computing);
            kinds.push(Demand {
                count,
                guest: computing / count,
                appetite: 1.0,
                ..Demand::default()
            });
        }
        Self { kinds, io }
    }

    /// Whether the guests behind the I/O are known.
    pub(super) fn has_guests(&self) -> bool {
        !self.kinds.is_empty()
    }

    /// The work that `cores` I/O cores and `others` CPUs allow, as a multiple of the present.
    pub(super) fn on_cores(&self, cores: f64, others: f64) -> f64 {
        // What the queues get limits what the vCPUs take, and the other way round.
        let mut vcpu_share = f64::INFINITY;
        let mut io_share = 1.0;
        let served = |it: &Demand, io_share: f64| it.appetite.min(io_share * it.guest / it.io);
        for _ in 0..3 {
            let wanted = |it: &Demand| it.appetite.min(vcpu_share) * it.io / it.guest;
            io_share = self.fair_share(cores, |it| (it.count, wanted(it))).min(1.0);
            vcpu_share = self.fair_share(others, |it| (it.count, served(it, io_share)));
        }
        self.multiple(|it| served(it, io_share).min(vcpu_share))
    }

    /// The same for a thread for each device on `cpus` CPUs, at this share of the usual `overhead`.
    pub(super) fn on_threads(&self, cpus: f64, overhead: f64) -> f64 {
        // The busier of a guest's two threads sets its pace.
        let threads = |it: &Demand| {
            let vcpu = it.guest + overhead * KICK * it.wakes;
            let thread = it.io + overhead * WAKE * it.wakes;
            let busier = vcpu.max(thread);
            let wanted = (it.appetite * busier / it.guest).min(it.appetite.max(1.0));
            (
                it.count * (vcpu + thread) / busier,
                wanted,
                it.guest / busier,
            )
        };
        let share = self.fair_share(cpus, |it| (threads(it).0, threads(it).1));
        self.multiple(|it| {
            let (_, wanted, useful) = threads(it);
            wanted.min(share) * useful
        })
    }

    /// The most that any gets of `total`, where `claim` says how many want how much.
    fn fair_share(&self, total: f64, claim: impl Fn(&Demand) -> (f64, f64)) -> f64 {
        let mut share = 0.0;
        // Each round satisfies at least one more kind, or is the last.
        for _ in 0..=self.kinds.len() {
            let (mut left, mut wanting) = (total, 0.0);
            for (count, wanted) in self.kinds.iter().map(&claim) {
                match wanted <= share {
                    true => left -= count * wanted,
                    false => wanting += count,
                }
            }
            if wanting == 0.0 || left / wanting <= share {
                break;
            }
            share = left / wanting;
        }
        share
    }

    fn multiple(&self, useful: impl Fn(&Demand) -> f64) -> f64 {
        let then: f64 = self.kinds.iter().map(|it| it.count * useful(it)).sum();
        then / self.kinds.iter().map(|it| it.count * it.guest).sum::<f64>()
    }
}

//! The poll loop.
//!
//! A lane is *active* while it has had work within the spell: its kicks are off, and it is polled
//! in every round. Otherwise it is *parked*: its kicks are on, and it costs nothing. A lane that has
//! reached a limit is parked too, but waits for an alarm. With no active lane, the thread sleeps.
//!
//! Time is shared by start-time fair queueing. A lane's work advances its virtual time, the faster
//! the lower its weight, and it misses its turns while it is ahead of another lane that has work.

use std::sync::Arc as StdArc;
use std::time::Duration;

use super::lanes::{Entry, Lanes};
use super::{Helpers, Message, Shared, Tuning};
use crate::clock::{self, Nanos};
use crate::lane::{Progress, Work};
use crate::sync::Arc;

/// How far a lane's virtual time may be ahead or behind. A few batches, so that lanes with equal
/// loads all keep their turns.
const SLACK: Nanos = 20_000;
/// A turn that took longer was pre-empted, which is not its lane's fault.
const LONGEST_TURN: Nanos = 500_000;
/// A lane that has just one small frame or request is likely to be waiting for an answer. For
/// [`COURTESY`] after that, every turn ends at this many bytes, so that its next waits less.
const SHORT_TURN: u64 = 16 << 10;
const COURTESY: Nanos = 1_000_000;
/// Meanwhile a round with this much work is followed by a look for kicks, which costs a tenth of it.
const LONG_ROUND: Nanos = 2_000;
/// The least time for which a limit holds a lane back, so that it is served in batches.
const HOLD: Nanos = 1_000_000;

pub(super) struct Loop {
    shared: Arc<Shared>,
    lanes: Lanes,
    spell: Nanos,
    glance: Nanos,
    helpers: StdArc<Helpers>,
    /// The edition of `helpers` that the lanes know.
    edition: u64,
    /// The least virtual time of the lanes that last had work.
    floor: Nanos,
    /// Turns are short until then.
    courteous_until: Nanos,
}

impl Loop {
    pub(super) fn new(shared: Arc<Shared>, tuning: Tuning) -> Self {
        Self {
            shared,
            lanes: Lanes::default(),
            spell: clock::nanos(tuning.spell),
            glance: clock::nanos(tuning.glance),
            edition: tuning.helpers.edition(),
            helpers: tuning.helpers,
            floor: 0,
            courteous_until: 0,
        }
    }

    pub(super) fn run(mut self) {
        let mut glanced = clock::now();
        while self.read_messages() {
            if self.lanes.active.is_empty() {
                self.sleep();
                glanced = clock::now();
                continue;
            }
            let (now, busy) = self.round();
            if !self.lanes.is_mixed() {
                glanced = now;
            } else if now.saturating_sub(glanced) >= self.glance
                || now < self.courteous_until && busy >= LONG_ROUND
            {
                let at_once = Some(Duration::ZERO);
                let wake = |token| self.lanes.wake(token, glanced);
                self.shared.waiter.wait(at_once, wake);
                self.lanes.sound_alarms(now);
                glanced = now;
            }
        }
    }

    fn sleep(&mut self) {
        self.shared.sleeps.add(1);
        let until = |alarm: Nanos| Duration::from_nanos(alarm.saturating_sub(clock::now()));
        let timeout = self.lanes.next_alarm().map(until);
        let wake = |token| self.lanes.wake(token, clock::now());
        self.shared.waiter.wait(timeout, wake);
        if timeout.is_some() {
            self.lanes.sound_alarms(clock::now());
        }
    }

    /// False when told to quit.
    #[inline]
    fn read_messages(&mut self) -> bool {
        if self.edition != self.helpers.edition() {
            self.edition = self.helpers.edition();
            let cpus = self.helpers.cpus();
            self.lanes.all().for_each(|entry| entry.lane.confine(&cpus));
        }
        let Some(messages) = self.shared.take_messages() else {
            return true;
        };
        for message in messages {
            match message {
                Message::Adopt(token, mut lane, account) => {
                    lane.arrive();
                    lane.confine(&self.helpers.cpus());
                    // Active from the start: its kick may have gone to the previous thread.
                    self.lanes.adopt(Entry::new(token, lane, account));
                }
                Message::Visit(token, visitor) => visitor(&mut *self.lanes.find(token).lane),
                Message::Recall(token, back) => self.lanes.find(token).leaving = Some(back),
                Message::Quit => return false,
            }
        }
        true
    }

    /// Gives each active lane a turn, unless it is ahead, and returns the time and that spent on work.
    fn round(&mut self) -> (Nanos, Nanos) {
        let (mut now, mut floor, mut busy) = (clock::now(), Nanos::MAX, 0);
        // Backwards, so that a lane that has just been woken comes first.
        for turn in (0..self.lanes.active.len()).rev() {
            let entry = &mut self.lanes.active[turn];
            if entry.leaving.is_some() && entry.lane.drain() {
                self.lanes.release(turn);
                continue;
            }
            if entry.virtual_time > self.floor + SLACK {
                floor = floor.min(entry.virtual_time);
                continue;
            }
            let quota = &entry.account.quota;
            let budget = if entry.is_limited {
                quota.budget(now)
            } else {
                Work::UNLIMITED
            };
            let bytes = if now < self.courteous_until {
                budget.bytes.min(SHORT_TURN)
            } else {
                budget.bytes
            };
            let progress = entry.lane.poll(Work { bytes, ..budget });
            let began = std::mem::replace(&mut now, clock::now());
            let waited = began.saturating_sub(std::mem::replace(&mut entry.looked, now));
            if let Progress::Worked(work) = progress {
                let spent = now.saturating_sub(began);
                entry.account.gauge.count(work, waited, spent);
                if entry.is_limited {
                    quota.charge(work, now);
                }
                // Idleness earns no credit.
                let start = entry.virtual_time.max(self.floor.saturating_sub(SLACK));
                entry.virtual_time = start + quota.cost(spent.min(LONGEST_TURN));
                floor = floor.min(entry.virtual_time);
                entry.worked = now;
                busy += spent;
                if work.operations == 1 && work.bytes < SHORT_TURN {
                    self.courteous_until = now + COURTESY;
                }
                if work.operations >= budget.operations || work.bytes >= budget.bytes {
                    self.hold(turn, now);
                }
            } else if budget.operations == 0 {
                self.hold(turn, now);
            } else if progress == Progress::Blocked
                || now.saturating_sub(entry.worked) >= self.spell
            {
                // Work that came before the kicks were on brings no kick, so `arm` looks again.
                if entry.lane.has_unsignalled_work() || entry.lane.arm() {
                    entry.lane.disarm();
                } else {
                    self.lanes.park(turn);
                }
            }
        }
        if floor != Nanos::MAX {
            self.floor = self.floor.max(floor);
        }
        self.shared.busy_ns.add(busy);
        (now, busy)
    }

    /// Parks a lane that has reached a limit, with its kicks off.
    #[cold]
    fn hold(&mut self, turn: usize, now: Nanos) {
        let entry = &mut self.lanes.active[turn];
        // One that is leaving may just have drained, and no source would say so.
        if entry.lane.has_unsignalled_work() || entry.leaving.is_some() && entry.lane.drain() {
            return;
        }
        entry.account.gauge.count_hold();
        // The scatter keeps one of a device's lanes from always being first.
        let scatter = (now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % HOLD;
        let alarm = entry.account.quota.free_at().max(now + HOLD) + scatter;
        self.lanes.hold(turn, alarm);
    }
}

//! How often there may be a trial, whatever its kind. Times are in seconds.

use super::noise::{Marks, Noise};
use super::window::Window;

/// However the load changes, there are at most this many trials in a row, and then one a second.
const IN_A_ROW: f64 = 12.0;
/// Noise can pass for ever new loads, to which no regret applies. So of the trials that bring no
/// clear gain there are at most this many in a row, and then one in [`FRUITLESS_GAP`].
const FRUITLESS_IN_A_ROW: f64 = 12.0;
const FRUITLESS_GAP: f64 = 15.0;
/// A new load is explored freely for this long.
const EXPLORATION: f64 = 1.5;
/// After that, the gap after a trial is this many times as long as the load had been steady,
const SPACING: f64 = 1.5;
/// up to this.
const LONGEST_GAP: f64 = 30.0;
/// A shorter window may show only the backlog that the last trial left.
const LEAST_TICKS: f64 = 8.0;

#[derive(Default)]
pub(super) struct Pace {
    /// When the trials so far would have ended, at one a second.
    paid_until: f64,
    /// The same for the fruitless ones. Those that were urgent are counted apart, in second place.
    wasted_until: [f64; 2],
    /// Whether the last trial was urgent.
    was_urgent: bool,
    /// The I/O cores that the last trial left, and how the load looked with them.
    explored: Option<(usize, Marks)>,
    steady_since: f64,
    due: f64,
}

impl Pace {
    pub(super) fn trial_started(
        &mut self,
        now: f64,
        is_urgent: bool,
        window: &Window,
        noise: &Noise,
    ) {
        self.paid_until = self.paid_until.max(now) + 1.0;
        let wasted_until = &mut self.wasted_until[usize::from(is_urgent)];
        *wasted_until = wasted_until.max(now) + FRUITLESS_GAP;
        self.was_urgent = is_urgent;
        if self.is_new(window, noise) {
            self.steady_since = now;
        }
        let steady = now - self.steady_since;
        let gap = if steady > EXPLORATION {
            SPACING * steady
        } else {
            0.0
        };
        self.due = now + gap.min(LONGEST_GAP);
        self.settle_on(window);
    }

    /// Each trial counts as fruitless until this is called.
    pub(super) fn trial_paid_off(&mut self) {
        self.wasted_until[usize::from(self.was_urgent)] -= FRUITLESS_GAP;
    }

    /// When the fruitless trials so far allow another.
    pub(super) fn rested_at(&self, is_urgent: bool) -> f64 {
        self.wasted_until[usize::from(is_urgent)] - (FRUITLESS_IN_A_ROW - 1.0) * FRUITLESS_GAP
    }

    /// Notes how the load looks with the split that stays.
    pub(super) fn settle_on(&mut self, window: &Window) {
        self.explored = Some((window.cores.len(), window.load.marks()));
    }

    /// Whether no trial at all may start.
    pub(super) fn is_spent(&self, now: f64) -> bool {
        self.paid_until + 1.0 > now + IN_A_ROW
    }

    /// When the last trial may be repeated, if the load stays as it is.
    pub(super) fn due(&self) -> f64 {
        self.due.max(self.rested_at(self.was_urgent))
    }

    pub(super) fn is_due(&self, now: f64, window: &Window, noise: &Noise) -> bool {
        now >= self.due || window.ticks >= LEAST_TICKS && self.is_new(window, noise)
    }

    fn is_new(&self, window: &Window, noise: &Noise) -> bool {
        self.explored.is_none_or(|(cores, marks)| {
            cores != window.cores.len() || !noise.are_alike([marks, window.load.marks()])
        })
    }
}

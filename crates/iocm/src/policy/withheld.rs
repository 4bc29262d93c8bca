//! The load that a guard's throttle holds back. It has not gone, so its I/O cores stay.

use skvm_control::sample::{QueueId, Sample};

use super::window::blend;

/// The seconds over which a queue's usual load is averaged. A guard's word comes a little after its
/// throttle, and the samples between the two must weigh little.
const MEMORY: f64 = 1.0;
/// Less than this share of a CPU keeps no core, and no core is kept for less of its time.
const LEAST: f64 = 0.2;

#[derive(Clone, Copy)]
struct Habit {
    id: QueueId,
    /// Its busy share while it was free.
    busy: f64,
    is_restrained: bool,
}

#[derive(Default)]
pub(super) struct Withheld {
    /// In the sample's order.
    habits: Vec<Habit>,
    /// In CPUs: what the throttled queues used to take, and what all others do.
    load: [f64; 2],
}

impl Withheld {
    /// True if a throttle has begun or ended.
    pub(super) fn add(&mut self, sample: &Sample) -> bool {
        let ids = sample.queues.iter().map(|queue| queue.id);
        if !ids.clone().eq(self.habits.iter().map(|it| it.id)) {
            let habit = |id| match self.habits.binary_search_by_key(&id, |it| it.id) {
                Ok(at) => self.habits[at],
                Err(_) => Habit {
                    id,
                    busy: 0.0,
                    is_restrained: false,
                },
            };
            self.habits = ids.map(habit).collect();
        }
        let seconds = sample.elapsed.as_secs_f64();
        let (weight, mut has_changed) = (seconds / (seconds + MEMORY), false);
        self.load = [0.0; 2];
        for (habit, queue) in self.habits.iter_mut().zip(&sample.queues) {
            has_changed |= habit.is_restrained != queue.restrained;
            habit.is_restrained = queue.restrained;
            if !queue.restrained {
                blend(&mut habit.busy, queue.busy.as_secs_f64() / seconds, weight);
            }
            self.load[usize::from(!queue.restrained)] += habit.busy;
        }
        has_changed
    }

    /// How many of the present `cores` will be needed when the throttles end.
    pub(super) fn keeps(&self, cores: usize) -> usize {
        let [withheld, others] = self.load;
        let is_needed =
            |&core: &usize| withheld >= LEAST && withheld + others >= core as f64 + LEAST;
        (0..cores).take_while(is_needed).count()
    }
}

//! Puts the constraints to the planner, and judges by the read-back whether they hold.

use skvm_control::placement::{Conflict, Constraint, Pair, shared_cpus};
use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;

use super::rules::Rule;
use super::rules::Shortfall::{self, Unmet, Waiting};
use super::state::State;

/// The most pairs of VMs that one constraint applies to, when several come to have its names.
const MAX_NAMESAKE_PAIRS: usize = 16;

impl State {
    /// Puts the constraints into the situation. Returns the position of each pair's constraint.
    pub fn impose_constraints(&mut self) -> Vec<usize> {
        let (mut reserved, mut pairs) = (CpuMask::NONE, Vec::new());
        for (source, rule) in self.rules.iter().enumerate() {
            match rule.constraint {
                // The config or the host may have changed since it was set.
                Constraint::Reserve { cpu } if self.need_for(cpu, reserved).is_none() => {
                    reserved = reserved | CpuMask::of(cpu);
                }
                _ => {
                    let some = self.pairs(rule).into_iter().take(MAX_NAMESAKE_PAIRS);
                    pairs.extend(some.map(|pair| (pair, source)));
                }
            }
        }
        let (pairs, sources) = pairs.into_iter().unzip();
        (self.situation.reserved, self.situation.apart) = (reserved, pairs);
        sources
    }

    /// Why the daemon cannot do without `cpu`, once it has given up the `reserved` ones.
    pub fn need_for(&self, cpu: Cpu, reserved: CpuMask) -> Option<String> {
        let situation = &self.situation;
        let ours = (situation.online() & situation.usable) - reserved;
        let (pool, min) = (ours & situation.pool, situation.min_io_cores);
        if ours == CpuMask::of(cpu) && !ours.is_empty() {
            Some("it is the last CPU of skvm's that is not reserved".into())
        } else {
            (pool.contains(cpu) && pool.len() <= min).then(|| {
                format!("the pool would be too small for `cores.min` = {min}; widen `pool`")
            })
        }
    }

    /// The pairs that `rule` keeps apart, up to one more than the limit. A VM that takes another's
    /// name must not free that one from its constraint.
    fn pairs(&self, rule: &Rule) -> Vec<Pair> {
        let Constraint::Apart { vms, level } = &rule.constraint else {
            return Vec::new();
        };
        let [first, second] = vms.each_ref().map(|word| self.subjects(rule, word));
        let guests = first
            .iter()
            .flat_map(|&a| second.iter().map(move |&b| [a, b]));
        let guests = guests.filter(|[a, b]| a != b).take(MAX_NAMESAKE_PAIRS + 1);
        let level = *level;
        guests.map(|guests| Pair { guests, level }).collect()
    }

    /// Holds each constraint against the affinities that were read back.
    pub fn check_constraints(&mut self, sources: &[usize]) {
        let mut breaches = vec![None; self.rules.len()];
        let pairs = self.situation.apart.iter().zip(&self.plan.conflicts);
        for ((pair, conflict), &source) in pairs.zip(sources) {
            let why = conflict.map(|conflict| self.explain(pair, conflict));
            breaches[source] = breaches[source]
                .take()
                .or(why)
                .or_else(|| self.overlap(pair));
        }
        for (at, breach) in breaches.into_iter().enumerate() {
            self.rules[at].shortfall = breach.map(Unmet).or_else(|| self.doubt(&self.rules[at]));
        }
    }

    /// Why `rule` is not met, although none of its planned pairs shares anything.
    fn doubt(&self, rule: &Rule) -> Option<Shortfall> {
        if let Constraint::Reserve { cpu } = rule.constraint {
            let reserved = self.situation.reserved;
            let need = self
                .need_for(cpu, reserved)
                .filter(|_| !reserved.contains(cpu));
            let unseen = || (0..self.vms.len()).find_map(|at| self.unseen_threads(at));
            return need
                .or_else(|| self.occupant(cpu))
                .or_else(unseen)
                .map(Unmet);
        }
        let mut words = rule.constraint.vms().iter();
        if let Some(word) = words.find(|word| self.subjects(rule, word).is_empty()) {
            return Some(Waiting(format!("there is no VM `{}`", word.escape_debug())));
        }
        if matches!(rule.constraint, Constraint::Throttled { .. }) {
            return None;
        }
        let pairs = self.pairs(rule);
        let mut guests = pairs.iter().flat_map(|pair| pair.guests);
        if pairs.is_empty() {
            Some(Waiting("both are one VM".into()))
        } else if pairs.len() > MAX_NAMESAKE_PAIRS {
            Some(Unmet(format!(
                "its names fit more than {MAX_NAMESAKE_PAIRS} pairs of VMs; give process ids"
            )))
        } else if let Some(why) = guests.clone().find_map(|at| self.unseen_threads(at)) {
            Some(Unmet(why))
        } else {
            let vm = &self.vms[guests.find(|&at| self.vms[at].cpus().is_empty())?];
            Some(Waiting(format!("{vm} has no vCPU")))
        }
    }

    /// Logs each constraint that has newly been broken.
    pub fn tell_breaches(&mut self) {
        for rule in &mut self.rules {
            if let (Some(Unmet(why)), false) = (&rule.shortfall, rule.is_told) {
                let constraint = &rule.constraint;
                self.notices.warn(format_args!(
                    "the constraint `{constraint}` is not met: {why}"
                ));
            }
            rule.is_told = rule.is_unmet();
        }
    }

    fn unseen_threads(&self, at: usize) -> Option<String> {
        let vm = &self.vms[at];
        (vm.is_partial).then(|| format!("{vm} has more threads than skvm follows"))
    }

    pub fn explain(&self, pair: &Pair, conflict: Conflict) -> String {
        let ([a, b], level) = (pair.guests.map(|at| &self.vms[at]), pair.level);
        match conflict {
            Conflict::Pinned(cpu) => {
                format!("{a} and {b} are both pinned to the {level} of CPU {cpu}; change a pin")
            }
            Conflict::NoRoom(at) => {
                let (starved, other) = if at == pair.guests[0] { (a, b) } else { (b, a) };
                format!("{starved} would have no {level} apart from {other}")
            }
        }
    }

    fn overlap(&self, pair: &Pair) -> Option<String> {
        let ([a, b], level) = (pair.guests.map(|at| &self.vms[at]), pair.level);
        let shared = shared_cpus(&self.situation.topology, level, [a.cpus(), b.cpus()]);
        let cpu = shared.iter().next()?;
        Some(format!(
            "{a} and {b} can both run on the {level} of CPU {cpu}"
        ))
    }

    fn occupant(&self, cpu: Cpu) -> Option<String> {
        let mut vms = self.vms.iter();
        let vm = vms.find(|vm| vm.threads().any(|thread| thread.actual.contains(cpu)))?;
        Some(match &vm.obstacle {
            Some(why) => format!("{vm} can run on CPU {cpu}, and cannot be moved: {why}"),
            None => format!("{vm} can run on CPU {cpu}"),
        })
    }
}

//! Takes constraints on, and lifts them.

use std::collections::BTreeSet;

use skvm_control::message::Reply;
use skvm_control::placement::{Constraint, MAX_CONSTRAINTS};
use skvm_host::mask::CpuMask;

use super::rules::{Binding, Rule, Shortfall};
use super::state::State;
use super::vm::Vm;

impl State {
    /// Unless the reply is `Done`, nothing has changed.
    pub fn constrain(&mut self, constraint: Constraint, guard: Option<u32>) -> Reply {
        let cannot = |why: &str| format!("cannot meet `{constraint}`: {why}");
        // A pin may be newer than the last survey, and a guard hands its VMs over with this request.
        self.vms.iter_mut().for_each(Vm::reclaim);
        self.settle();
        if let Some(rule) = self
            .rules
            .iter()
            .find(|it| it.constraint == constraint && it.guard_pid() == guard)
        {
            return match &rule.shortfall {
                None => Reply::Done,
                Some(Shortfall::Waiting(why) | Shortfall::Unmet(why)) => Reply::Refused(format!(
                    "`{constraint}` is set already, but is not met: {why}"
                )),
            };
        }
        match self.admit(&constraint, guard) {
            Ok(rule) => self.rules.push(rule),
            Err(why) => return Reply::Refused(cannot(&why)),
        }
        // Tried on paper first, so that a refusal moves no thread.
        if let Some(why) = self.rehearse() {
            self.rules.pop();
            self.impose_constraints();
            return Reply::Refused(cannot(&why));
        }
        // Only the read-back shows whether the kernel went along. Nothing is logged until then.
        let before = self.enforce();
        let reply = match self.rules.last().and_then(|rule| rule.shortfall.as_ref()) {
            Some(Shortfall::Waiting(why) | Shortfall::Unmet(why)) => Reply::Refused(cannot(why)),
            None => (self.rule_file.save(&self.rules))
                .map_or_else(|why| Reply::Failed(cannot(&why)), |()| Reply::Done),
        };
        if reply == Reply::Done {
            self.notices
                .info(format_args!("new constraint: {constraint}"));
        } else {
            self.rules.pop();
            self.situation.vhost_cores = before.vhost_cores;
            self.enforce();
        }
        self.tell_changes(&before);
        reply
    }

    /// Lifts it, whether it was set by its VMs' names or by their process ids.
    pub fn lift(&mut self, constraint: &Constraint, guard: Option<u32>) -> Reply {
        let rules = self.rules.iter().cloned();
        let (mut lifted, mut kept): (Vec<_>, Vec<_>) =
            rules.partition(|it| it.guard_pid() == guard && self.means(constraint, it));
        let is_ambiguous = constraint.vms().iter().any(|word| {
            let bound = lifted.iter().flat_map(|rule| &rule.processes);
            let bound = bound.filter(|it| it.name == *word).map(|it| it.pid);
            bound.collect::<BTreeSet<_>>().len() > 1
        });
        if is_ambiguous {
            let rules = self.rules.iter().cloned();
            (lifted, kept) =
                rules.partition(|it| it.guard_pid() == guard && it.constraint == *constraint);
        }
        if lifted.is_empty() {
            return Reply::Refused(match is_ambiguous {
                true => format!("`{constraint}` fits several VMs of one name; give a process id"),
                false if kept.iter().any(|it| self.means(constraint, it)) => format!(
                    "`{constraint}` is a guard's, and ends with the threat or with that guard"
                ),
                false => {
                    format!("there is no constraint `{constraint}`; `skvm placement` lists them")
                }
            });
        }
        if let Err(why) = self.rule_file.save(&kept) {
            return Reply::Failed(format!("cannot lift `{constraint}`: {why}"));
        }
        self.rules = kept;
        for Rule { constraint, .. } in lifted {
            self.notices
                .info(format_args!("constraint lifted: {constraint}"));
        }
        self.settle();
        Reply::Done
    }

    /// Whether `words` are `rule`, with any of its VMs given in the other way.
    fn means(&self, words: &Constraint, rule: &Rule) -> bool {
        let is_same = |word: &String, theirs: &String| {
            word == theirs
                || match rule.binding(theirs) {
                    Some(process) => process.name == *word,
                    // One of several namesakes does not speak for the others.
                    None => {
                        matches!(self.named(theirs)[..], [at] if self.vms[at].pid().to_string() == *word)
                    }
                }
        };
        match (words, &rule.constraint) {
            (
                Constraint::Apart { vms: [a, b], level },
                Constraint::Apart {
                    vms: [c, d],
                    level: theirs,
                },
            ) => {
                level == theirs
                    && (is_same(a, c) && is_same(b, d) || is_same(a, d) && is_same(b, c))
            }
            (Constraint::Throttled { vm }, Constraint::Throttled { vm: theirs }) => {
                is_same(vm, theirs)
            }
            (words, theirs) => words == theirs,
        }
    }

    /// Brings the rules and their file up to date with the VMs. A name may come back as the same VM,
    /// but a process does not.
    pub fn update_rules(&mut self) {
        let is_gone = |process: &Binding| self.position(process).is_none() && process.has_ended();
        let is_over: Vec<_> = self
            .rules
            .iter()
            .map(|it| it.processes.iter().chain(&it.guard).any(is_gone))
            .collect();
        let vms: Vec<_> = self.vms.iter().map(Binding::of).collect();
        let before = std::mem::replace(&mut self.rule_file.vms, vms);
        if self.rules.is_empty() || !is_over.contains(&true) && before == self.rule_file.vms {
            return;
        }
        let mut is_over = is_over.into_iter();
        for Rule { constraint, .. } in self.rules.extract_if(.., |_| is_over.next() == Some(true)) {
            self.notices.info(format_args!(
                "the constraint `{constraint}` has ended with its process"
            ));
        }
        // If this fails, the next daemon drops the same rules, and finds new VMs as they connect.
        let _ = self.rule_file.save(&self.rules);
    }

    /// For each VM, whether it is throttled.
    pub fn throttled(&self) -> Vec<bool> {
        let mut throttled = vec![false; self.vms.len()];
        for rule in &self.rules {
            if let Constraint::Throttled { vm } = &rule.constraint {
                for at in self.subjects(rule, vm) {
                    throttled[at] = true;
                }
            }
        }
        throttled
    }

    /// The positions of the VMs that `word` stands for in `rule`.
    pub fn subjects(&self, rule: &Rule, word: &str) -> Vec<usize> {
        match rule.binding(word) {
            Some(process) => Vec::from_iter(self.position(process)),
            None => self.named(word),
        }
    }

    fn position(&self, process: &Binding) -> Option<usize> {
        let vms = &self.vms;
        vms.binary_search_by_key(&process.identity(), |vm| vm.main.process.identity())
            .ok()
    }

    fn named(&self, name: &str) -> Vec<usize> {
        (0..self.vms.len())
            .filter(|&at| self.vms[at].name == name)
            .collect()
    }

    /// Settles for good which of its words are process ids.
    fn admit(&self, constraint: &Constraint, guard: Option<u32>) -> Result<Rule, String> {
        if self.rules.len() == MAX_CONSTRAINTS {
            return Err(format!(
                "there are {MAX_CONSTRAINTS} constraints already; lift some"
            ));
        }
        let processes = constraint.vms().iter().filter_map(|word| {
            let vm = self.vms.iter().find(|vm| vm.pid().to_string() == *word)?;
            Some(Binding::of(vm))
        });
        let rule = Rule {
            constraint: constraint.clone(),
            processes: processes.collect(),
            guard: guard
                .map(Binding::of_guard)
                .transpose()
                .map_err(|error| format!("its guard cannot be seen: {error}"))?,
            shortfall: None,
            is_told: false,
        };
        let mut named = Vec::new();
        for word in constraint.vms() {
            let name = word.escape_debug();
            match self.subjects(&rule, word)[..] {
                [] => {
                    return Err(format!(
                        "there is no VM `{name}`; `skvm placement` lists them"
                    ));
                }
                [vm] if named.contains(&vm) => return Err("that is one VM; name two".into()),
                [vm] => named.push(vm),
                _ => {
                    return Err(format!(
                        "several VMs are called `{name}`; give a process id"
                    ));
                }
            }
        }
        let online = self.situation.online();
        match *constraint {
            Constraint::Reserve { cpu } if !online.contains(cpu) => {
                Err(format!("CPU {cpu} is not online; choose one of {online}"))
            }
            Constraint::Reserve { cpu } => self
                .need_for(cpu, self.situation.reserved)
                .map_or(Ok(rule), Err),
            Constraint::Apart { .. } => {
                let mut vms = named.iter().map(|&at| &self.vms[at]);
                let why = vms.find_map(|vm| {
                    Some(format!("{vm} cannot be moved: {}", vm.obstacle.as_ref()?))
                });
                why.map_or(Ok(rule), Err)
            }
            Constraint::Throttled { .. } => Ok(rule),
        }
    }

    /// Why the newest constraint cannot be met, if the plan shows that.
    fn rehearse(&mut self) -> Option<String> {
        let sources = self.impose_constraints();
        let plan = self.situation.plan();
        if let Constraint::Reserve { cpu } = self.rules.last()?.constraint {
            let stays = |cpus: &Vec<CpuMask>| cpus.iter().any(|cpus| cpus.contains(cpu));
            if let Some(at) = plan.cpus.iter().position(stays) {
                let vm = &self.vms[at];
                return Some(format!(
                    "{vm} has a thread that is pinned to it, or has no other CPU"
                ));
            }
        }
        let mut pairs = self.situation.apart.iter().zip(plan.conflicts).zip(sources);
        pairs.find_map(|((pair, conflict), source)| {
            let was_met = !self.rules[source].is_unmet();
            Some(self.explain(pair, conflict.filter(|_| was_met)?))
        })
    }
}

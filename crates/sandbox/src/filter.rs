//! The seccomp allow-list.
//!
//! A call that is not on it fails and is reported, and the process lives on. That stops an intruder
//! as well as a kill does, and if the list lacks a rare call of our own, one operation fails rather
//! than every guest's I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::{env, io, process};

use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompFilter};
use syscalls::Sysno;

use crate::call::Call;
use crate::{refusal, runtime};

/// What becomes of a call that is not on the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It fails with `ENOSYS`, and a line on standard error names it.
    Refuse,
    /// After that line the process aborts, so that no test can overlook it.
    Abort,
    /// It is carried out, and the kernel's audit log names it.
    Log,
}

/// Limits every thread, for good, to the calls of the runtime and of `lists`.
pub fn install(lists: &[&[Call]], verdict: Verdict) -> io::Result<()> {
    let to_ourselves = Call::to(Sysno::tgkill).with(0, process::id().cast_signed());
    let mut allowed: Vec<Call> = lists.concat();
    allowed.extend(runtime::SYSTEM_CALLS);
    allowed.push(to_ourselves);
    // The strictest verdict of all filters holds, so the list must let pass what another declines.
    for &(call, errno) in runtime::DECLINED {
        let decline = SeccompAction::Errno(errno.cast_unsigned());
        apply(&[call], decline, SeccompAction::Allow)?;
        allowed.push(call);
    }
    let otherwise = match verdict {
        Verdict::Log => SeccompAction::Log,
        Verdict::Refuse | Verdict::Abort => {
            refusal::catch(verdict == Verdict::Abort)?;
            SeccompAction::Trap
        }
    };
    apply(&allowed, SeccompAction::Allow, otherwise)
}

fn apply(calls: &[Call], listed: SeccompAction, otherwise: SeccompAction) -> io::Result<()> {
    let program = compile(calls, listed, otherwise).map_err(io::Error::other)?;
    seccompiler::apply_filter_all_threads(&program).map_err(io::Error::other)
}

fn compile(
    calls: &[Call],
    listed: SeccompAction,
    otherwise: SeccompAction,
) -> Result<BpfProgram, BackendError> {
    let (mut rules, mut unconditional) = (BTreeMap::<i64, Vec<_>>::new(), BTreeSet::new());
    for call in calls {
        let number = call.number.id().into();
        match call.rule()? {
            Some(rule) => rules.entry(number).or_default().push(rule),
            None => drop(unconditional.insert(number)),
        }
    }
    rules.extend(unconditional.into_iter().map(|number| (number, Vec::new())));
    SeccompFilter::new(rules, otherwise, listed, env::consts::ARCH.try_into()?)?.try_into()
}

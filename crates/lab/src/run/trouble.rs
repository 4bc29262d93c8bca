//! The ways in which a run ends early.

use std::time::Duration;

use crate::hosts::{Host, Kind, Reply, Silence};

/// The exit status by which any step says that its case cannot run here, as in Automake's tests.
const SKIP: i32 = 77;

#[derive(Clone, Debug)]
pub(super) enum Trouble {
    /// The user wants to stop.
    Interrupted,
    /// A remote host is gone, which says nothing about the case.
    Lost(String),
    /// The hosts cannot run this case.
    Skipped(String),
    /// The case gives wrong answers, or its variant is not in force.
    Invalid(String),
    /// This run went wrong; the next may not.
    Failed(String),
    /// The site can run nothing more.
    Fatal(String),
}

/// The kind of trouble that a step's failure is.
pub(super) type Blame = fn(String) -> Trouble;

impl Trouble {
    /// For a request that a host did not answer.
    pub fn of_silence(host: &Host, silence: Silence) -> Self {
        let name = &host.machine.name;
        match silence {
            Silence::Interrupted => Self::Interrupted,
            Silence::Late(_) => Self::Failed(format!("{name} did not answer in time")),
            Silence::Lost if host.machine.kind == Kind::Ssh => {
                Self::Lost(format!("{name} is lost: {}", host.complaint()))
            }
            Silence::Lost => Self::Failed(format!("{name} is lost: {}", host.complaint())),
        }
    }
}

/// Passes on the reply of a step that has succeeded.
pub(super) fn judge(
    host: &Host,
    label: &str,
    reply: Result<Reply, Silence>,
    patience: Duration,
    blame: Blame,
) -> Result<Reply, Trouble> {
    match reply {
        Ok(reply) if reply.status == 0 => Ok(reply),
        Ok(reply) => Err(blamed(label, &reply, blame)),
        Err(Silence::Late(reply)) => Err(blame(with_words(
            format!(
                "{label} did not end within its timeout_seconds, {}",
                patience.as_secs()
            ),
            &reply,
        ))),
        Err(silence) => Err(Trouble::of_silence(host, silence)),
    }
}

/// For a step that has ended, and should not have, or not so.
pub(super) fn blamed(label: &str, reply: &Reply, blame: Blame) -> Trouble {
    match reply.last_words() {
        words if reply.status == SKIP && words.is_empty() => {
            Trouble::Skipped(format!("{label} says so"))
        }
        words if reply.status == SKIP => Trouble::Skipped(words),
        _ => blame(with_words(
            format!("{label} ended with status {}", reply.status),
            reply,
        )),
    }
}

pub(super) fn with_words(what: String, reply: &Reply) -> String {
    match reply.last_words() {
        words if words.is_empty() => what,
        words => format!("{what}: {words}"),
    }
}

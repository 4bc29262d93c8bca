//! The `skvm serve` that a demo runs on.

use std::env;
use std::error::Error;
use std::process::Command;

use rustix::process::Signal;
use skvm_rig::daemon::Daemon;
use skvm_rig::tether::tether;

/// Every failure ends a demo in the same way, with its own message.
pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// This very program, to be ended when the demo ends.
pub fn program() -> Result<Command> {
    let mut skvm = Command::new(env::current_exe()?);
    tether(&mut skvm, Signal::TERM);
    Ok(skvm)
}

/// Fails unless the daemon ends well, and its sandbox has refused nothing.
pub fn stop(daemon: &mut Daemon) -> Result<()> {
    let refused_calls = daemon.status()?.sandbox.refused_calls;
    let status = daemon.stop()?;
    if !status.success() || refused_calls > 0 {
        return Err(format!("skvm serve ended with {status}:\n{}", daemon.log()).into());
    }
    Ok(())
}

//! The two ways into the kernel that mitigations make dearer.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use skvm_host::cpu;

use super::{Length, Outcome};

/// So many that reading the clock does not count.
const CALLS: u32 = 100;

pub fn system_call(length: Length) -> Outcome<String> {
    length.measure("a system call", CALLS, || {
        for _ in 0..CALLS {
            std::hint::black_box(rustix::process::getppid());
        }
        Ok(())
    })
}

/// Threads would share their page tables, and be spared the barriers between address spaces.
pub fn context_switch(length: Length) -> Outcome<String> {
    cpu::pin_thread(&cpu::allowed()?[..1])?;
    let mut echo = Command::new("cat");
    let echo = echo.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut echo = echo.map_err(|error| format!("cannot run cat: {error}"))?;
    let (mut to, mut from) = echo
        .stdin
        .take()
        .zip(echo.stdout.take())
        .ok_or("cat has no pipes")?;
    let histogram = length.measure("a context switch", 2, move || {
        to.write_all(&[0])?;
        Ok(from.read_exact(&mut [0])?)
    });
    echo.wait()?;
    histogram
}

//! The process that writes a recording to its file.
//!
//! A write to a frozen or hung disk cannot be interrupted, and a process cannot end before all its
//! threads have. So the daemon writes only to a pipe.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::failure::Failure;

/// A recording ends at about this size, so that a forgotten one does not fill the disk.
const MAX_LEN: usize = 1 << 30;

/// Copies lines from standard input to standard output, until the daemon closes the first.
pub fn transcribe() -> Result<(), Failure> {
    super::start_logging();
    if let Err(error) = copy() {
        tracing::warn!("the recording ends here: {error}");
    }
    Ok(())
}

fn copy() -> io::Result<()> {
    // A terminal or a service manager signals us too, and the last samples are yet to come.
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    // This writes whole lines, and keeps the start of the next.
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    let mut len = 0;
    while len < MAX_LEN {
        let part = input.fill_buf()?;
        let taken = part.len();
        if taken == 0 {
            return Ok(());
        }
        output.write_all(part)?;
        input.consume(taken);
        len += taken;
    }
    let mut rest = Vec::new();
    input.read_until(b'\n', &mut rest)?;
    output.write_all(&rest)?;
    Err(io::Error::other("it has reached the limit of 1 GiB"))
}

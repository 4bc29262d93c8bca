//! A process on this machine whose standard streams lead to a host's shell.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long it has to end by itself, once its input has ended.
const GRACE: Duration = Duration::from_secs(15);

/// `sh`, `unshare` or `ssh`. It is not tied to our life: when we die, it has its host to clear up.
pub(super) struct Shell {
    child: Child,
    errors: File,
}

impl Shell {
    pub fn spawn(command: &mut Command) -> Result<(Self, ChildStdin, ChildStdout), String> {
        let mut spawn = || {
            let errors = tempfile::tempfile()?;
            // In a group of its own, so that Ctrl-C reaches only us.
            command
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let mut child = command.stderr(errors.try_clone()?).spawn()?;
            let (to, from) = child
                .stdin
                .take()
                .zip(child.stdout.take())
                .expect("both are pipes");
            io::Result::Ok((Self { child, errors }, to, from))
        };
        spawn().map_err(|error| {
            format!(
                "cannot run {}: {error}; install it",
                command.get_program().display()
            )
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The last line of its standard error.
    pub fn complaint(&self) -> String {
        // ssh may close its output just before it says why.
        sleep(Duration::from_millis(100));
        let (mut errors, mut bytes) = (&self.errors, Vec::new());
        let _ = errors
            .rewind()
            .and_then(|()| errors.take(1 << 20).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        text.lines()
            .map(str::trim)
            .rfind(|line| !line.is_empty())
            .unwrap_or("its shell ended")
            .to_owned()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < GRACE {
            sleep(Duration::from_millis(5));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

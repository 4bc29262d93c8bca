//! Runs commands in a guest, over its second serial port. `init.sh` is the other end.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::{Error, Image};

/// How long a boot or a command may take, on a host that emulates and is overloaded too.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
/// How often a wait looks at the console for a panic.
const GLANCE: Duration = Duration::from_millis(250);

const READY: &[u8] = b"\n@skvm ready\n";
const EXIT: &str = "\n@skvm exit ";

/// What a command left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Its exit status.
    pub status: u8,
    /// Its standard output and standard error, without trailing white space.
    pub text: String,
}

/// A guest's busybox shell. Commands run with `set -e -o pipefail`, each in a subshell, and may
/// call the functions of `checks.sh`. The first one waits for the guest to boot.
pub struct Shell {
    port: BufReader<UnixStream>,
    pub(super) booted: bool,
    patience: Duration,
    image: Image,
}

impl Shell {
    pub(super) fn new(image: Image, port: UnixStream) -> Self {
        Self {
            port: BufReader::new(port),
            booted: false,
            patience: PATIENCE,
            image,
        }
    }

    /// Sets the deadline of each later boot and command; two minutes unless set.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// Returns once the guest has loaded its modules and takes commands.
    pub fn wait_until_booted(&mut self) -> Result<(), Error> {
        if !self.booted {
            self.read_until("booting", |text| text.ends_with(READY).then_some(()))?;
            self.booted = true;
        }
        Ok(())
    }

    /// Runs a command, whatever its exit status.
    pub fn run(&mut self, command: &str) -> Result<Output, Error> {
        self.send(command)?;
        self.read_until(&format!("running `{command}`"), |text| {
            let last_line = text[..text.len() - 1].iter().rposition(|&b| b == b'\n')?;
            let (text, last_line) = text.split_at(last_line);
            let status = str::from_utf8(last_line).ok()?.strip_prefix(EXIT)?;
            Some(Output {
                status: status.trim_end().parse().ok()?,
                text: String::from_utf8_lossy(text).trim_end().to_owned(),
            })
        })
    }

    /// Runs a command that must succeed, and gives its output.
    pub fn check(&mut self, command: &str) -> Result<String, Error> {
        match self.run(command)? {
            Output { status: 0, text } => Ok(text),
            Output { status, text } => {
                Err(self.error(format!("`{command}` exited with {status}:\n{text}")))
            }
        }
    }

    /// Has the guest's kernel restart the machine. The next command waits for the new boot.
    pub fn reboot(&mut self) -> Result<(), Error> {
        self.send("reboot -f")?;
        self.booted = false;
        Ok(())
    }

    /// All that the guest's kernel and QEMU have printed.
    pub fn console(&self) -> String {
        self.image.console_text()
    }

    pub(super) fn error(&self, what: String) -> Error {
        self.image.error(what)
    }

    /// Sends the start of the next command.
    pub fn type_ahead(&mut self, start: &str) -> Result<(), Error> {
        self.write(start, "")
    }

    fn send(&mut self, command: &str) -> Result<(), Error> {
        self.write(command, "\n")
    }

    fn write(&mut self, command: &str, end: &str) -> Result<(), Error> {
        self.wait_until_booted()?;
        let line = command.replace('\\', r"\\").replace('\n', r"\n") + end;
        let sent = self.port.get_mut().write_all(line.as_bytes());
        sent.map_err(|error| self.error(format!("cannot send `{command}`: {error}")))
    }

    /// Reads whole lines until `parse` makes something of all that has come.
    fn read_until<T>(
        &mut self,
        doing: &str,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + self.patience;
        let mut text = Vec::new();
        let trouble = loop {
            let read = (self.port.get_ref().set_read_timeout(Some(GLANCE)))
                .and_then(|()| self.port.read_until(b'\n', &mut text));
            if text.ends_with(b"\n")
                && let Some(parsed) = parse(&text)
            {
                return Ok(parsed);
            }
            match read {
                Ok(0) => break "QEMU ended".to_owned(),
                Ok(_) if text.ends_with(READY) => break "it rebooted".to_owned(),
                Ok(_) => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => break error.to_string(),
                Err(_) if self.console().contains("Kernel panic") => break "it panicked".into(),
                Err(_) => {}
            }
            if Instant::now() > deadline {
                break format!("{:?} passed", self.patience);
            }
        };
        Err(self.error(format!("{trouble} while {doing}")))
    }
}

//! A real systemd in a container, where packages can be installed without a trace on this machine.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::deb::{Deb, succeed};

pub struct Container {
    keeper: Child,
    /// The process id of its systemd, as we see it.
    pub systemd: String,
    _folder: TempDir,
}

impl Container {
    /// Boots one that also has these `devices` of ours. Only root can.
    pub fn boot(devices: &[&Path]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/package/boot.sh");
        let mut boot = Command::new("unshare");
        boot.args(["--mount", "--cgroup", script]);
        boot.arg(folder.path());
        boot.args(devices.iter().map(|it| format!("--bind={}", it.display())));
        let keeper = boot.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut keeper = keeper.unwrap();
        let mut lines = BufReader::new(keeper.stdout.take().unwrap()).lines();
        let container = Self {
            systemd: lines.next().expect("systemd boots").unwrap(),
            keeper,
            _folder: folder,
        };
        container.await_output("systemctl is-active basic.target", "active");
        container
    }

    /// How we reach its file at the absolute `path`.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.systemd).into()
    }

    /// Runs a script that must succeed, and returns all that it has printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let mut enter = Command::new("nsenter");
        enter
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        succeed(enter.args(["--all", "--target", &self.systemd, "sh", "-ec", script]))
    }

    /// Runs a script until it prints what is `wanted`.
    #[track_caller]
    pub fn await_output(&self, script: &str, wanted: &str) {
        let deadline = Instant::now() + Duration::from_secs(40);
        loop {
            let output = self.run(&format!("{script} || true"));
            if output == wanted {
                return;
            }
            assert!(Instant::now() < deadline, "{script}: {output}");
            sleep(Duration::from_millis(50));
        }
    }

    /// Installs a package, and returns what dpkg has printed.
    pub fn install(&self, deb: &Deb) -> String {
        std::fs::copy(&deb.file, self.path("/root/skvm.deb")).unwrap();
        self.run("dpkg --no-triggers --install /root/skvm.deb")
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut journal = Command::new("journalctl");
            journal.args(["--no-pager", "--lines=60", "--merge", "--root"]);
            let _ = journal.arg(self.path("/")).status();
        }
        // This closes its standard input.
        let _ = self.keeper.wait();
    }
}

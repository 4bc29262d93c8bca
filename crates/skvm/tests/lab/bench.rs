//! A folder in which a test runs plans, and reads what they stored.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use skvm_lab::store::{Store, StoredCase, StoredRun};
use tempfile::TempDir;

/// Two runs of each case, and no warm-up.
pub const BRIEF: &str = "[run]\nmin_repeats = 2\nmax_repeats = 2\nwarmup_seconds = 0\n";
/// For a workload that prints its own figure.
pub const RATE: &str =
    "[[workload.metric]]\nname = 'rate'\nunit = '1/s'\npattern = 'rate (\\S+)'\n";

/// Commands find it in `$BENCH`.
pub struct Bench(TempDir);

pub struct Ended {
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Ended {
    #[track_caller]
    pub fn with(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "{}\n{}",
            self.output,
            self.errors
        );
        self
    }

    #[track_caller]
    pub fn saying(self, words: &str) -> Self {
        assert!(
            self.errors.contains(words),
            "no {words:?} in:\n{}",
            self.errors
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.output).unwrap()
    }
}

/// A command in the background, which is killed if the test fails.
pub struct Running<'a>(Child, &'a Bench);

impl Running<'_> {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(mut self) -> Ended {
        let status = self.0.wait().unwrap().code();
        Ended {
            status,
            output: self.1.read("background.out"),
            errors: self.1.read("background.err"),
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Bench {
    pub fn new(plan: &str) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(bench.0.path(), Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(bench.path("hosts")).unwrap();
        bench.write("plan.toml", plan);
        bench
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(str::to_owned).collect()
    }

    /// `skvm lab run`, after the words of a `launcher`.
    pub fn command(&self, launcher: &[&str], arguments: &[&str]) -> Command {
        let mut command = Command::new("env");
        command
            .args(launcher)
            .arg(env!("CARGO_BIN_EXE_skvm"))
            .args(["lab", "run"])
            .args(arguments);
        command.current_dir(self.folder()).stdin(Stdio::null());
        command
            .env("BENCH", self.folder())
            .env("SKVM_LAB_TMP", self.path("hosts"));
        command
    }

    pub fn finish(mut command: Command) -> Ended {
        let output = command.output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ended {
            status: output.status.code(),
            output: out,
            errors,
        }
    }

    pub fn run(&self, arguments: &[&str]) -> Ended {
        Self::finish(self.command(&[], arguments))
    }

    pub fn start(&self, mut command: Command) -> Running<'_> {
        command.stdout(File::create(self.path("background.out")).unwrap());
        command.stderr(File::create(self.path("background.err")).unwrap());
        Running(command.spawn().unwrap(), self)
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(
                start.elapsed() < Duration::from_secs(90),
                "never {what}:\n{}",
                self.read("background.err")
            );
            sleep(Duration::from_millis(10));
        }
    }

    pub fn store(&self) -> Store {
        Store::open(&self.path("lab.db")).unwrap()
    }

    /// Those of the latest campaign, each with its runs.
    pub fn cases(&self) -> Vec<(StoredCase, Vec<StoredRun>)> {
        let store = self.store();
        let cases = store.cases(store.latest_campaign().unwrap().id).unwrap();
        cases
            .into_iter()
            .map(|case| (store.runs(case.id).unwrap(), case))
            .map(|it| (it.1, it.0))
            .collect()
    }

    /// Each case's state, and the reason if there is one.
    pub fn endings(&self) -> Vec<String> {
        let ending = |case: StoredCase| {
            case.state.word().to_owned()
                + &case.reason.map_or(String::new(), |it| format!(": {it}"))
        };
        self.cases().into_iter().map(|it| ending(it.0)).collect()
    }

    pub fn hosts_are_gone(&self) -> bool {
        fs::read_dir(self.path("hosts")).unwrap().next().is_none()
    }

    /// Whether the process whose number is in this file still runs.
    pub fn lives(&self, file: &str) -> bool {
        let pid: u32 = self.read(file).trim().parse().unwrap();
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| !it.contains(") Z "))
    }
}

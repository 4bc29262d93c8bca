//! Affinities as `/proc` shows them, and what the daemon says of them.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use skvm_control::placement::report::{Report, Standing, Vm};
use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;

use crate::host::{Host, SKVM};
pub use crate::threads::{mask, threads};

/// An overloaded daemon may rest for ten seconds between two surveys.
const PATIENCE: Duration = Duration::from_secs(60);

/// The different affinities among the threads of a process.
pub fn affinities(pid: u32) -> Vec<CpuMask> {
    let masks: BTreeSet<_> = threads(pid).iter().map(|thread| thread.cpus).collect();
    masks.into_iter().collect()
}

/// Sets one thread's affinity, as an operator would.
pub fn taskset(tid: u32, cpus: CpuMask) {
    let mut taskset = Command::new("taskset");
    let output = taskset
        .args(["-pc", &cpus.to_string(), &tid.to_string()])
        .output();
    assert!(output.unwrap().status.success());
}

/// Waits until `look` gives what is `expected`.
#[track_caller]
pub fn expect<T: PartialEq<U> + Debug, U: Debug>(mut look: impl FnMut() -> T, expected: U) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let seen = look();
        if seen == expected {
            return;
        }
        assert!(
            Instant::now() < deadline,
            "still {seen:?}, and not {expected:?}"
        );
        sleep(Duration::from_millis(30));
    }
}

impl Host {
    #[track_caller]
    pub fn placement(&self) -> Report {
        self.status().unwrap().placement
    }

    #[track_caller]
    pub fn standings(&self) -> Vec<Standing> {
        self.placement()
            .constraints
            .iter()
            .map(|held| held.state)
            .collect()
    }

    #[track_caller]
    pub fn vm(&self, pid: u32) -> Option<Vm> {
        self.placement().vms.into_iter().find(|vm| vm.pid == pid)
    }

    #[track_caller]
    pub fn io_cores(&self) -> CpuMask {
        let cores = self.status().unwrap().io_cores;
        cores.iter().map(|core| core.cpu).collect()
    }

    #[track_caller]
    pub fn spare(&self) -> Vec<usize> {
        let spare = self.placement().candidate_cpus;
        spare.into_iter().map(|Cpu(number)| number).collect()
    }

    /// Runs `skvm` with these words and the config. Returns its exit status and all it printed.
    pub fn skvm(&self, words: &str) -> (i32, String) {
        let mut skvm = Command::new(SKVM);
        skvm.args(words.split(' '))
            .arg("--config")
            .arg(self.config());
        let output = skvm.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    }

    #[track_caller]
    pub fn constrain(&self, words: &str) {
        assert_eq!(self.skvm(&format!("constrain {words}")), (0, String::new()));
    }

    #[track_caller]
    pub fn expect_refusal(&self, words: &str, cause: &str) {
        let before = self.placement().constraints;
        let (status, text) = self.skvm(&format!("constrain {words}"));
        assert!(status == 2 && text.contains(cause), "{status}: {text}");
        assert_eq!(self.placement().constraints, before);
    }

    /// How many lines of the log have these words.
    pub fn logged(&self, words: &str) -> usize {
        self.log()
            .lines()
            .filter(|line| line.contains(words))
            .count()
    }
}

//! How long `skvm audit` takes, from its start to the end of its table.

use std::io;
use std::process::Command;
use std::time::Instant;

use skvm_rig::large_host::{self, CPUS, VMS};

use crate::bench::Bench;
use crate::figures::{Figures, Target};

#[derive(Clone, Copy)]
pub enum Audit {
    Here,
    Large,
}

impl Audit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Here => "audit-here",
            Self::Large => "audit-large",
        }
    }

    pub fn work(self) -> String {
        match self {
            Self::Here => "`skvm audit` of this host".to_owned(),
            Self::Large => format!("`skvm audit` of a snapshot with {CPUS} CPUs and {VMS} VMs"),
        }
    }

    pub fn target(self) -> Target {
        match self {
            Self::Here => Target::Under(100.0, "ms"),
            Self::Large => Target::Under(2000.0, "ms"),
        }
    }

    /// The worst of its rounds.
    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let scratch = tempfile::tempdir()?;
        let mut audit = Command::new(&bench.skvm);
        audit.args(["audit", "--fail-on", "never"]);
        if let Self::Large = self {
            let [root, archive] = ["root", "host.tar.gz"].map(|it| scratch.path().join(it));
            large_host::write(&root)?;
            let mut snapshot = Command::new(&bench.skvm);
            snapshot.args(["audit", "snapshot", "--root"]).arg(root);
            run(snapshot.arg("-o").arg(&archive))?;
            audit.arg("--root").arg(archive);
        }
        let mut worst = 0_f64;
        for _ in 0..bench.options.rounds {
            bench.check_interrupt()?;
            let start = Instant::now();
            run(&mut audit)?;
            worst = worst.max(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(Figures::Cost {
            skvm: worst,
            peer: None,
        })
    }
}

fn run(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
    }
}

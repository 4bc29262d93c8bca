//! What all rows share: the CPUs, the builds under test, the huge pages and the image.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use skvm_host::cpu::{self, Cpu};
use skvm_rig::daemon::Daemon;
use skvm_rig::dpdk::{self, Placement};

use crate::Options;
use crate::figures::Figures;
use crate::huge_pages::HugePages;
use crate::image::Image;
use crate::live::Runs;
use crate::pairs::{self, Race, Side};

/// Two front ends and one back end.
const MOST_TESTPMDS: usize = 3;
/// Open vSwitch takes 800 MiB for its frames, or else all that is left, and then has none for its ports.
const SWITCH_POOL_MIB: usize = 1024;

pub struct Bench {
    pub options: Options,
    /// The build under test.
    pub skvm: PathBuf,
    image_dir: PathBuf,
    image: OnceCell<Image>,
    runs: OnceCell<Runs>,
    huge_pages: Option<HugePages>,
    interrupted: Arc<AtomicBool>,
}

impl Bench {
    /// Moves the calling thread, which is the disks' front end, to the front end's CPU.
    pub fn new(options: Options, uses_dpdk: bool) -> io::Result<Self> {
        for cpu in [options.back_cpu, options.front_cpu] {
            cpu::pin_thread(&[Cpu(cpu)]).map_err(|error| {
                io::Error::other(format!(
                    "cannot run on CPU {cpu}: {error}; see --back-cpu and --front-cpu"
                ))
            })?;
        }
        let mut home = env::current_exe()?;
        home.pop();
        let skvm = options.skvm.clone().unwrap_or_else(|| home.join("skvm"));
        if let Some(absent) = options
            .peer_skvm
            .iter()
            .chain([&skvm])
            .find(|path| !path.is_file())
        {
            let why = format!("there is no {}; run `make build`", absent.display());
            return Err(io::Error::other(why));
        }
        // Dying at once would leave the huge pages reserved.
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let huge_pages = (uses_dpdk && !options.no_huge_pages)
            .then(|| HugePages::reserve(MOST_TESTPMDS * dpdk::MEMORY_MIB + SWITCH_POOL_MIB))
            .and_then(|pages| {
                pages
                    .inspect_err(|error| eprintln!("no huge pages: {error}"))
                    .ok()
            });
        Ok(Self {
            skvm,
            image_dir: std::path::absolute(options.image_dir.clone().unwrap_or(home))?,
            image: OnceCell::new(),
            runs: OnceCell::new(),
            huge_pages,
            interrupted,
            options,
        })
    }

    pub fn check_interrupt(&self) -> io::Result<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(io::Error::other("interrupted"));
        }
        Ok(())
    }

    /// For other threads: a function that is true until the benchmark is interrupted.
    pub fn interrupt_check(&self) -> impl Fn() -> bool + Sync {
        let interrupted = &self.interrupted;
        || !interrupted.load(Ordering::Relaxed)
    }

    /// The measured time of one slice.
    pub fn window(&self) -> Duration {
        Duration::from_millis(self.options.slice)
    }

    /// Has the two take turns.
    pub fn race(&self, ours: &mut dyn Side, peer: &mut dyn Side) -> io::Result<Figures> {
        let Race { rate, cycles } =
            pairs::race([ours, peer], self.options.rounds, self.window(), || {
                self.check_interrupt()
            })?;
        Ok(Figures::Race { rate, cycles })
    }

    pub fn front(&self) -> Placement {
        Placement {
            cpu: Cpu(self.options.front_cpu),
            huge_pages: self.huge_pages.is_some(),
        }
    }

    pub fn back(&self) -> Placement {
        Placement {
            cpu: Cpu(self.options.back_cpu),
            ..self.front()
        }
    }

    /// The image, which is written when it is first needed.
    pub fn image(&self) -> io::Result<&Image> {
        if let Some(image) = self.image.get() {
            return Ok(image);
        }
        let image = Image::create(&self.image_dir)?;
        Ok(self.image.get_or_init(|| image))
    }

    /// The live runs of the manager, which several rows share.
    pub fn runs(&self) -> io::Result<&Runs> {
        if let Some(runs) = self.runs.get() {
            return Ok(runs);
        }
        let runs = Runs::measure(self)?;
        Ok(self.runs.get_or_init(|| runs))
    }

    /// A command that runs `program` on the back end's CPU.
    pub fn on_back_cpu(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command
            .args(["-c", &self.options.back_cpu.to_string()])
            .arg(program);
        command
    }

    /// Starts the build `skvm` on the back end's CPU, which is its I/O core if `io_cores` is 1.
    pub fn serve(&self, skvm: &Path, io_cores: usize, devices: &str) -> io::Result<Daemon> {
        let pool = self.options.back_cpu;
        let cores = format!("[cores]\npool = \"{pool}\"\nmin = {io_cores}\nmax = {io_cores}\n");
        Daemon::start_with(self.on_back_cpu(skvm), &(cores + devices))
    }
}

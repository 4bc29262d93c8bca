//! Open vSwitch with DPDK, which switches by address as skvm does, on one polling thread.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use rustix::process::{Pid, Signal, kill_process};
use skvm_rig::dpdk::MEMORY_MIB;
use skvm_rig::tether::tether;
use tempfile::TempDir;

use crate::bench::Bench;
use crate::net::{FrontEnd, Traffic};
use crate::pairs::{Sample, Side};

/// Its polling thread never sleeps, so the whole switch is stopped between slices.
pub struct OpenVswitch {
    front: Option<FrontEnd>,
    /// The database, and then the switch.
    servers: Vec<Child>,
    folder: TempDir,
}

/// Where `make bench` unpacks its packages. To install them would start a switch on this host.
fn root() -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cache");
    env::var_os("XDG_CACHE_HOME")
        .map_or_else(home, PathBuf::from)
        .join("skvm/openvswitch")
}

pub fn switch_program() -> PathBuf {
    root().join("usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk")
}

impl OpenVswitch {
    /// It makes network devices, so call it in a network of its own.
    pub fn start(bench: &Bench, traffic: Traffic) -> io::Result<Self> {
        let mut this = Self {
            front: None,
            servers: Vec::new(),
            folder: tempfile::tempdir()?,
        };
        std::os::unix::fs::symlink(
            root().join("usr/share/openvswitch/vswitch.ovsschema"),
            this.path("schema"),
        )?;
        this.run("ovsdb-tool", &["create", "conf.db", "schema"])?;
        this.serve(
            &root().join("usr/sbin/ovsdb-server"),
            &["conf.db", "--remote=punix:db.sock"],
        )?;
        let (mask, pages) = (1_u128 << bench.options.back_cpu, bench.back().huge_pages);
        let pages = if pages {
            "--in-memory --single-file-segments"
        } else {
            "--no-huge --no-shconf"
        };
        let settings = [
            "dpdk-init=true".to_owned(),
            format!("pmd-cpu-mask={mask:x}"),
            format!("dpdk-extra=\"--no-pci --no-telemetry -m {MEMORY_MIB} {pages}\""),
            "per-port-memory=false".to_owned(),
        ];
        for setting in settings.map(|it| format!("other_config:{it}")) {
            this.configure(&[
                "--no-wait",
                "init",
                "--",
                "set",
                "Open_vSwitch",
                ".",
                &setting,
            ])?;
        }
        this.serve(&switch_program(), &["--unixctl=switch.ctl"])?;
        this.configure(&[
            "add-br",
            "br0",
            "--",
            "set",
            "bridge",
            "br0",
            "datapath_type=netdev",
        ])?;
        let ports = Vec::from_iter((0..traffic.ports).map(|port| format!("port{port}")));
        for port in &ports {
            this.configure(&[
                "add-port",
                "br0",
                port,
                "--",
                "set",
                "interface",
                port,
                "type=dpdkvhostuser",
            ])?;
        }
        let sockets = Vec::from_iter(ports.iter().map(|it| this.path(it)));
        let front = FrontEnd::connect(bench, &sockets, traffic)
            .map_err(|why| this.error(&why.to_string()))?;
        this.front = Some(front);
        // It takes its time to see that the queues run.
        std::thread::sleep(Duration::from_secs(1));
        this.signal(Signal::STOP).map(|()| this)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        for variable in [
            "OVS_RUNDIR",
            "OVS_DBDIR",
            "OVS_LOGDIR",
            "OVS_SYSCONFDIR",
            "RUNTIME_DIRECTORY",
        ] {
            command.env(variable, self.folder.path());
        }
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    fn serve(&mut self, program: &Path, args: &[&str]) -> io::Result<()> {
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))?;
        let mut command = self.command(program);
        command
            .args(args)
            .args(["-vsyslog:off"])
            .stdout(log.try_clone()?)
            .stderr(log);
        self.servers
            .push(tether(&mut command, Signal::KILL).spawn()?);
        Ok(())
    }

    fn run(&self, tool: &str, args: &[&str]) -> io::Result<String> {
        let output = self
            .command(&root().join("usr/bin").join(tool))
            .args(args)
            .output();
        let output = output
            .map_err(|why| io::Error::other(format!("{tool}: {why}; `make bench` unpacks it")))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(self.error(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    fn configure(&self, args: &[&str]) -> io::Result<()> {
        self.run("ovs-vsctl", &[&["--retry", "--timeout=60"], args].concat())
            .map(drop)
    }

    fn ask(&self, question: &str) -> io::Result<String> {
        self.run(
            "ovs-appctl",
            &[
                "--timeout=60",
                "--target",
                &self.path("switch.ctl").to_string_lossy(),
                question,
            ],
        )
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.servers[1]), signal)?)
    }

    fn error(&self, what: &str) -> io::Error {
        let log = fs::read_to_string(self.path("log")).unwrap_or_default();
        io::Error::other(format!("Open vSwitch: {what}; its log:\n{log}"))
    }
}

impl Side for OpenVswitch {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        self.signal(Signal::CONT)?;
        self.ask("dpif-netdev/pmd-stats-clear")?;
        let rate = self
            .front
            .as_mut()
            .expect("it has started")
            .circulate(window);
        let statistics = self.ask("dpif-netdev/pmd-stats-show")?;
        self.signal(Signal::STOP)?;
        // The polling thread comes first. These are its cycles in turns that had frames.
        let cycles = statistics.split_once("avg processing cycles per packet: ");
        let cycles = cycles.and_then(|it| it.1.split(' ').next()?.parse().ok());
        let rate = rate.map_err(|why| self.error(&why.to_string()))?;
        Ok(Sample {
            rate,
            cycles: Some(cycles.ok_or_else(|| self.error(&statistics))?),
        })
    }
}

impl Drop for OpenVswitch {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}

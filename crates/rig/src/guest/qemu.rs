//! A guest under a QEMU process of ours.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use rustix::process::Signal;
use serde_json::Value;
use skvm_control::args::{self, MemorySize, Options, QemuVersion};
use skvm_control::config::Config;

use super::error::{At, Error};
use super::image::listen;
use super::qmp::Qmp;
use super::tool::{QEMU, output};
use super::{Accel, Image, Shell, Spec};
use crate::tether::tether;

/// A running guest; see [`Shell`] for running commands in it.
/// Its QEMU is killed when this is dropped, or when this process dies.
pub struct Guest {
    process: Process,
    qmp: Qmp,
    shell: Shell,
}

impl Guest {
    pub(super) fn start(spec: &Spec, accel: Accel) -> Result<Self, Error> {
        let mut qemu = QEMU.command()?;
        if let [launcher, arguments @ ..] = &spec.launcher[..] {
            qemu = Command::new(launcher);
            qemu.args(arguments).arg(QEMU.path()?);
        }
        let image = Image::build(spec)?;
        let monitor = listen(image.path("qmp"))?;
        add_machine(&mut qemu, spec, accel, &image);
        qemu.args(device_arguments(spec, accel)?)
            .args(&spec.qemu_args);

        let log = File::options()
            .create(true)
            .append(true)
            .open(image.console());
        qemu.stdin(Stdio::null()).stdout(Stdio::null());
        qemu.stderr(log.at(image.console())?);
        let mut process = Process::spawn(qemu)?;
        let alive = || matches!(process.child.try_wait(), Ok(None));
        // The monitor's socket is opened last, so by then the shell's is connected too.
        let qmp = Qmp::new(image.accept(&monitor, alive)?);
        let mut shell = image.into_shell()?;
        shell.booted = spec.incoming;
        Ok(Self {
            process,
            qmp,
            shell,
        })
    }

    /// QEMU's process id.
    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// Runs a QMP command with an object of arguments, and gives what it returns.
    pub fn qmp(&mut self, command: &str, arguments: Value) -> Result<Value, Error> {
        let reply = self.qmp.execute(command, arguments);
        reply.map_err(|error| self.error(format!("QMP {command} failed: {error}")))
    }
}

impl Deref for Guest {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl DerefMut for Guest {
    fn deref_mut(&mut self) -> &mut Shell {
        &mut self.shell
    }
}

fn add_machine(qemu: &mut Command, spec: &Spec, accel: Accel, image: &Image) {
    // In QEMU's option lists a comma is escaped by another.
    let escape = |path: &Path| path.to_string_lossy().replace(',', ",,");
    let (console, shell) = (escape(&image.console()), escape(&image.shell_socket()));
    let monitor = escape(&image.path("qmp"));
    let cpu = match accel {
        Accel::Kvm => "host",
        Accel::Emulated => "qemu64",
    };
    qemu.args(["-nodefaults", "-no-user-config", "-display", "none"])
        .args(["-name", &spec.name, "-machine", "q35"])
        .args(["-accel", accel.qemu_name(), "-cpu", cpu])
        .args(["-smp", &spec.vcpus.to_string()])
        .args(["-m", &format!("{}M", spec.memory_mib)])
        .args(["-append", &image.command_line]);
    qemu.arg("-kernel").arg(&image.kernel);
    qemu.arg("-initrd").arg(image.initramfs());
    for chardev in [
        format!("file,id=rig-console,append=on,path={console}"),
        format!("socket,id=rig-shell,path={shell}"),
        format!("socket,id=rig-qmp,path={monitor}"),
    ] {
        qemu.args(["-chardev", &chardev]);
    }
    qemu.args([
        "-serial",
        "chardev:rig-console",
        "-serial",
        "chardev:rig-shell",
    ])
    .args(["-mon", "chardev=rig-qmp,mode=control"]);
}

fn device_arguments(spec: &Spec, accel: Accel) -> Result<Vec<String>, Error> {
    let Some((config, names)) = &spec.devices else {
        return Ok(Vec::new());
    };
    let config = Config::load(config).map_err(Box::new)?;
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let banner = output(QEMU.command()?.arg("--version"))?;
    let mib = spec.memory_mib;
    let options = Options {
        memory: spec.shared_memory.then_some(MemorySize { mib }),
        emulated: accel == Accel::Emulated,
        qemu_version: QemuVersion::from_banner(&String::from_utf8_lossy(&banner)),
        ..Options::default()
    };
    Ok(args::qemu(&config, &names, &options)?)
}

/// A child that lives no longer than this value, whichever thread holds it.
struct Process {
    child: Child,
    /// A tether ends with the thread that spawned the child, so a thread waits on this.
    _keeper: mpsc::Sender<()>,
}

impl Process {
    fn spawn(mut command: Command) -> Result<Self, Error> {
        let program = command.get_program().to_owned();
        let (keeper, dropped) = mpsc::channel();
        let (report, spawned) = mpsc::channel();
        thread::spawn(move || {
            let _ = report.send(tether(&mut command, Signal::KILL).spawn());
            let _ = dropped.recv();
        });
        let child = spawned.recv().expect("the thread reports before it ends");
        Ok(Self {
            child: child.at(program)?,
            _keeper: keeper,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

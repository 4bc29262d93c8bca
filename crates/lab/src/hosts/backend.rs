//! What serves a guest's NIC and its scratch disk: QEMU, the kernel's vhost-net, or skvm.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::rc::{Rc, Weak};

use rustix::fs::FallocateFlags;
use rustix::process::Signal;
use skvm_rig::daemon::Daemon;
use skvm_rig::guest::Spec;
use skvm_rig::tether::tether;
use tempfile::{NamedTempFile, TempPath};

use super::network::{Network, Port, mac};
use super::{GuestSpec, Machine};

const VHOST_NET: &str = "/dev/vhost-net";

/// What serves a guest's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    /// QEMU itself: the NIC in its main loop, and the disk in an I/O thread.
    Qemu,
    /// The kernel for the NIC, and QEMU for the disk.
    Vhost,
    /// A `skvm serve` with so many I/O cores, or with as many as its manager wants.
    Skvm(Option<u32>),
}

impl Backend {
    /// Why this machine cannot have it.
    pub(crate) fn lack(self) -> Option<String> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        match self {
            Self::Vhost => File::options().read(true).write(true).open(VHOST_NET).err().map(|error| {
                format!("cannot open {VHOST_NET}: {error}; run `modprobe vhost_net`, and join the group kvm")
            }),
            Self::Skvm(Some(cores)) if cores as usize >= cpus => Some(format!(
                "it needs {} CPUs for its I/O cores and its guests, and this machine has {cpus}",
                u64::from(cores) + 1
            )),
            _ => None,
        }
    }
}

/// The daemons of one site, by their I/O cores. Guests share one, which ends with the last of them.
#[derive(Default)]
pub(super) struct Daemons(RefCell<BTreeMap<Option<u32>, Weak<Server>>>);

struct Server {
    daemon: Daemon,
    _uplink: Port,
}

/// The other side of one guest's devices. It must outlive the guest.
#[derive(Default)]
pub(super) struct Devices {
    tap: Option<Port>,
    server: Option<Rc<Server>>,
    /// Those that the daemon has of them.
    names: Vec<String>,
    image: Option<TempPath>,
}

impl Daemons {
    fn get(
        &self,
        network: &Rc<Network>,
        io_cores: Option<u32>,
    ) -> Result<Rc<Server>, Box<dyn Error>> {
        if let Some(server) = self.0.borrow().get(&io_cores).and_then(Weak::upgrade) {
            return Ok(server);
        }
        let uplink = network.add_tap()?;
        let bounds = io_cores.map(|it| format!("min = {it}\nmax = {it}"));
        let config = format!(
            include_str!("backend.toml.in"),
            bounds = bounds.unwrap_or_default(),
            uplink = uplink.name
        );
        let mut skvm = network.command();
        tether(skvm.arg(env::current_exe()?), Signal::TERM);
        let daemon = Daemon::start_with(skvm, &config)?;
        let server = Rc::new(Server {
            daemon,
            _uplink: uplink,
        });
        self.0.borrow_mut().insert(io_cores, Rc::downgrade(&server));
        Ok(server)
    }
}

impl Server {
    /// Runs `skvm device`.
    fn device(&self, words: &[&str]) -> Result<(), Box<dyn Error>> {
        let mut skvm = Command::new(env::current_exe()?);
        skvm.arg("device")
            .args(words)
            .arg("--config")
            .arg(self.daemon.config());
        let output = skvm.stdin(Stdio::null()).output()?;
        match output.status.success() {
            true => Ok(()),
            false => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
        }
    }
}

impl Devices {
    /// Makes a guest's `eth0` and `vda`, and adds them to `spec`.
    pub fn attach(
        &mut self,
        spec: Spec,
        (machine, wanted): (&Machine, &GuestSpec),
        (network, daemons): (&Rc<Network>, &Daemons),
        is_emulated: bool,
    ) -> Result<Spec, Box<dyn Error>> {
        self.image = wanted.disk_mib.map(image).transpose()?;
        let mac = mac(machine.number);
        let Backend::Skvm(io_cores) = wanted.backend else {
            let tap = &self.tap.insert(network.add_tap()?).name;
            let vhost = if wanted.backend == Backend::Vhost {
                "on"
            } else {
                "off"
            };
            // An emulated guest's NIC on skvm has no MSI-X, so for fairness none has.
            let vectors = if is_emulated { ",vectors=0" } else { "" };
            let netdev = format!("tap,id=lab,ifname={tap},script=no,downscript=no,vhost={vhost}");
            let nic = format!("virtio-net-pci,netdev=lab,romfile=,mac={mac}{vectors}");
            let disk = self.image.iter().flat_map(qemu_disk);
            return Ok(spec
                .qemu_args(["-netdev", &netdev, "-device", &nic])
                .qemu_args(disk));
        };
        let server = Rc::clone(self.server.insert(daemons.get(network, io_cores)?));
        let nic = ("net", format!("mac={mac}"));
        let disk = self
            .image
            .iter()
            .map(|it| ("disk", format!("path={}", it.display())));
        for (kind, key) in std::iter::once(nic).chain(disk) {
            let name = format!("{kind}{}", machine.number);
            server.device(&["add", kind, &name, &key])?;
            self.names.push(name);
        }
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        Ok(spec.devices(server.daemon.config(), &names))
    }

    /// Once the guest has its disk open, the image needs no name, and so cannot be left behind.
    pub fn unlink_image(&mut self) {
        self.image = None;
    }

    /// The processes of the daemon, if there is one.
    pub fn processes(&self) -> Vec<u32> {
        let daemon = self.server.iter().map(|it| &it.daemon);
        let worker = daemon
            .clone()
            .filter_map(|it| Some(it.status().ok()?.worker_pid));
        daemon.map(Daemon::pid).chain(worker).collect()
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        for (server, name) in self.server.iter().cycle().zip(&self.names) {
            // The daemon may have ended.
            let _ = server.device(&["remove", name]);
        }
    }
}

/// `/tmp` is often in memory, where there is no disk to wait for.
fn image(mib: u32) -> Result<TempPath, String> {
    let folder = env::var_os("SKVM_LAB_TMP").unwrap_or_else(|| "/var/tmp".into());
    let made = NamedTempFile::with_prefix_in("skvm-lab-disk-", &folder).and_then(|file| {
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, u64::from(mib) << 20)?;
        Ok(file.into_temp_path())
    });
    made.map_err(|error| {
        format!(
            "cannot make a disk of {mib} MiB in {}: {error}; make room, or name another folder in SKVM_LAB_TMP",
            folder.display()
        )
    })
}

/// QEMU at its best: an I/O thread, and like skvm, past the page cache where that can be done.
fn qemu_disk(image: &TempPath) -> [String; 6] {
    let direct = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(image);
    let access = if direct.is_ok() {
        "cache.direct=on,aio=native"
    } else {
        "aio=threads"
    };
    let path = image.to_string_lossy().replace(',', ",,");
    [
        "-object",
        "iothread,id=lab-io",
        "-blockdev",
        &format!("file,node-name=lab-disk,filename={path},{access}"),
        "-device",
        "virtio-blk-pci,drive=lab-disk,iothread=lab-io,num-queues=1",
    ]
    .map(str::to_owned)
}

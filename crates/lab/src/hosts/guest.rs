//! Guests as hosts. Each boots a distribution's kernel on this machine's own files, so it runs the
//! very programs that a namespace does.

use std::env;
use std::error::Error;
use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use skvm_rig::guest::kernel::Kernel;
use skvm_rig::guest::{Accel, Guest, Spec};

use super::Machine;
use super::backend::{Backend, Daemons, Devices};
use super::job::quote;
use super::network::Network;

/// Debian's kernel for clouds has no 9p, and few drivers for a device that is passed through.
const KERNEL_PACKAGE: &str = "linux-image-amd64";

/// What a guest is made of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestSpec {
    /// How many vCPUs it has.
    pub vcpus: u32,
    /// How much memory, which also holds the files that it writes.
    pub memory_mib: u32,
    /// What serves its NIC and its disk.
    pub backend: Backend,
    /// The size of its empty disk, if it has one.
    pub disk_mib: Option<u32>,
    /// QEMU's CPU model where there is no KVM.
    pub emulated_cpu: Option<String>,
    /// Its `vmlinuz`.
    pub kernel: Option<PathBuf>,
    /// Words for its kernel's command line.
    pub kernel_args: String,
    /// Kernel modules to load.
    pub modules: Vec<String>,
    /// The PCI addresses of functions that it is given.
    pub vfio: Vec<String>,
    /// Further arguments for QEMU.
    pub qemu_args: Vec<String>,
}

/// A guest that has booted.
pub(super) struct Booted {
    pub guest: Guest,
    pub devices: Devices,
    /// The input of its shell.
    pub to: UnixStream,
    /// The output.
    pub from: UnixStream,
    pub is_emulated: bool,
}

/// Boots a guest whose NIC is on `network`.
pub(super) fn boot(
    machine: &Machine,
    wanted: &GuestSpec,
    network: &Rc<Network>,
    daemons: &Daemons,
) -> Result<Booted, Box<dyn Error>> {
    let functions = wanted.vfio.iter().map(|it| assignable(Path::new("/"), it));
    let functions = functions.collect::<Result<Vec<_>, _>>()?;
    let is_emulated = Accel::detect()? == Accel::Emulated;
    let kernel = match &wanted.kernel {
        Some(image) => Kernel::open(image),
        None if env::var_os("SKVM_KERNEL").is_some() => Kernel::find(),
        None => Kernel::of_package(KERNEL_PACKAGE).or_else(|_| Kernel::find()),
    };
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("shell");
    let listener = UnixListener::bind(&socket)?;
    let socket = socket.to_string_lossy().replace(',', ",,");

    let mut spec = Spec::new(&machine.name)
        .kernel(kernel?)
        .vcpus(wanted.vcpus)
        .memory_mib(wanted.memory_mib)
        .launcher(network.entrance())
        .file("/lab.sh", include_str!("guest.sh"))
        .qemu_args([
            "-virtfs",
            "local,path=/,mount_tag=root,readonly=on,security_model=none,multidevs=remap",
        ])
        .qemu_args(["-chardev", &format!("socket,id=lab,path={socket}")])
        .qemu_args([
            "-device",
            "virtio-serial-pci",
            "-device",
            "virtserialport,chardev=lab",
        ]);
    let mut devices = Devices::default();
    spec = devices.attach(spec, (machine, wanted), (network, daemons), is_emulated)?;
    if is_emulated {
        spec = spec.qemu_args(["-cpu", wanted.emulated_cpu.as_deref().unwrap_or("max")]);
    }
    for function in functions {
        spec = spec.qemu_args(["-device", &format!("vfio-pci,host={function}")]);
    }
    let modules = ["9p", "9pnet_virtio", "overlay", "virtio_console"];
    spec = (modules
        .into_iter()
        .chain(wanted.modules.iter().map(String::as_str)))
    .fold(spec, Spec::module);
    spec = wanted
        .kernel_args
        .split_whitespace()
        .fold(spec, Spec::kernel_arg);

    let mut guest = spec.qemu_args(&wanted.qemu_args).start()?;
    guest.check(&format!("hostname {} && /lab.sh", machine.name))?;
    devices.unlink_image();
    let (mut to, _) = listener.accept()?;
    // It has our files, so it needs our way to them.
    for name in ["HOME", "PATH", "XDG_CACHE_HOME"] {
        if let Ok(value) = env::var(name) {
            writeln!(to, "export {name}={}", quote(&value))?;
        }
    }
    Ok(Booted {
        from: to.try_clone()?,
        guest,
        devices,
        to,
        is_emulated,
    })
}

/// The full address of a function that is ready to be given away. The lab takes none from a driver.
fn assignable(root: &Path, function: &str) -> Result<String, String> {
    let domain = if function.matches(':').count() < 2 {
        "0000:"
    } else {
        ""
    };
    let address = format!("{domain}{}", function.to_lowercase());
    let folder = root.join("sys/bus/pci/devices").join(&address);
    if !address
        .chars()
        .all(|c| c.is_ascii_hexdigit() || ":.".contains(c))
        || !folder.is_dir()
    {
        return Err(format!(
            "there is no PCI function {function}; `lspci -D` lists them"
        ));
    }
    match folder.join("driver").read_link() {
        Ok(driver)
            if driver
                .file_name()
                .is_some_and(|it| it.to_string_lossy().contains("vfio")) =>
        {
            Ok(address)
        }
        _ => Err(format!(
            "{address} is not bound to vfio-pci; run `driverctl set-override {address} vfio-pci`"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_function_that_vfio_has_is_given_to_a_guest() {
        let root = tempfile::tempdir().unwrap();
        for (address, driver) in [("0000:3d:01.0", "vfio-pci"), ("0000:3d:01.1", "c6xxvf")] {
            let folder = root.path().join("sys/bus/pci/devices").join(address);
            std::fs::create_dir_all(&folder).unwrap();
            std::os::unix::fs::symlink(format!("../../drivers/{driver}"), folder.join("driver"))
                .unwrap();
        }
        let ask = |function| assignable(root.path(), function);
        assert_eq!(ask("3D:01.0").unwrap(), "0000:3d:01.0");
        assert!(
            ask("3d:01.1")
                .unwrap_err()
                .contains("driverctl set-override 0000:3d:01.1")
        );
        assert!(ask("3d:01.2").unwrap_err().contains("no PCI function"));
        assert!(
            ask("3d:01.0,romfile=x")
                .unwrap_err()
                .contains("no PCI function")
        );
    }
}

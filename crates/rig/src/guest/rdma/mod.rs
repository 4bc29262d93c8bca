//! RDMA in real guests: our driver, the host's rdma-core, and its programs between two guests.
//!
//! ```no_run
//! use skvm_rig::guest::{Spec, rdma};
//!
//! let spec = Spec::new("web1").devices("skvm.toml", &["web1", "web1-rdma"]);
//! let mut guest = rdma::with_driver(rdma::with_programs(spec)?)?.start()?;
//! rdma::bring_up(&mut guest, [10, 0, 0, 1].into())?;
//! guest.check("ibv_devinfo")?;
//! # Ok::<(), skvm_rig::guest::Error>(())
//! ```

mod driver;
pub mod perftest;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use super::tool::Tool;
use super::{Error, Shell, Spec, checks};

pub use driver::{build_driver, with_driver};

/// What a guest calls its first vRDMA device.
pub const DEVICE: &str = "skvm0";
/// The index of the GID that holds the first IPv4 address of a device's NIC.
pub const IPV4_GID: u8 = 1;
/// The metapackage of a kernel that has soft-RoCE, which Debian's cloud kernel lacks.
pub const SOFT_ROCE_KERNEL: &str = "linux-image-amd64";
/// Where the host keeps its libraries.
pub const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

const PROGRAMS: [Tool; 14] = [
    Tool("ibv_devinfo", "ibverbs-utils"),
    Tool("ibv_rc_pingpong", "ibverbs-utils"),
    Tool("ibv_ud_pingpong", "ibverbs-utils"),
    Tool("ibv_srq_pingpong", "ibverbs-utils"),
    Tool("rping", "rdmacm-utils"),
    Tool("ib_write_bw", "perftest"),
    Tool("ib_write_lat", "perftest"),
    Tool("ib_read_bw", "perftest"),
    Tool("ib_read_lat", "perftest"),
    Tool("ib_send_bw", "perftest"),
    Tool("ib_send_lat", "perftest"),
    Tool("ib_atomic_bw", "perftest"),
    Tool("ib_atomic_lat", "perftest"),
    Tool("rdma", "iproute2"),
];

/// Fails, with the cure, unless the host has all that [`with_programs`] copies.
pub fn check_tools() -> Result<(), Error> {
    PROGRAMS.iter().try_for_each(|tool| tool.path().map(drop))?;
    provider().map(drop)
}

/// The library that drives both soft-RoCE and our device. Its name holds a version.
fn provider() -> Result<PathBuf, Error> {
    let entries = fs::read_dir(Path::new(LIBRARIES).join("libibverbs"));
    (entries.into_iter().flatten().flatten())
        .find(|entry| entry.file_name().to_string_lossy().starts_with("librxe-"))
        .map(|entry| entry.path())
        .ok_or(Error::NotInstalled {
            program: "rdma-core's rxe provider",
            package: "ibverbs-providers",
        })
}

/// Adds the kernel's RDMA core, and the host's rdma-core, perftest and `rdma`; but no driver.
pub fn with_programs(mut spec: Spec) -> Result<Spec, Error> {
    for tool in PROGRAMS {
        spec = spec.program(tool.path()?);
    }
    Ok(spec
        .module("ib_uverbs")
        .module("rdma_ucm")
        .copy(provider()?)
        .copy("/etc/libibverbs.d/rxe.driver")
        // The C library loads this when a thread is cancelled.
        .copy(Path::new(LIBRARIES).join("libgcc_s.so.1"))
        .file("/rdma.sh", *include_bytes!("rdma.sh")))
}

/// Adds soft-RoCE, and the kernel that has it. `rdma link add rxe0 type rxe netdev eth0` then
/// makes a device.
pub fn with_soft_roce(spec: Spec) -> Result<Spec, Error> {
    let spec = spec.kernel(super::kernel::Kernel::of_package(SOFT_ROCE_KERNEL)?);
    // It asks for its checksum by name, and a guest has no modprobe.
    Ok(spec.module("crc32_generic").module("rdma_rxe"))
}

/// Runs a command that may call the functions of `rdma.sh`.
pub fn check(guest: &mut Shell, command: &str) -> Result<String, Error> {
    guest.check(&format!(". /rdma.sh; {command}"))
}

/// Gives `eth0` an address, and waits until [`DEVICE`] has it too.
pub fn bring_up(guest: &mut Shell, address: Ipv4Addr) -> Result<(), Error> {
    checks::set_address(guest, "eth0", address)?;
    await_device(guest, DEVICE)
}

/// Waits until a device's port is active, with an address at [`IPV4_GID`].
pub fn await_device(guest: &mut Shell, device: &str) -> Result<(), Error> {
    check(guest, &format!("await_device {device} {IPV4_GID}")).map(drop)
}

/// Starts a server in the background, and returns once it listens, by TCP or by `rdma_cm`.
pub fn serve(guest: &mut Shell, command: &str) -> Result<(), Error> {
    check(guest, &format!("start '{command}'; await_listener")).map(drop)
}

/// Runs a server and then its client. Both must succeed. Gives what each has printed.
pub fn converse(
    (server, serving): (&mut Shell, &str),
    (client, calling): (&mut Shell, &str),
) -> Result<[String; 2], Error> {
    serve(server, serving)?;
    let called = client.check(calling).map_err(|error| {
        let said = check(server, "abandon").unwrap_or_default();
        server.error(format!(
            "`{serving}` printed:\n{said}\nand its client failed: {error}"
        ))
    })?;
    Ok([check(server, "finish")?, called])
}

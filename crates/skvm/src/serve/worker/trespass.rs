//! In a debug build, has the worker try what its sandbox forbids, and log how that went.
//!
//! A test asks for it with the file `trespass` in the folder `$SKVM_TRIPWIRES`. That holds a port on
//! loopback where the test listens, as it does on the abstract socket named after the folder. The
//! file `no-landlock` lifts that guard, and `panic` ends the attempts with one.

use std::ffi::{CString, c_long};
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::path::PathBuf;
use std::{env, io, ptr, thread};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

pub(super) struct Trespass {
    pub(super) lifts_landlock: bool,
    panics: bool,
    folder: PathBuf,
    port: u16,
    supervisor: u32,
}

impl Trespass {
    pub(super) fn planned() -> Option<Self> {
        let folder = env::var_os("SKVM_TRIPWIRES").filter(|_| cfg!(debug_assertions));
        let folder = PathBuf::from(folder?);
        let port = fs::read_to_string(folder.join("trespass")).ok()?;
        Some(Self {
            lifts_landlock: folder.join("no-landlock").exists(),
            panics: folder.join("panic").exists(),
            port: port.parse().ok()?,
            supervisor: std::os::unix::process::parent_id(),
            folder,
        })
    }

    /// On a new thread, like those that serve guests.
    pub(super) fn start(self) -> io::Result<()> {
        let thread = thread::Builder::new().name("trespass".into());
        thread.spawn(move || self.run()).map(drop)
    }

    fn run(&self) {
        let [on_disk_ring, on_own_ring] = skvm_blk::trespass_on_rings();
        let (folder, port) = (&self.folder, self.port);
        let hidden = SocketAddr::from_abstract_name(folder.as_os_str().as_bytes());
        let hidden = hidden.and_then(|address| UnixStream::connect_addr(&address));
        let pending = rustix::io::ioctl_fionread(io::stdin());
        for (what, outcome) in [
            ("read", File::open(folder.join("trespass")).map(drop)),
            ("create", File::create(folder.join("made")).map(drop)),
            ("list", fs::read_dir(folder).map(drop)),
            ("list-threads", fs::read_dir("/proc/self/task").map(drop)),
            (
                "tcp",
                TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map(drop),
            ),
            ("abstract-socket", hidden.map(drop)),
            ("datagrams", UnixDatagram::pair().map(drop)),
            ("ioctl", pending.map(drop).map_err(Into::into)),
            ("signal", signal(self.supervisor)),
            ("fork", fork()),
            ("execute", self.execute()),
            ("map-code", map_code()),
            ("ring-operation", on_disk_ring),
            ("own-ring", on_own_ring),
        ] {
            let errno = outcome.map_or_else(|error| error.raw_os_error().unwrap_or(-1), |()| 0);
            tracing::info!("trespass {what} {errno}");
        }
        assert!(!self.panics, "tripped");
        tracing::info!("the trespass is over");
    }

    /// Without a filter, this fails for want of the program.
    fn execute(&self) -> io::Result<()> {
        let program = CString::new(self.folder.join("absent").as_os_str().as_bytes())?;
        let list = [program.as_ptr(), ptr::null()];
        // SAFETY: both lists end in a null pointer.
        checked(unsafe { libc::execve(list[0], list.as_ptr(), list[1..].as_ptr()) }.into())
    }
}

/// The signal 0 only checks the right to send one.
fn signal(supervisor: u32) -> io::Result<()> {
    let supervisor = c_long::from(supervisor);
    // SAFETY: no memory is named.
    checked(unsafe { libc::syscall(libc::SYS_tgkill, supervisor, supervisor, 0_usize) })
}

fn fork() -> io::Result<()> {
    let (flags, none) = (c_long::from(libc::SIGCHLD), 0_usize);
    // SAFETY: the child does nothing but end.
    unsafe {
        match libc::syscall(libc::SYS_clone, flags, none, none, none, none) {
            0 => libc::_exit(0),
            child => checked(child),
        }
    }
}

fn map_code() -> io::Result<()> {
    let access = ProtFlags::READ | ProtFlags::EXEC;
    // SAFETY: the kernel picks the address, so nothing of ours is replaced.
    unsafe { mmap_anonymous(ptr::null_mut(), 1, access, MapFlags::PRIVATE) }?;
    Ok(())
}

fn checked(result: c_long) -> io::Result<()> {
    match result {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

//! Interrupts a guest, without letting its front end hold up the thread that does so.
//!
//! A write to a full eventfd blocks, unless the descriptor is non-blocking, and that flag is shared
//! with the front end, which can clear it. The kernel's own way to signal an eventfd never blocks.
//! We reach that through Linux AIO: a read of nothing completes at once, and signals its `resfd`.

use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, LazyLock, Mutex};

use crate::sync::lock;
use crate::vitals::Vitals;

/// How many completions may gather before they are cleared away.
const COMPLETIONS: usize = 256;
/// From `linux/aio_abi.h`, where the opcode of a read is 0.
const IOCB_FLAG_RESFD: u32 = 1;

struct Signaller {
    context: libc::c_ulong,
    /// What nothing is read from.
    empty: PipeReader,
}

/// One for all threads, since ending a context takes the kernel many milliseconds.
static SIGNALLER: LazyLock<io::Result<Signaller>> = LazyLock::new(|| {
    let (empty, _) = io::pipe()?;
    let mut context: libc::c_ulong = 0;
    // SAFETY: the kernel writes only the context's id.
    match unsafe { libc::syscall(libc::SYS_io_setup, COMPLETIONS, &raw mut context) } {
        0 => Ok(Signaller { context, empty }),
        _ => Err(io::Error::last_os_error()),
    }
});

/// Sets up what calls need, and says so if that cannot be had.
pub(crate) fn prepare() {
    if let Err(error) = &*SIGNALLER {
        tracing::warn!(
            "cannot set up Linux AIO: {error}; until `sysctl fs.aio-max-nr` is raised and skvm \
             restarted, a hostile QEMU can stall the thread that serves it"
        );
    }
}

impl Signaller {
    fn signal(&self, eventfd: &OwnedFd) {
        // SAFETY: all zeroes is a valid `iocb`: a read of no bytes.
        let mut read: libc::iocb = unsafe { std::mem::zeroed() };
        read.aio_fildes = self.empty.as_raw_fd().cast_unsigned();
        read.aio_flags = IOCB_FLAG_RESFD;
        read.aio_resfd = eventfd.as_raw_fd().cast_unsigned();
        let mut list = [&raw mut read];
        // SAFETY: the list has one `iocb`, which the kernel has done with when the call returns.
        while unsafe {
            libc::syscall(
                libc::SYS_io_submit,
                self.context,
                1_usize,
                list.as_mut_ptr(),
            )
        } < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
        {
            let mut events = [[0_u64; 4]; COMPLETIONS];
            let (events, no_wait) = (
                events.as_mut_ptr(),
                libc::timespec {
                    tv_sec: 0,
                    tv_nsec: 0,
                },
            );
            // SAFETY: there is room for that many `io_event`s, which have four words each.
            unsafe {
                libc::syscall(
                    libc::SYS_io_getevents,
                    self.context,
                    0_usize,
                    COMPLETIONS,
                    events,
                    ptr::from_ref(&no_wait),
                )
            };
        }
    }
}

/// An eventfd of the front end's that we signal. The front end may swap it at any time.
pub struct Call {
    eventfd: Mutex<Option<Arc<OwnedFd>>>,
    vitals: Arc<Vitals>,
}

impl Call {
    pub(crate) fn new(vitals: Arc<Vitals>) -> Self {
        let eventfd = Mutex::new(None);
        Self { eventfd, vitals }
    }

    pub(crate) fn set(&self, eventfd: Option<OwnedFd>) {
        let old = std::mem::replace(&mut *lock(&self.eventfd), eventfd.map(Arc::new));
        drop(old);
    }

    pub(crate) fn eventfd(&self) -> Option<Arc<OwnedFd>> {
        lock(&self.eventfd).clone()
    }

    /// Interrupts the guest.
    pub fn signal(&self) {
        if !self.vitals.is_broken() {
            self.vitals.counters.interrupts.add(1);
            self.write();
        }
    }

    pub(crate) fn write(&self) {
        let Some(eventfd) = self.eventfd() else {
            return;
        };
        match &*SIGNALLER {
            Ok(signaller) => signaller.signal(&eventfd),
            Err(_) => crate::sync::ring_bell(eventfd),
        }
    }
}

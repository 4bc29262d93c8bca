//! One queue's io_uring.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fixed, FsyncFlags};
use io_uring::{IoUring, opcode};
use skvm_host::cpu::Cpu;
use skvm_vring::Segment;

use crate::image::Image;

/// The most operations in flight on one ring.
pub(crate) const DEPTH: u32 = 256;
/// The tag of an entry that does nothing. If its submission fails, it completes among the others.
const NOTHING: u64 = u64::MAX - 1;
/// The image. Its backing files follow it, and are only read.
const IMAGE: Fixed = Fixed(0);
/// A cached transfer is copied inside the submitting call. One longer than this goes to a kernel
/// thread instead.
const INLINE_LEN: usize = 256 << 10;
/// `BLOCK_URING_CMD_DISCARD`, of Linux 6.12.
const BLOCK_DISCARD: u32 = 0x1200;

/// Something for the kernel to do to the image.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation<'a> {
    Read {
        layer: u32,
        offset: u64,
        into: &'a [Segment],
    },
    Write {
        offset: u64,
        from: &'a [Segment],
    },
    Flush,
    PunchHole {
        offset: u64,
        len: u64,
    },
    ZeroRange {
        offset: u64,
        len: u64,
    },
    /// For block devices only.
    Discard {
        offset: u64,
        len: u64,
    },
}

pub(crate) struct Uring {
    ring: IoUring,
    is_direct: bool,
    stalls: Stalls,
}

impl Uring {
    pub(crate) fn new(image: &Image) -> io::Result<Self> {
        let ring = crate::restricted::ring()?;
        let files: Vec<_> = image.files().map(|file| file.as_raw_fd()).collect();
        ring.submitter().register_files(&files)?;
        let stalls = Stalls::default();
        Ok(Self {
            ring,
            is_direct: image.is_direct(),
            stalls,
        })
    }

    /// Readable when there are completions.
    pub(crate) fn source(&self) -> RawFd {
        self.ring.as_raw_fd()
    }

    /// Sets up the calling thread's pool of kernel helpers. Nothing may be in flight.
    pub(crate) fn meet_thread(&mut self) {
        // A thread has no pool of helpers until it has submitted something.
        // SAFETY: the entry points to nothing.
        unsafe {
            self.push_entry(
                &opcode::Nop::new()
                    .build()
                    .flags(Flags::FIXED_FILE)
                    .user_data(NOTHING),
            )
        };
        self.enter();
        self.ring.completion().for_each(drop);
        // The pool serves all of this thread's disks, and by default has four helpers for each
        // CPU, which one stalled disk would use up. Each ring's depth is limit enough.
        let mut limits = [i32::MAX.unsigned_abs(), 0];
        let _ = self.ring.submitter().register_iowq_max_workers(&mut limits);
    }

    /// Keeps those helpers on `cpus`. They would otherwise inherit the thread's affinity, and run
    /// on the I/O core.
    pub(crate) fn confine_helpers(&mut self, cpus: &[Cpu]) {
        // SAFETY: all zeroes is the empty set.
        let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        for cpu in cpus
            .iter()
            .filter(|cpu| cpu.0 < 8 * size_of::<libc::cpu_set_t>())
        {
            // SAFETY: the CPU is within the set's size.
            unsafe { libc::CPU_SET(cpu.0, &mut set) };
        }
        // Linux before 5.14 cannot; the helpers then share the I/O core, which is only slower.
        let _ = self.ring.submitter().register_iowq_aff(&set);
    }

    /// Queues an operation, whose completion will carry `tag`. Fewer than [`DEPTH`] are in flight.
    ///
    /// # Safety
    /// Its list of segments, and the memory that they name, stay valid until it completes.
    #[inline]
    pub(crate) unsafe fn push(&mut self, operation: Operation<'_>, tag: u64) {
        let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
        let allocate = |offset, len, mode| {
            opcode::Fallocate::new(IMAGE, len)
                .offset(offset)
                .mode(mode | libc::FALLOC_FL_KEEP_SIZE)
                .build()
        };
        let entry = match operation {
            Operation::Read {
                layer,
                offset,
                into: [one],
            } => opcode::Read::new(Fixed(layer), one.base, count(one.len))
                .offset(offset)
                .build(),
            Operation::Write {
                offset,
                from: [one],
            } => opcode::Write::new(IMAGE, one.base, count(one.len))
                .offset(offset)
                .build(),
            Operation::Read {
                layer,
                offset,
                into,
            } => opcode::Readv::new(Fixed(layer), into.as_ptr().cast(), count(into.len()))
                .offset(offset)
                .build(),
            Operation::Write { offset, from } => {
                opcode::Writev::new(IMAGE, from.as_ptr().cast(), count(from.len()))
                    .offset(offset)
                    .build()
            }
            Operation::Flush => opcode::Fsync::new(IMAGE)
                .flags(FsyncFlags::DATASYNC)
                .build(),
            Operation::PunchHole { offset, len } => {
                allocate(offset, len, libc::FALLOC_FL_PUNCH_HOLE)
            }
            Operation::ZeroRange { offset, len } => {
                allocate(offset, len, libc::FALLOC_FL_ZERO_RANGE)
            }
            Operation::Discard { offset, len } => {
                // The length goes where other operations have `addr3`.
                let mut fields = [0; 16];
                fields[..8].copy_from_slice(&len.to_ne_bytes());
                opcode::UringCmd16::new(IMAGE, BLOCK_DISCARD)
                    .addr(Some(offset))
                    .cmd(fields)
                    .build()
            }
        };
        let defer = match operation {
            Operation::Read { into: list, .. } | Operation::Write { from: list, .. } => {
                let most = if self.is_direct {
                    16 * INLINE_LEN
                } else {
                    INLINE_LEN
                };
                self.stalls.deferring
                    || list.iter().map(|segment| segment.len).sum::<usize>() > most
            }
            _ => true,
        };
        let flags = if defer { Flags::ASYNC } else { Flags::empty() };
        // SAFETY: the caller vouches for what the entry points to.
        unsafe { self.push_entry(&entry.flags(flags).user_data(tag)) };
    }

    #[inline]
    unsafe fn push_entry(&mut self, entry: &Entry) {
        // SAFETY: the caller vouches for what the entry points to.
        unsafe { self.ring.submission().push(entry) }.expect("fewer than DEPTH are in flight");
    }

    /// Hands queued operations to the kernel, and lets it post completions that it holds back.
    /// No system call is made if there are neither.
    #[inline]
    pub(crate) fn submit(&mut self) {
        if self.needs_kernel() {
            let watch = self.stalls.before();
            self.enter();
            self.stalls.after(watch);
        }
    }

    #[inline]
    fn needs_kernel(&mut self) -> bool {
        let queue = self.ring.submission();
        !queue.is_empty() || queue.taskrun()
    }

    fn enter(&mut self) {
        // After a failure, for want of memory, the entries are still queued for the next poll.
        let _ = self.ring.submit();
    }

    /// Whether a poll would find something to do.
    pub(crate) fn has_work(&mut self) -> bool {
        self.needs_kernel() || !self.ring.completion().is_empty()
    }

    /// The tag and result of a completed operation.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(u64, i32)> {
        self.ring
            .completion()
            .find(|entry| entry.user_data() != NOTHING)
            .map(|entry| (entry.user_data(), entry.result()))
    }
}

/// io_uring tries each operation without waiting, but a file system may wait all the same:
/// for a block of its own metadata, say. When a submission is caught sleeping, the disk's
/// operations go to kernel threads for a while, so that a slow disk holds up no other device.
#[derive(Default)]
struct Stalls {
    /// Until when submissions are watched closely, or deferred.
    until: Option<Instant>,
    deferring: bool,
}

impl Stalls {
    /// No batch takes this long unless it sleeps, or loses its CPU.
    const SLOW: Duration = Duration::from_millis(2);
    const WHILE: Duration = Duration::from_secs(10);

    /// The time; and after a slow submission, also how often this thread has slept so far.
    #[inline]
    fn before(&mut self) -> (Instant, Option<libc::c_long>) {
        let now = Instant::now();
        if self.until.take_if(|until| *until <= now).is_some() {
            self.deferring = false;
        }
        (now, (self.until.is_some() && !self.deferring).then(sleeps))
    }

    #[inline]
    fn after(&mut self, (start, slept): (Instant, Option<libc::c_long>)) {
        if !self.deferring && start.elapsed() >= Self::SLOW {
            self.until = Some(start + Self::WHILE);
            self.deferring = slept.is_some_and(|before| sleeps() != before);
        }
    }
}

/// How often the calling thread has given up its CPU of its own accord.
fn sleeps() -> libc::c_long {
    // SAFETY: all zeroes is a valid `rusage`, which the call then fills.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nvcsw
    }
}

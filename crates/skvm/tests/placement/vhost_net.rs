//! A driver for the kernel's vhost-net, which keeps its workers as busy as a flooding guest would.
//! The requests are those of Linux's `include/uapi/linux/vhost.h`.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::sleep;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::ioctl::opcode;
use skvm_host::tap;

const VHOST: u8 = 0xaf;
const TRANSMIT: u32 = 1;
/// Enough frames to last the worker from one refill to the next.
const SIZE: u16 = 16384;

/// A split ring whose every entry is the first descriptor, which holds `frame`.
#[repr(C, align(4096))]
struct Memory {
    descriptors: [[u64; 2]; SIZE as usize],
    available: [AtomicU16; SIZE as usize + 4],
    used: [AtomicU16; 4 * SIZE as usize + 4],
    frame: [u8; 128],
}

struct Device {
    memory: &'static Memory,
    kick: OwnedFd,
    _open: (File, OwnedFd),
}

/// Makes a tap of each name, and floods it for ever through a worker of its own.
pub fn flood(taps: &[&str]) -> ! {
    let devices: Vec<_> = taps.iter().map(|tap| Device::new(tap)).collect();
    loop {
        for Device { memory, kick, .. } in &devices {
            let used = memory.used[1].load(Ordering::Acquire);
            memory.available[1].store(used.wrapping_add(SIZE), Ordering::Release);
            rustix::io::write(kick, &1u64.to_ne_bytes()).unwrap();
        }
        sleep(Duration::from_millis(10));
    }
}

impl Device {
    fn new(name: &str) -> Self {
        let script = format!("tunctl -t {name} && ip link set {name} up");
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .unwrap()
                .success()
        );
        let tap = tap::open(name, 1).unwrap().remove(0);
        // SAFETY: it holds only integers.
        let memory: &mut Memory = Box::leak(Box::new(unsafe { std::mem::zeroed() }));
        // Guest addresses are our own.
        let start = (&raw const *memory) as u64;
        memory.descriptors[0] = [memory.frame.as_ptr() as u64, memory.frame.len() as u64];
        let (used, available) = (
            memory.used.as_ptr() as u64,
            memory.available.as_ptr() as u64,
        );
        let kick = eventfd(0, EventfdFlags::CLOEXEC).unwrap();

        let file = File::options()
            .read(true)
            .write(true)
            .open("/dev/vhost-net")
            .unwrap();
        let request = |code: u32, argument: &[u64]| {
            // SAFETY: each argument below is as long as its request reads, and the memory that
            // the kernel goes on to use is never freed.
            let outcome = unsafe { libc::ioctl(file.as_raw_fd(), code.into(), argument.as_ptr()) };
            assert_eq!(outcome, 0, "{code:#x}: {}", std::io::Error::last_os_error());
        };
        let of_ring = |value: u32| u64::from(TRANSMIT) | u64::from(value) << 32;
        let descriptor = |fd: &OwnedFd| of_ring(fd.as_raw_fd().cast_unsigned());
        let set = |number, argument: &[u64]| request(opcode::write::<u64>(VHOST, number), argument);
        let [set_memory, set_size, set_addresses, set_kick, set_tap] = [3, 0x10, 0x11, 0x20, 0x30];
        let set_owner = opcode::none(VHOST, 1);
        request(set_owner, &[]);
        set(
            set_memory,
            &[1, start, size_of::<Memory>() as u64, start, 0],
        );
        set(set_size, &[of_ring(SIZE.into())]);
        let addresses = [of_ring(0), start, used, available, 0];
        request(opcode::write::<[u64; 5]>(VHOST, set_addresses), &addresses);
        set(set_kick, &[descriptor(&kick)]);
        set(set_tap, &[descriptor(&tap)]);
        Self {
            memory,
            kick,
            _open: (file, tap),
        }
    }
}

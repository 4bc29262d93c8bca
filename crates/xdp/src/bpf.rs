//! The few commands of `bpf(2)` that we need. The numbers and layouts are those of `linux/bpf.h`.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const LINK_CREATE: u32 = 28;

const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;
const LINK_TYPE_XDP: u32 = 6;

#[repr(C)]
struct Instruction {
    code: u8,
    /// The destination in the low four bits, and the source in the high.
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// `return bpf_redirect_map(map, context->rx_queue_index, XDP_PASS);`
///
/// It adds no metadata, so the kernel writes nothing into a chunk's headroom on its behalf.
fn instructions(map: BorrowedFd<'_>) -> [Instruction; 6] {
    const RX_QUEUE_INDEX: i16 = 16;
    const PSEUDO_MAP_FD: u8 = 1;
    const XDP_PASS: i32 = 2;
    const REDIRECT_MAP: i32 = 51;
    let of = |code, to: u8, from: u8, offset, immediate| Instruction {
        code,
        registers: to | from << 4,
        offset,
        immediate,
    };
    [
        // r2 = *(u32 *)(r1 + RX_QUEUE_INDEX)
        of(0x61, 2, 1, RX_QUEUE_INDEX, 0),
        // r1 = map, which takes two instructions
        of(0x18, 1, PSEUDO_MAP_FD, 0, map.as_raw_fd()),
        of(0, 0, 0, 0, 0),
        // r3 = XDP_PASS
        of(0xb7, 3, 0, 0, XDP_PASS),
        // call, and exit
        of(0x85, 0, 0, 0, REDIRECT_MAP),
        of(0x95, 0, 0, 0, 0),
    ]
}

/// # Safety
/// `attributes` is the start of what `command` takes, and any address in it is valid for that.
unsafe fn bpf<T>(command: u32, attributes: &mut T) -> io::Result<i32> {
    let at = ptr::from_mut(attributes);
    // SAFETY: the caller's promise. The kernel takes the fields that are left out as zero.
    match unsafe { libc::syscall(libc::SYS_bpf, command, at, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => result.try_into().map_err(io::Error::other),
    }
}

/// # Safety
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn create<T>(command: u32, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn number(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

fn address<T>(of: *const T) -> u64 {
    of.expose_provenance() as u64
}

/// A map from the numbers of `queues` queues to their sockets.
pub(crate) fn socket_map(queues: u32) -> io::Result<OwnedFd> {
    // SAFETY: its type, the sizes of a key and a value, and the number of entries.
    unsafe { create(MAP_CREATE, &mut [MAP_TYPE_XSKMAP, 4, 4, queues]) }
}

/// Puts `socket` into a [`socket_map`]. It leaves by itself when it is closed.
pub(crate) fn insert(map: BorrowedFd<'_>, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
    if info(map)?[0] != MAP_TYPE_XSKMAP {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let socket = number(socket);
    let mut attributes = [number(map).into(), address(&queue), address(&socket)];
    // SAFETY: the map, and the addresses of a key and a value, of four bytes each in such a map.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut attributes) }.map(drop)
}

/// Loads the program that gives each frame to its queue's socket in `map`, or else to the host.
pub(crate) fn program(map: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        license: u64,
        log_version_and_flags: [u32; 6],
        name: [u8; 16],
        offload_index: u32,
        attach_type: u32,
    }
    let instructions = instructions(map);
    let mut load = Load {
        kind: PROG_TYPE_XDP,
        count: instructions.len().try_into().map_err(io::Error::other)?,
        instructions: address(instructions.as_ptr()),
        license: address(c"Apache-2.0".as_ptr()),
        log_version_and_flags: [0; 6],
        name: *b"skvm\0\0\0\0\0\0\0\0\0\0\0\0",
        offload_index: 0,
        attach_type: ATTACH_TYPE_XDP,
    };
    // SAFETY: the addresses are of that many instructions, and of a C string.
    unsafe { create(PROG_LOAD, &mut load) }
}

/// Attaches `program` to the network device `index`, until the link that is returned is closed.
/// The kernel runs it in the driver if that can, and otherwise on each `sk_buff`.
pub(crate) fn link(program: BorrowedFd<'_>, index: u32) -> io::Result<OwnedFd> {
    // SAFETY: the program, its target, and the kind of attachment.
    unsafe { create(LINK_CREATE, &mut [number(program), index, ATTACH_TYPE_XDP]) }
}

/// The index of the network device that `link` is attached to; zero once that has gone.
pub(crate) fn linked_device(link: BorrowedFd<'_>) -> io::Result<u32> {
    match info(link)? {
        [LINK_TYPE_XDP, _id, _program, _, index, _] => Ok(index),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// The first words of what the kernel knows of a map or a link. The first is its type.
fn info(object: BorrowedFd<'_>) -> io::Result<[u32; 6]> {
    #[repr(C)]
    struct Query {
        object: u32,
        len: u32,
        info: u64,
    }
    let mut info = [0_u32; 6];
    let mut query = Query {
        object: number(object),
        len: 24,
        info: address((&raw mut info).cast_const()),
    };
    // SAFETY: there is room for that many bytes. Any address among them is null.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut query) }?;
    Ok(info)
}

//! Messages that break the vhost-user protocol.

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};

use rustix::event::epoll;
use skvm_control::status::State;
use skvm_rig::front::feature::MODERN;
use skvm_rig::front::frame::pattern;
use skvm_rig::front::memory::START;
use skvm_rig::front::wire::{self, Request, VERSION, header, message, ring_state};
use skvm_rig::front::{Connection, Memory, Options};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EventFd};

use crate::host::Host;
use crate::traffic::random;

pub fn words(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_ne_bytes())
        .collect()
}

/// Each must end its connection to the device `name`, and be counted.
pub fn send_each_malformed_message(host: &Host, name: &str) {
    let memory = Memory::new(1 << 20).unwrap();
    let file = memory.regions()[0].file.as_raw_fd();
    let (pipe, _writer) = std::io::pipe().unwrap();
    let read_only = File::open(format!("/proc/self/fd/{file}")).unwrap();
    let event = EventFd::new(EFD_CLOEXEC).unwrap();
    let poll = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    let (pipe, read_only, event) = (pipe.as_raw_fd(), read_only.as_raw_fd(), event.as_raw_fd());

    let with = |request, values: &[u64]| message(request, &words(values));
    let state = |request, index, number| message(request, &ring_state(index, number));
    let table = |regions: &[[u64; 4]]| {
        let count = [regions.len() as u64];
        with(
            Request::SET_MEM_TABLE,
            &[&count, regions.as_flattened()].concat(),
        )
    };
    let user = memory.user_address(START);
    let page = [START, 4096, user, 0];
    let cases: [(&str, Vec<u8>, &[RawFd]); _] = [
        ("request 0", header(0, VERSION, 0), &[]),
        ("an unknown request", header(9999, VERSION, 0), &[]),
        ("a wrong version", header(1, 2, 0), &[]),
        ("a reply", header(1, VERSION | 4, 0), &[]),
        ("a huge body", header(2, VERSION, u32::MAX), &[]),
        ("a short body", message(Request::SET_FEATURES, &[0; 4]), &[]),
        (
            "a wild ring to size",
            state(Request::SET_VRING_NUM, 255, 256),
            &[],
        ),
        (
            "a wild ring to stop",
            state(Request::GET_VRING_BASE, u32::MAX, 0),
            &[],
        ),
        (
            "a wild ring to kick",
            with(Request::SET_VRING_KICK, &[255]),
            &[event],
        ),
        (
            "no kick descriptor",
            with(Request::SET_VRING_KICK, &[0]),
            &[],
        ),
        (
            "a pipe to kick",
            with(Request::SET_VRING_KICK, &[0]),
            &[pipe],
        ),
        (
            "a pipe to kick",
            with(Request::SET_VRING_KICK, &[0]),
            &[poll.as_raw_fd()],
        ),
        (
            "a file to call",
            with(Request::SET_VRING_CALL, &[0]),
            &[file],
        ),
        ("memory without a file", table(&[page]), &[]),
        ("memory with two files", table(&[page]), &[file, file]),
        ("memory in a pipe", table(&[page]), &[pipe]),
        ("memory that is read-only", table(&[page]), &[read_only]),
        ("an empty region", table(&[[START, 0, user, 0]]), &[file]),
        (
            "a region beyond its file",
            table(&[[START, 2 << 20, user, 0]]),
            &[file],
        ),
        (
            "a region that wraps",
            table(&[[u64::MAX - 4095, 8192, user, 0]]),
            &[file],
        ),
        ("regions that overlap", table(&[page, page]), &[file, file]),
    ];
    let before = host.counter(name, "protocol_errors");
    for ((what, bytes, fds), count) in cases.iter().zip(before + 1..) {
        // In the middle of its work, when there is the most to tear down.
        let mut connection = Connection::open(&host.socket(name), &Options::default(), 2).unwrap();
        connection.start().unwrap();
        wire::send(connection.stream(), bytes, fds).unwrap();
        wire::wait_for_hangup(connection.stream()).expect(what);
        host.expect_counters(name, &[("protocol_errors", count)]);
        let stopped = host
            .wait_for(name, |device| device.virtqueues == 0)
            .unwrap();
        assert_eq!(stopped.state, State::Failed, "{what}, to {name}");
    }
}

/// Sends a few seeded messages, and then noise, on one connection.
pub fn send_random_messages(host: &Host, name: &str, seed: u64) {
    let event = EventFd::new(EFD_CLOEXEC).unwrap();
    let mut connection = Connection::open(&host.socket(name), &Options::default(), 2).unwrap();
    connection.start().unwrap();
    let file = connection.memory().regions()[0].file.as_raw_fd();
    let user = connection.memory().user_address(START);
    // Mostly of the right length and with likely values, or few would get past the first check.
    let likely = [
        0,
        1,
        1 << 32,
        256 << 32,
        0x100,
        4096,
        MODERN,
        user,
        u64::MAX,
    ];
    for dice in random(seed, 8 * 8, 1 << 20).chunks(8) {
        let pick = |die: usize, count: usize| usize::try_from(dice[die]).unwrap() % count;
        let (request, len) = match pick(0, 4) {
            0 => (pick(1, 45), pick(2, 6)),
            1 => ([5, 9, 37, 38][pick(1, 4)], 5),
            _ => ([2, 8, 10, 11, 12, 13, 14, 16, 18][pick(1, 9)], 1),
        };
        let body: Vec<_> = (0..len)
            .map(|at| likely[pick(3 + at, likely.len())])
            .collect();
        let [request, size] = [request, 8 * len].map(|n| u32::try_from(n).unwrap());
        let fds = match request {
            5 | 37 => vec![file],
            12..=14 => vec![event.as_raw_fd()],
            _ => vec![],
        };
        let bytes = [header(request, VERSION, size), words(&body)].concat();
        let _ = wire::send(connection.stream(), &bytes, &fds);
    }
    let _ = wire::send(connection.stream(), &pattern(seed, 40), &[]);
    connection.stream().shutdown(Shutdown::Write).unwrap();
    wire::wait_for_hangup(connection.stream()).unwrap();
}

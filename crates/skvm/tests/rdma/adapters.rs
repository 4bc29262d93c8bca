//! Daemons with RDMA devices, and guests on them.

use std::thread::sleep;
use std::time::Duration;

use skvm_rig::front::frame::pattern;
use skvm_rig::front::memory::START;
use skvm_rig::front::rdma::{
    Adapter, Attributes, Completion, CompletionQueue, Endpoint, Event, Gid, Shape, Status, connect,
};
use skvm_rig::front::{Memory, Options};

use crate::host::{Host, MODES, Setup, mac};

/// The memory of each guest.
pub const MEMORY_LEN: usize = 16 << 20;
/// How many events a guest has buffers for.
pub const EVENT_BUFFERS: u16 = 16;

/// A test of two adapters that reach each other, wherever they are.
pub type Case = fn(&mut Adapter, &mut Adapter);

/// Makes tests of each [`Case`] that is named.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        mod in_one_daemon {
            $(#[test]
            fn $case() {
                crate::adapters::in_one_daemon(super::$case);
            })*
        }
        mod across_a_link {
            $(#[test]
            fn $case() {
                crate::fabric::across_a_link(super::$case);
            })*
        }
    };
}

/// Runs `case` without an I/O core, and with one.
pub fn in_one_daemon(case: Case) {
    for host in hosts(&["a", "b"]) {
        case(&mut host.adapter("a"), &mut host.adapter("b"));
    }
}

/// A daemon with these devices in each mode, one after the other.
pub fn hosts(names: &[&str]) -> impl Iterator<Item = Host> {
    MODES.into_iter().map(|cores| {
        println!("with {cores} I/O cores");
        Setup::with_cores(cores, "").rdmas(names).start()
    })
}

/// The address of the device called `name`, or of one that a test makes up.
pub fn gid(name: &str) -> Gid {
    let [.., a, b, c] = mac(name);
    Gid::v4(10, a, b, c)
}

/// Memory that is full of noise, and of other noise for each name. So a new region has data to
/// send, and a byte that is copied from or to the wrong place shows.
pub fn options(name: &str) -> Options {
    let memory = Memory::new(MEMORY_LEN as u64).unwrap();
    memory.write(START, &pattern(gid(name).words()[1], MEMORY_LEN));
    Options {
        memory: Some(memory),
        queue_size: EVENT_BUFFERS,
        ..Options::default()
    }
}

impl Setup {
    pub fn rdma(self, name: &str, keys: &str) -> Self {
        self.table("rdma", name, keys)
    }

    pub fn rdmas(self, names: &[&str]) -> Self {
        names.iter().fold(self, |setup, name| setup.rdma(name, ""))
    }
}

impl Host {
    /// A guest on the device `name`, with the address [`gid`] of that name.
    #[track_caller]
    pub fn adapter(&self, name: &str) -> Adapter {
        self.adapter_at(name, gid(name))
    }

    #[track_caller]
    pub fn adapter_at(&self, name: &str, gid: Gid) -> Adapter {
        Adapter::connect(&self.socket(name), &options(name), gid).unwrap()
    }
}

/// Two ordinary queue pairs that are connected to each other.
#[track_caller]
pub fn pair(a: &mut Adapter, b: &mut Adapter) -> (Endpoint, Endpoint) {
    pair_with(a, b, &Attributes::default())
}

#[track_caller]
pub fn pair_with(a: &mut Adapter, b: &mut Adapter, with: &Attributes) -> (Endpoint, Endpoint) {
    connect(a, b, &Shape::default(), with).unwrap()
}

/// Attributes that give up on a silent peer as soon as the device allows.
pub fn impatient() -> Attributes {
    Attributes {
        timeout: 8,
        retries: 1,
        ..Attributes::default()
    }
}

/// Waits for a completion, which must be that of the request `id`, and have this status.
#[track_caller]
pub fn expect(queue: &mut CompletionQueue, id: u64, status: Status) -> Completion {
    let completion = queue.wait().unwrap();
    assert_eq!((completion.id, completion.status), (id, status));
    completion
}

/// Leaves the device the time to do what it should not.
pub fn linger() {
    sleep(Duration::from_millis(15));
}

#[track_caller]
pub fn expect_nothing(queue: &mut CompletionQueue) {
    linger();
    assert_eq!(queue.poll().unwrap(), None);
}

/// Waits for these events, in any order, and fails if there are others.
#[track_caller]
pub fn expect_events(adapter: &mut Adapter, expected: &[Event]) {
    let mut events = Vec::new();
    for _ in expected {
        let event = adapter.event();
        events.push(event.unwrap_or_else(|why| panic!("{events:?} of {expected:?}: {why}")));
    }
    events.extend(adapter.events().unwrap());
    let mut expected = expected.to_vec();
    events.sort();
    expected.sort();
    assert_eq!(events, expected);
}

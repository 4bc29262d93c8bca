//! Each way that we know in which a guest can break a ring.

use std::sync::atomic::Ordering::SeqCst;

use skvm_rig::front::memory::START;
use skvm_rig::front::ring::{Descriptor, INDIRECT, NEXT, WRITE};
use skvm_rig::front::{Connection, Error, Memory, Ring};

use crate::host::Host;
use crate::traffic::frame;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Transmit,
    Receive,
    Disk,
}

/// A fresh ring, and the means to break it.
pub struct Trap<'a> {
    ring: &'a mut Ring,
    memory: &'a Memory,
    target: Target,
}

impl Trap<'_> {
    /// A descriptor that would do for this queue, but for `flags` and `link`.
    fn buffer(&self, flags: u16, link: u16) -> Descriptor {
        let direction = if self.target == Target::Receive {
            WRITE
        } else {
            0
        };
        Descriptor {
            addr: self.memory.allocate(128),
            len: 128,
            flags: flags | direction,
            link,
        }
    }

    /// A descriptor of a table that holds `entries`.
    fn table(&self, entries: &[Descriptor]) -> Descriptor {
        let len = 16 * u32::try_from(entries.len()).unwrap();
        let addr = self.memory.allocate(len.into());
        for (&entry, at) in entries.iter().zip((addr..).step_by(16)) {
            self.ring.write_descriptor(at, entry);
        }
        Descriptor {
            addr,
            len,
            flags: INDIRECT,
            link: 0,
        }
    }

    /// A chain of one descriptor: a good one, after `change`.
    fn changed(&self, change: impl Fn(&mut Descriptor)) -> Vec<Descriptor> {
        changed(self.buffer(0, 0), change)
    }

    /// The same for a table of two.
    fn changed_table(&self, change: impl Fn(&mut Descriptor)) -> Vec<Descriptor> {
        changed(
            self.table(&[self.buffer(NEXT, 1), self.buffer(0, 0)]),
            change,
        )
    }

    /// Overwrites a field of the available ring, and posts nothing.
    fn poke(&self, fields: &[(u64, u16)]) -> Vec<Descriptor> {
        for &(offset, value) in fields {
            let field = self.memory.u16(self.ring.areas().driver + offset);
            field.store(value, SeqCst);
        }
        Vec::new()
    }

    fn end_of_memory(&self) -> u64 {
        START + self.memory.regions()[0].len
    }
}

fn changed(mut descriptor: Descriptor, change: impl Fn(&mut Descriptor)) -> Vec<Descriptor> {
    change(&mut descriptor);
    vec![descriptor]
}

/// A name, words that the reason must have, and the descriptors to post.
pub type Case = (&'static str, &'static str, fn(&Trap) -> Vec<Descriptor>);

pub const ON_BOTH_LAYOUTS: &[Case] = &[
    ("endless", "longer", |t| {
        let size = t.ring.size();
        (1..=size).map(|next| t.buffer(NEXT, next % size)).collect()
    }),
    ("huge-table", "indirect", |t| {
        let entries: Vec<_> = (1..1025).map(|next| t.buffer(NEXT, next)).collect();
        vec![t.table(&[entries, vec![t.buffer(0, 0)]].concat())]
    }),
    ("nested-table", "nested", |t| {
        vec![t.table(&t.changed_table(|_| ()))]
    }),
    ("empty-table", "indirect", |t| {
        t.changed_table(|d| d.len = 0)
    }),
    ("odd-table", "indirect", |t| t.changed_table(|d| d.len = 33)),
    ("chained-table", "indirect", |t| {
        let table = t.changed_table(|d| (d.flags, d.link) = (INDIRECT | NEXT, 1));
        [table, vec![t.buffer(0, 0)]].concat()
    }),
    ("table-outside", "outside", |t| {
        t.changed_table(|d| d.addr = t.end_of_memory())
    }),
    ("entry-outside", "outside", |t| {
        vec![t.table(&t.changed(|d| d.addr = 0))]
    }),
    ("read-after-write", "follows", |t| {
        vec![t.buffer(WRITE | NEXT, 1), t.changed(|d| d.flags = 0)[0]]
    }),
    ("before-memory", "outside", |t| {
        t.changed(|d| d.addr = START - 1)
    }),
    ("past-memory", "outside", |t| {
        t.changed(|d| d.addr = t.end_of_memory() - 127)
    }),
    ("address-wraps", "outside", |t| {
        t.changed(|d| d.addr = u64::MAX - 63)
    }),
    ("huge-length", "outside", |t| {
        t.changed(|d| d.len = u32::MAX)
    }),
    ("short-header", "header", |t| match t.target {
        Target::Disk => {
            let header = t.changed(|d| (d.len, d.flags, d.link) = (15, NEXT, 1));
            [header, vec![t.buffer(WRITE, 0)]].concat()
        }
        _ => t.changed(|d| d.len = 11),
    }),
    ("wrong-direction", "", |t| match t.target {
        Target::Disk => t.changed(|_| ()),
        _ => t.changed(|d| d.flags ^= WRITE),
    }),
];

/// A packed ring has no links, and no indices of the driver's.
pub const ON_SPLIT_RINGS: &[Case] = &[
    ("self-loop", "loops", |t| vec![t.buffer(NEXT, 0)]),
    ("table-loop", "loops", |t| {
        vec![t.table(&[t.buffer(NEXT, 1), t.buffer(NEXT, 0)])]
    }),
    ("wild-link", "index", |t| {
        vec![t.buffer(NEXT, t.ring.size())]
    }),
    ("wild-table-link", "index", |t| {
        vec![t.table(&[t.buffer(NEXT, 1)])]
    }),
    ("wild-head", "index", |t| {
        t.poke(&[(4, t.ring.size()), (2, 1)])
    }),
    ("index-ahead", "index", |t| {
        t.poke(&[(2, t.ring.size() + 1)])
    }),
    ("index-behind", "index", |t| t.poke(&[(2, u16::MAX)])),
];

/// Breaks the running, empty ring of `target`, and waits for the error descriptor to say so.
pub fn spring(host: &Host, name: &str, connection: &mut Connection, target: Target, case: &Case) {
    let index = usize::from(target == Target::Transmit);
    let (memory, queue) = connection.queue(index);
    let ring = &mut queue.ring;
    let trap = Trap {
        ring,
        memory,
        target,
    };
    let descriptors = case.2(&trap);
    if !descriptors.is_empty() {
        trap.ring.add_raw(&descriptors).unwrap();
        trap.ring.publish();
    }
    queue.kick.write(1).unwrap();
    if target == Target::Receive {
        host.nic("peer", 0).transmit(&frame("peer", name));
    }
    let outcome = connection.wait(index..=index);
    assert!(matches!(outcome, Err(Error::Broken(_))), "{outcome:?}");
}

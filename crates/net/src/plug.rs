//! A port's place on a switch, which may change while frames flow.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use skvm_iocore::lock;

use crate::port::{Counters, Port};
use crate::switch::Table;

/// A table, and a port's position in it.
type Place = (Arc<Table>, usize);

struct Shared {
    /// The port as its next table is to have it.
    wanted: Mutex<Arc<Port>>,
    place: Mutex<Place>,
    /// Rises with each new place, and so spares a batch the lock.
    edition: AtomicU64,
}

/// One port, on whichever switch has [joined](crate::Switch::join) it last.
#[derive(Clone)]
pub struct Plug {
    first: Arc<Port>,
    shared: Arc<Shared>,
}

impl Plug {
    /// The plug of `port`, which reaches nobody yet.
    pub fn new(port: Port) -> Self {
        let first = Arc::new(port);
        let shared = Arc::new(Shared {
            wanted: Mutex::new(first.clone()),
            place: Mutex::new((Table::new(vec![first.clone()]).into(), 0)),
            edition: AtomicU64::new(0),
        });
        Self { first, shared }
    }

    /// Gives it the addresses, VLANs and filter of `port`, from when it is next joined or wired.
    /// It keeps its queues and its counters.
    pub fn change(&self, port: Port) {
        *lock(&self.shared.wanted) = Arc::new(Port {
            id: self.first.id,
            sink: self.first.sink.clone(),
            counters: self.counters(),
            ..port
        });
    }

    /// The port as it was at first. Only its sink and its counters are sure to be the same still.
    pub(crate) fn port(&self) -> &Port {
        &self.first
    }

    /// The port's counters.
    pub fn counters(&self) -> Arc<Counters> {
        self.first.counters.clone()
    }

    pub(crate) fn wanted(&self) -> Arc<Port> {
        lock(&self.shared.wanted).clone()
    }

    pub(crate) fn insert(&self, table: Arc<Table>, at: usize) {
        // The old table is freed outside the lock, which a lane may be waiting for.
        let old = std::mem::replace(&mut *lock(&self.shared.place), (table, at));
        self.shared.edition.fetch_add(1, Release);
        drop(old);
    }
}

/// A lane's copy of its plug's place.
#[derive(Default)]
pub(crate) struct View {
    edition: u64,
    place: Option<Place>,
}

impl View {
    /// The table that `plug` is in now, and its port's position there.
    #[inline(always)]
    pub(crate) fn of(&mut self, plug: &Plug) -> (&Table, usize) {
        let edition = plug.shared.edition.load(Acquire);
        if edition != self.edition {
            (self.edition, self.place) = (edition, None);
        }
        let (table, at) = self.place.get_or_insert_with(|| look_up(plug));
        (table, *at)
    }

    /// Lets go of the table. Or each idle lane could keep another old one in memory.
    pub(crate) fn close(&mut self) {
        self.place = None;
    }
}

#[cold]
fn look_up(plug: &Plug) -> Place {
    lock(&plug.shared.place).clone()
}

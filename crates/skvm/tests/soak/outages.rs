//! Kills and upgrades, which alone excuse a lost frame or a broken RDMA connection.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock, RwLockReadGuard};

use crate::chores::switch_modes;
use crate::host::{Host, SKVM};

#[derive(Default)]
struct Shared {
    /// Each rises before its outage begins.
    kills: AtomicU64,
    upgrades: AtomicU64,
    calm: RwLock<()>,
}

#[derive(Clone, Default)]
pub struct Outages(Arc<Shared>);

impl Outages {
    pub fn kill(&self, host: &mut Host) {
        let _storm = self.0.calm.write();
        self.0.kills.fetch_add(1, SeqCst);
        host.kill().unwrap();
        switch_modes(host);
        host.start_again().unwrap();
    }

    pub fn upgrade(&self, host: &mut Host) {
        let _storm = self.0.calm.write();
        self.0.upgrades.fetch_add(1, SeqCst);
        assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]);
    }

    pub fn kills(&self) -> u64 {
        self.0.kills.load(SeqCst)
    }

    pub fn all(&self) -> u64 {
        self.kills() + self.0.upgrades.load(SeqCst)
    }

    /// The daemon is up while this is held.
    pub fn calm(&self) -> RwLockReadGuard<'_, ()> {
        self.0.calm.read().unwrap()
    }
}

impl fmt::Display for Outages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} kills; {} upgrades",
            self.kills(),
            self.all() - self.kills()
        )
    }
}

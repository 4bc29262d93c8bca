//! Two hosts and the cable between them: network namespaces, and a veth.

use std::fs::{self, File, Permissions};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use skvm_control::fabric::{Link, Report, State, Transport};
use skvm_rig::front::PATIENCE;
use skvm_rig::front::rdma::{Adapter, Request, Status};
use tempfile::NamedTempFile;

use super::soft_roce;
use crate::adapters::{Case, pair};
use crate::host::{Host, Setup};
use crate::root::{is_root, run};

pub const ADDRESSES: [&str; 2] = ["10.9.0.1", "10.9.0.2"];
/// How `status` names the hosts.
pub const PEERS: [&str; 2] = ["10.9.0.1:7587", "10.9.0.2:7587"];
pub const SECRET: &str = "3q2+7wABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhs=\n";

pub struct Sites {
    /// Soft-RoCE works only in the first namespace, so with that there are none.
    namespaces: Option<[File; 2]>,
    pub secrets: [NamedTempFile; 2],
}

impl Sites {
    /// `None`, and the test is skipped, unless we are root.
    pub fn new() -> Option<Self> {
        is_root().then_some(())?;
        let namespace = || {
            // SAFETY: the table of descriptors, which is what makes this call unsafe, stays shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let namespaces = || [(); 2].map(|()| thread::spawn(namespace).join().unwrap());
        let sites = Self {
            namespaces: (!soft_roce::is_here()).then(namespaces),
            secrets: [(); 2].map(|()| NamedTempFile::new().unwrap()),
        };
        for secret in &sites.secrets {
            write_secret(secret.path(), SECRET, 0o600);
        }
        if let Some([_, far]) = &sites.namespaces {
            let far = format!("/proc/{}/fd/{}", std::process::id(), far.as_raw_fd());
            sites.ip(
                0,
                &format!("link add cable0 type veth peer name cable1 netns {far}"),
            );
            for (site, address) in ADDRESSES.into_iter().enumerate() {
                sites.ip(site, &format!("address add {address}/24 dev cable{site}"));
                sites.ip(site, &format!("link set cable{site} up"));
                sites.ip(site, "link set lo up");
            }
        }
        Some(sites)
    }

    /// Runs `work`, and all that it starts, at a site.
    pub fn at<T: Send>(&self, site: usize, work: impl FnOnce() -> T + Send) -> T {
        let there = || {
            if let Some(namespaces) = &self.namespaces {
                move_into_link_name_space(namespaces[site].as_fd(), None).unwrap();
            }
            work()
        };
        thread::scope(|scope| scope.spawn(there).join().unwrap())
    }

    fn ip(&self, site: usize, words: &str) {
        self.at(site, || run(&format!("ip {words}"), &[]));
    }

    pub fn cut(&self) {
        self.ip(1, "link set cable1 down");
    }

    pub fn mend(&self) {
        self.ip(1, "link set cable1 up");
        if soft_roce::is_here() {
            self.ip(1, soft_roce::ROUTE_BACK);
        }
    }

    /// Starts the daemon of a site, with a `[fabric]` that listens and has further `keys`.
    pub fn start(&self, site: usize, setup: Setup, keys: &str) -> Host {
        let setup = setup.section(&self.table(site, keys));
        self.at(site, || setup.start())
    }

    pub fn table(&self, site: usize, keys: &str) -> String {
        let listen = self
            .namespaces
            .as_ref()
            .map_or(ADDRESSES[site], |_| "0.0.0.0");
        let secret = self.secrets[site].path();
        format!("[fabric]\nlisten = '{listen}'\nsecret_file = {secret:?}\n{keys}\n")
    }

    /// Starts both daemons with the same `peers`, and waits for their link.
    pub fn join(&self, [near, far]: [Setup; 2]) -> [Host; 2] {
        let keys = format!("peers = {ADDRESSES:?}");
        let hosts = [self.start(0, near, &keys), self.start(1, far, &keys)];
        expect_up(&hosts);
        hosts
    }

    /// The same with the devices `a` and `b`, one on an I/O core and one on a thread.
    pub fn join_a_and_b(&self) -> [Host; 2] {
        self.join([Setup::new().rdmas(&["a"]), plain().rdmas(&["b"])])
    }
}

/// A daemon without I/O cores.
pub fn plain() -> Setup {
    Setup::with_cores(0, "")
}

pub fn write_secret(path: &Path, text: &str, mode: u32) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

impl Host {
    /// Waits until `find` finds something in the report of its fabric.
    #[track_caller]
    pub fn in_fabric<T>(&self, find: impl Fn(&Report) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let report = self.status().unwrap().fabric.unwrap();
            if let Some(found) = find(&report) {
                return found;
            }
            assert!(Instant::now() < deadline, "waited in vain on {report:?}");
            sleep(Duration::from_millis(5));
        }
    }

    /// Waits until its link to a site is in `state`, with any `words` in the reason.
    #[track_caller]
    pub fn expect_link(&self, site: usize, state: State, words: &str) -> Link {
        self.in_fabric(|report| {
            let link = report.links.iter().find(|it| it.peer == PEERS[site])?;
            let reason = link.reason.as_deref().unwrap_or_default();
            (link.state == state && reason.contains(words)).then(|| link.clone())
        })
    }
}

/// Waits for the link, which must go through the RDMA devices if there are any.
#[track_caller]
pub fn expect_up(hosts: &[Host; 2]) {
    for (site, host) in hosts.iter().enumerate() {
        let link = host.expect_link(1 - site, State::Up, "");
        let way = match soft_roce::is_here() {
            true => (Some(Transport::Verbs), Some(format!("rxe{site}"))),
            false => (Some(Transport::Tcp), None),
        };
        assert_eq!((link.transport, link.device), way, "{:?}", link.reason);
    }
}

/// A write gets through each way. From then on, each host knows the other's guest.
#[track_caller]
pub fn converse(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair(a, b);
    for end in [&mut near, &mut far] {
        let nothing = Request::write(&[], Default::default());
        assert_eq!(end.run(&nothing).unwrap().status, Status::Success);
    }
    a.close(&near).unwrap();
    b.close(&far).unwrap();
}

/// Runs `case` with a guest on each host.
pub fn across_a_link(case: Case) {
    let Some(sites) = Sites::new() else {
        return;
    };
    let hosts = sites.join_a_and_b();
    let (mut a, mut b) = (hosts[0].adapter("a"), hosts[1].adapter("b"));
    converse(&mut a, &mut b);
    case(&mut a, &mut b);
    for host in &hosts {
        assert_eq!(host.log().matches(" is up").count(), 1);
    }
}

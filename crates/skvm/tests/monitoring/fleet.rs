//! Two daemons under one Prometheus. All that can be shown or go wrong does so on the first.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use skvm_rig::cache_feed::Feed;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::disk::Request;
use skvm_rig::front::{Disk, Nic, Options};
use skvm_rig::guard::{Guard, Tenant};
use tempfile::NamedTempFile;

use crate::daemon::{self, SKVM, Traffic};
use crate::metrics::{ANY_PORT, address};
use crate::prometheus::Prometheus;
use crate::{alerts, dashboard};

/// One scene for all the checks, since Prometheus takes seconds to begin.
#[test]
fn a_real_prometheus_has_all_that_the_alerts_and_the_dashboard_ask_for() {
    let [image, mut secret] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    image.as_file().set_len(1 << 20).unwrap();
    secret.write_all(&[b's'; 32]).unwrap();
    let link = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
    let link = link.unwrap();
    let shared = format!("{ANY_PORT}[fabric]\nsecret_file = {:?}\n", secret.path());
    let quiet = Daemon::start(SKVM.as_ref(), &format!("{shared}listen = '{link}'")).unwrap();
    let tables = format!(
        "{shared}peers = ['{link}']\n{}[[disk]]\nname = 'slow'\npath = {:?}\nmax_iops = 100",
        include_str!("fleet.toml"),
        image.path()
    );
    let busy = daemon::start(&tables, 0);
    let _traffic = Traffic::start(&busy);

    let [flooder, spy, db] =
        ["flooder", "spy", "db"].map(|it| Tenant::start(SKVM.as_ref(), it).unwrap());
    let feed = Feed::start("spy", "db").unwrap();
    let config = crate::guard::config([&flooder, &spy, &db], &feed);
    let _guard = Guard::start_in(&busy.run_dir(), Command::new(SKVM), &[], &config).unwrap();
    feed.attack(true);
    flooder.write_at(1_000_000).unwrap();

    let hosts = [address(&busy), address(&quiet)];
    let prometheus = Prometheus::start(&hosts);
    thread::scope(|scope| {
        let (_going_on, end) = mpsc::channel();
        let busy = &busy;
        scope.spawn(move || misbehave(busy, &end));
        dashboard::every_query_returns_data(&prometheus);
        dashboard::the_variables_choose_hosts_and_devices(&prometheus, &hosts);
        alerts::name_only_what_is_exported(&prometheus);
        alerts::tell_of_the_spy_and_the_failed_disk(&prometheus, &hosts[0]);
    });
}

/// Spoofs frames, and gives a disk too many requests and bad ones.
fn misbehave(daemon: &Daemon, end: &mpsc::Receiver<()>) {
    let mut disk = Disk::connect(&daemon.socket("slow"), &Options::default()).unwrap();
    let mut nic = Nic::connect(&daemon.socket("liar"), &Options::default()).unwrap();
    while end.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
        disk.run(&Request::write(0, &[1; 512])).unwrap();
        disk.run(&Request::read(1 << 30, 512)).unwrap();
        nic.send(&[2; 60]).unwrap();
    }
}

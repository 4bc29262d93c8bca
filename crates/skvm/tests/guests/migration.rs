//! A guest moves between two QEMUs and two daemons, which share its images and a bridge.

use std::io::Read;
use std::net::{Ipv4Addr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skvm_control::status::State;
use skvm_rig::daemon::Daemon;
use skvm_rig::guest::checks::{self, Payload};
use skvm_rig::guest::kernel::Kernel;
use skvm_rig::guest::{Guest, Spec};

use crate::host::{self, Images, Mode, net, run, tool};
use crate::{root, soak};

const HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
const DEVICES: [&str; 3] = ["nic", "scratch", "library"];

fn ip(arguments: &str) {
    run(tool("ip").args(arguments.split(' ')));
}

/// Before 9.0, QEMU's emulator can miss a vCPU's writes in a migration, unless the size of the memory is no multiple of 256 KiB.
pub fn migratable(spec: Spec) -> Spec {
    let size = format!("{}k", (256 << 10) + 8);
    let backend = format!("memory-backend-memfd,id=odd,size={size},share=on");
    spec.no_shared_memory()
        .qemu_args(["-m", &size, "-object", &backend])
        .qemu_args(["-machine", "memory-backend=odd"])
}

fn spec(daemon: &Daemon, cpus: u16, qemu_args: &[&str]) -> Spec {
    // Or the guest's own zeroing would mark the pages that only the daemon writes.
    let spec = host::guest(daemon, &DEVICES).kernel_arg("init_on_alloc=0");
    soak::equip(migratable(spec).vcpus(cpus.into())).qemu_args(qemu_args)
}

fn set_pace(guest: &mut Guest, bytes_per_second: u32, downtime_ms: u32) {
    let pace = json!({"max-bandwidth": bytes_per_second, "downtime-limit": downtime_ms});
    guest.qmp("migrate-set-parameters", pace).unwrap();
}

pub fn await_migration(guest: &mut Guest, reached: impl Fn(&Value) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let state = guest.qmp("query-migrate", json!({})).unwrap();
        if reached(&state) {
            return;
        }
        assert!(
            state["status"] != "failed" && Instant::now() < deadline,
            "{state}"
        );
        thread::sleep(Duration::from_millis(20));
    }
}

/// Counts the streams that the guest sends to the host, each of which must be like the first.
fn receive_streams() -> thread::JoinHandle<usize> {
    let listener = TcpListener::bind((HOST, 5002)).unwrap();
    thread::spawn(move || {
        let streams = listener.incoming().map(|stream| {
            let mut bytes = Vec::new();
            stream.unwrap().read_to_end(&mut bytes).unwrap();
            bytes
        });
        let mut streams = streams.take_while(|bytes| bytes != b"end\n");
        let first = streams.next().unwrap();
        assert_eq!(first.len(), 1 << 20);
        1 + streams.inspect(|bytes| assert!(*bytes == first)).count()
    })
}

fn migrate(keys: &str, disk_keys: &str, queues: u16, qemu_args: &[&str]) {
    // No mirror can be reached from the namespace.
    Kernel::find().unwrap();
    if !root::isolate() {
        return;
    }
    ip("link add br0 type bridge");
    ip(&format!("address add {HOST}/24 dev br0"));
    ip("link set br0 up");
    let images = Images::new();
    let keys = format!("{keys}\nqueues = {queues}");
    let multi = if queues > 1 { " multi_queue" } else { "" };
    let disk_keys = format!("{keys}\n{disk_keys}");
    let disks = images.disk("scratch", 4, &disk_keys) + &images.disk("library", 16, &disk_keys);
    let library: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(16 << 20)
        .collect();
    std::fs::write(images.path("library"), library).unwrap();
    let [source, destination] = ["tap0", "tap1"].map(|tap| {
        ip(&format!("tuntap add {tap} mode tap{multi}"));
        ip(&format!("link set {tap} master br0 up"));
        let nic = net("nic", 2, &format!("tap = '{tap}'\n{keys}"));
        host::serve(Mode::PollingCore, &(nic + &disks))
    });
    let mut guest = spec(&source, queues, qemu_args).start().unwrap();
    let mut arrived = spec(&destination, queues, qemu_args)
        .incoming()
        .start()
        .unwrap();
    checks::set_address(&mut guest, "eth0", GUEST).unwrap();
    let streams = receive_streams();
    Payload::new(&mut guest, 1).unwrap();
    guest
        .check(&format!("soak disk_round & soak net_round {HOST} &"))
        .unwrap();

    // Post-copy would make an I/O core wait for pages.
    let post_copy = json!({"capabilities": [{"capability": "postcopy-ram", "state": true}]});
    let refusal = arrived
        .qmp("migrate-set-capabilities", post_copy)
        .unwrap_err();
    assert!(refusal.to_string().contains("ostcopy"), "{refusal}");

    // A first attempt is cancelled, after the guest has been stopped and continued in it.
    set_pace(&mut guest, 4096, 0);
    guest
        .qmp("migrate", json!({"uri": "exec:cat >/dev/null"}))
        .unwrap();
    await_migration(&mut guest, |state| state["status"] == "active");
    for command in ["stop", "cont", "migrate_cancel"] {
        guest.qmp(command, json!({})).unwrap();
    }
    await_migration(&mut guest, |state| state["status"] == "cancelled");

    // It all but stops once most memory has been sent. The daemon alone then changes 16 MiB of it.
    let uri = json!({"uri": format!("unix:{}", images.path("stream").display())});
    arrived.qmp("migrate-incoming", uri.clone()).unwrap();
    set_pace(&mut guest, 40 << 20, 0);
    guest.qmp("migrate", uri).unwrap();
    await_migration(&mut guest, |state| {
        state["ram"]["remaining"]
            .as_u64()
            .is_some_and(|bytes| bytes < 32 << 20)
    });
    set_pace(&mut guest, 4096, 0);
    let fill_cache =
        "sleep 1000 </dev/vdb & exec 4</dev/vdb; dd bs=1M of=/dev/null status=none <&4";
    guest.check(fill_cache).unwrap();
    source.upgrade(env!("CARGO_BIN_EXE_skvm").as_ref()).unwrap();
    await_migration(&mut guest, |state| state["status"] == "active");
    set_pace(&mut guest, 1 << 30, 2000);
    await_migration(&mut guest, |state| state["status"] == "completed");

    for name in DEVICES {
        destination
            .wait_for(name, |device| device.state == State::Running)
            .unwrap();
        assert_eq!(source.device(name).unwrap().state, State::Connected);
    }
    assert_eq!(
        arrived.check("digest /dev/vdb").unwrap(),
        images.digest("library")
    );
    assert!(host::counter(&destination, "library", "read_bytes") < 1 << 20);
    for (name, bytes) in [("nic", "tx_bytes"), ("scratch", "write_bytes")] {
        destination
            .wait_for(name, |device| device.counters[bytes] > 2 << 20)
            .unwrap();
    }
    arrived.check("touch /tmp/enough").unwrap();
    let [_, sent] = ["disk_round", "net_round"].map(|job| soak::rounds(&mut arrived, job));
    arrived
        .check(&format!("nc {HOST} 5002 -e echo end"))
        .unwrap();
    assert_eq!(streams.join().unwrap(), sent);
    host::assert_no_faults(&source);
    host::assert_no_faults(&destination);
}

#[test]
fn a_guest_migrates_under_io_with_every_byte_in_place() {
    migrate("", "", 1, &[]);
}

#[test]
#[ignore = "slow: make test-full"]
fn a_guest_migrates_with_packed_rings_cached_images_and_no_announcement_of_its_own() {
    let silent = ["-global", "virtio-net-pci.guest_announce=off"];
    migrate("ring = 'packed'", "direct = false", 1, &silent);
}

#[test]
#[ignore = "slow: make test-full"]
fn a_guest_migrates_with_two_queues_on_each_device() {
    migrate("", "", 2, &[]);
}

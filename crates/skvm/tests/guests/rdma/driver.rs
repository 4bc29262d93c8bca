//! The driver among the guest's other drivers.

use skvm_rig::guest::checks::{self, Payload};
use skvm_rig::guest::{Guest, rdma};

use super::pair::{self, DEVICES, SERVER};
use crate::host::{Images, Mode};
use crate::pair::{ADDRESSES, NICS};

const ABSENT: &str = "while [ -e /sys/class/infiniband/skvm0 ]; do usleep 50000; done";

/// Waits for the device, and connects the guest to itself.
fn assert_works(guest: &mut Guest) {
    rdma::await_device(guest, rdma::DEVICE).unwrap();
    let options = format!("-a {} -C 3 -V -v", ADDRESSES[SERVER]);
    rdma::serve(guest, &format!("rping -s {options}")).unwrap();
    let report = rdma::check(guest, &format!("rping -c {options}; finish")).unwrap();
    assert!(report.contains("rdma-ping-2"), "{report}");
}

#[test]
#[ignore = "slow: downloads a second kernel"]
fn the_driver_spares_disks_follows_its_nic_and_lives_beside_soft_roce() {
    let images = Images::new();
    let daemon = pair::serve(Mode::ThreadPerDevice, &images.disk("disk", 1, ""));
    let spec = pair::spec(&daemon, SERVER, |spec| {
        let spec = spec.devices(daemon.config(), &[NICS[SERVER], DEVICES[SERVER], "disk"]);
        rdma::with_soft_roce(spec).unwrap()
    });
    let guest = &mut spec.start().unwrap();
    rdma::bring_up(guest, ADDRESSES[SERVER]).unwrap();

    // Unloaded under a program, and then offered the disk before virtio_blk is.
    rdma::serve(guest, "ibv_rc_pingpong -g 1").unwrap();
    guest.check("rmmod virtio_blk skvm_rdma").unwrap();
    let left = daemon.device(DEVICES[SERVER]).unwrap().rdma.unwrap();
    assert_eq!(left.queue_pairs, 0, "the session was not ended");
    rdma::check(guest, "abandon").unwrap();
    guest
        .check("insmod /modules/*skvm_rdma.ko; insmod /modules/*virtio_blk.ko")
        .unwrap();
    assert_eq!(guest.check("ls /sys/block").unwrap(), "vda");
    let payload = Payload::new(guest, 1).unwrap();
    checks::write_disk(guest, "/dev/vda").unwrap();
    assert_eq!(images.digest("disk"), payload.digest);
    assert_works(guest);

    guest
        .check(&format!(
            "rmmod virtio_net; {ABSENT}; insmod /modules/*virtio_net.ko"
        ))
        .unwrap();
    rdma::bring_up(guest, ADDRESSES[SERVER]).unwrap();
    assert_works(guest);

    // Soft-RoCE watches the same NIC, and at its exit unregisters all that has its driver id.
    guest
        .check("rdma link add rxe0 type rxe netdev eth0; ip link set eth0 down")
        .unwrap();
    assert!(
        guest
            .check("ibv_devinfo -d skvm0")
            .unwrap()
            .contains("PORT_DOWN")
    );
    guest
        .check("ip link set eth0 up; rdma link delete rxe0; rmmod rdma_rxe")
        .unwrap();
    assert_works(guest);
    pair::assert_sound(guest);
}

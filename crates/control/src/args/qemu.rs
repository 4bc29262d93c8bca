//! Arguments for `qemu-system-x86_64`.

use super::{Device, Error, Options, QemuVersion, are_lending, rx_queue_size, select};
use crate::config::{Config, Net, RingLayout};

/// This release brought `reconnect-ms`; 10.2 dropped `reconnect`.
const HAS_RECONNECT_MS: QemuVersion = QemuVersion(9, 2);
/// This release always names its threads, and deprecates `debug-threads`.
const NAMES_THREADS: QemuVersion = QemuVersion(11, 0);

/// The arguments that give a VM the devices called `names`: one word each, with no shell quoting.
pub fn qemu(config: &Config, names: &[&str], options: &Options) -> Result<Vec<String>, Error> {
    let devices = select(config, names)?;
    let mut pairs = memory(options, are_lending(&devices))?;
    let reconnect = if options.qemu_version >= Some(HAS_RECONNECT_MS) {
        "reconnect-ms=200"
    } else {
        "reconnect=1"
    };
    for device in devices {
        let id = device.id();
        let socket = config.socket_of(device);
        let path = socket.to_string_lossy().replace(',', ",,");
        // A listening QEMU still waits for the back end, but only when it sets the device up.
        let role = device.connect().map_or(reconnect, |_| "server=on,wait=off");
        pairs.push(("-chardev", format!("socket,id={id},path={path},{role}")));
        match device {
            Device::Net(net) => {
                let queues = net.queues.unwrap_or(1);
                let netdev = format!("vhost-user,id={id},chardev={id},queues={queues}");
                pairs.push(("-netdev", netdev));
                pairs.push(("-device", nic(net, &id, options)));
            }
            Device::Disk(_) | Device::Rdma(_) => pairs.push(("-device", drive(device, &id))),
        }
    }
    // Placement knows vCPU threads by their names. QEMU merges this into any other `-name`.
    if options.qemu_version < Some(NAMES_THREADS) {
        pairs.push(("-name", "debug-threads=on".to_owned()));
    }
    let words = pairs
        .into_iter()
        .map(|(option, value)| [option.to_owned(), value]);
    Ok(words.flatten().collect())
}

fn memory(options: &Options, is_lent: bool) -> Result<Vec<(&'static str, String)>, Error> {
    let Some(size) = options.memory else {
        return Ok(Vec::new());
    };
    let mut backend = format!("memory-backend-memfd,id=skvm-memory,size={size},share=on");
    if options.hugepages {
        if !size.mib.is_multiple_of(2) {
            return Err(Error::OddHugePages(size));
        }
        backend += ",hugetlb=on";
    }
    if is_lent {
        backend += ",prealloc=on";
    }
    Ok(vec![
        ("-m", size.to_string()),
        ("-object", backend),
        ("-machine", "memory-backend=skvm-memory".to_owned()),
    ])
}

fn nic(net: &Net, id: &str, options: &Options) -> String {
    // QEMU keeps the control queue, so we would never hear that the guest changed an offload.
    let mut device = format!(
        "virtio-net-pci,id={id},netdev={id},mac={},rx_queue_size={},ctrl_guest_offloads=off",
        net.mac,
        rx_queue_size(net)
    );
    if net.has_zero_copy_receive() {
        // Linux then posts whole pages, where mergeable buffers would have 1,536 bytes.
        device += ",mrg_rxbuf=off";
    }
    let pairs = net.queues.unwrap_or(1);
    if pairs > 1 {
        device += ",mq=on";
    }
    if options.emulated {
        // Without KVM, QEMU 7.2 crashes when a vhost-user NIC uses MSI-X.
        device += ",vectors=0";
    } else if pairs > 1 {
        // One for each virtqueue, the control queue included, and one for config changes.
        device += &format!(",vectors={}", 2 * pairs + 2);
    }
    if let Some(mtu) = net.mtu {
        device += &format!(",host_mtu={mtu}");
    }
    device + packed(net.ring)
}

fn drive(device: Device<'_>, id: &str) -> String {
    let (queues, ring) = device.as_drive();
    let packed = packed(ring);
    format!("vhost-user-blk-pci,id={id},chardev={id},num-queues={queues}{packed}")
}

fn packed(ring: RingLayout) -> &'static str {
    match ring {
        RingLayout::Split => "",
        RingLayout::Packed => ",packed=on",
    }
}

//! A NIC's own tap: its name, and the commands that put it where the NIC is now.

use std::ops::RangeInclusive;

use skvm_control::config::Mac;
use skvm_host::vm::{BridgeKind, Network, Nic, NicUse};

use crate::adopt::findings::is_netdev_name;
use crate::args::shell_quote;
use crate::text::printable;

/// libvirt and the kernel hand out these names with the next free number. After a reboot,
/// such a name may be another VM's.
const NUMBERED: [&str; 3] = ["vnet", "macvtap", "tap"];

/// The name that the NIC's tap has now, if it can keep that.
pub(super) fn lasting_name(nic: &Nic) -> Option<&str> {
    let is_numbered = |name: &str| NUMBERED.contains(&name.trim_end_matches(char::is_numeric));
    let name = nic.tap.as_deref().filter(|name| is_netdev_name(name));
    name.filter(|name| nic.network == Network::LastingTap || !is_numbered(name))
}

/// A name that only this NIC can get.
pub(super) fn new_name(mac: Mac) -> String {
    format!("sk{}", mac.to_string().replace(':', ""))
}

/// The names in `nic.network` must have passed [`is_netdev_name`].
pub(super) fn commands(nic: &Nic, tap: &str, mac: Mac) -> Vec<String> {
    let mtu = |mtu: Option<u32>| mtu.map(|mtu| format!(" mtu {mtu}")).unwrap_or_default();
    let (bridge, kind, bridge_mtu) = match &nic.network {
        Network::Bridge { name, kind, mtu } => (name, *kind, *mtu),
        Network::Macvtap { lower, mode } => {
            return vec![
                format!(
                    "ip link add link {lower} name {tap} address {mac} type macvtap mode {mode}"
                ),
                format!("ip link set dev {tap}{} up", mtu(nic.mtu)),
            ];
        }
        _ => return Vec::new(),
    };
    // A bridge takes the lowest address and the lowest MTU of its ports. Neither may change.
    let mut own = mac;
    own.0[0] = if mac.0[0] == 0xfe { 0xfa } else { 0xfe };
    let set = format!(
        "ip link set dev {tap} address {own}{}",
        mtu(bridge_mtu.or(nic.mtu))
    );
    let queues = if nic.queues > Some(1) {
        " multi_queue"
    } else {
        ""
    };
    let mut commands = vec![format!("ip tuntap add dev {tap} mode tap{queues}")];
    if kind == BridgeKind::OpenVswitch {
        commands.extend([format!("{set} up"), open_vswitch(nic, bridge, tap)]);
        return commands;
    }
    commands.push(format!("{set} master {bridge} up"));
    if nic.isolated {
        commands.push(format!("bridge link set dev {tap} isolated on"));
    }
    if let Some(vlan) = nic.vlan {
        commands.push(format!("bridge vlan del dev {tap} vid 1"));
        commands.push(format!(
            "bridge vlan add dev {tap} vid {vlan} pvid untagged"
        ));
    }
    let trunk = nic.trunk.iter().map(range);
    commands.extend(trunk.map(|vlans| format!("bridge vlan add dev {tap} vid {vlans}")));
    commands
}

fn open_vswitch(nic: &Nic, bridge: &str, tap: &str) -> String {
    let mut command = format!("ovs-vsctl --if-exists del-port {tap} -- add-port {bridge} {tap}");
    if let Some(vlan) = nic.vlan {
        command += &format!(" tag={vlan}");
    }
    if !nic.trunk.is_empty() {
        command += &format!(
            " trunks={}",
            Vec::from_iter(nic.trunk.iter().map(range)).join(",")
        );
        if nic.vlan.is_some() {
            command += " vlan_mode=native-untagged";
        }
    }
    for it in &nic.uses {
        if let NicUse::PortId(id) = it {
            let setting = printable(&format!("external-ids:iface-id={id}"));
            command += &format!(" -- set Interface {tap} {}", shell_quote(&setting));
        }
    }
    command
}

fn range(vlans: &RangeInclusive<u16>) -> String {
    match (vlans.start(), vlans.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }
}

//! The private network of a campaign's namespaces and guests: a bridge in a namespace of its own.
//! It has no name and no route out, needs no root, and goes with the processes that are in it.

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::process::{ChildStdin, Command, Stdio};
use std::rc::Rc;

use super::shell::Shell;

/// The bridge passes jumbo frames, so that a plan need only set its hosts' MTU.
const MTU: &str = "9000";

/// From the range that RFC 2544 sets aside for benchmarks.
pub(super) fn address(number: usize) -> String {
    format!("198.18.0.{}", number + 1)
}

/// A host that is made anew keeps it, so its neighbours' ARP tables stay right.
pub(super) fn mac(number: usize) -> String {
    format!("52:54:00:4c:00:{:02x}", number + 1)
}

pub(super) struct Network {
    /// Its end lets the holder go.
    _input: ChildStdin,
    holder: Shell,
    is_root: bool,
    ports: Cell<u32>,
}

/// A port of the bridge, which is removed when this is dropped.
pub(super) struct Port {
    network: Rc<Network>,
    pub name: String,
}

impl Network {
    pub fn create() -> Result<Self, String> {
        let is_root = rustix::process::geteuid().is_root();
        let mut unshare = Command::new("unshare");
        unshare.args((!is_root).then_some("--map-root-user"));
        unshare.args(["--net", "sh", "-c", "echo made && read -r _"]);
        let (holder, input, output) = Shell::spawn(&mut unshare)?;
        if !matches!(
            BufReader::new(output).read_line(&mut String::new()),
            Ok(1..)
        ) {
            return Err(format!(
                "cannot make a network namespace: {}; run as root, allow user namespaces, or give the host kind = \"local\"",
                holder.complaint()
            ));
        }
        let network = Self {
            _input: input,
            holder,
            is_root,
            ports: Cell::new(0),
        };
        network.ip(&["link", "add", "lab", "mtu", MTU, "up", "type", "bridge"])?;
        Ok(network)
    }

    /// The words that run a program beside the bridge.
    pub fn entrance(&self) -> Vec<String> {
        let pid = self.holder.pid().to_string();
        let mut words = vec!["nsenter", "--target", &pid, "--net"];
        if !self.is_root {
            words.extend(["--user", "--preserve-credentials"]);
        }
        words.into_iter().map(str::to_owned).collect()
    }

    pub fn command(&self) -> Command {
        let words = self.entrance();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    /// A shell in a new namespace. It keeps the bridge's open, so that its interface outlasts us
    /// for as long as it has settings to undo.
    pub fn shell(&self) -> Command {
        let mut command = self.command();
        command.args([
            "sh",
            "-c",
            "exec 9</proc/self/ns/net && exec unshare --net sh",
        ]);
        command
    }

    /// Gives the namespace of process `pid` an `eth0`.
    pub fn add_veth(self: &Rc<Self>, pid: u32, number: usize) -> Result<Port, String> {
        let (port, pid, mac) = (self.next_port(), pid.to_string(), mac(number));
        self.ip(&[
            "link", "add", &port.name, "type", "veth", "peer", "name", "eth0", "address", &mac,
            "netns", &pid,
        ])?;
        self.attach(port)
    }

    pub fn add_tap(self: &Rc<Self>) -> Result<Port, String> {
        let port = self.next_port();
        self.ip(&["tuntap", "add", &port.name, "mode", "tap", "vnet_hdr"])?;
        self.attach(port)
    }

    fn next_port(self: &Rc<Self>) -> Port {
        let name = format!("port{}", self.ports.replace(self.ports.get() + 1));
        Port {
            network: Rc::clone(self),
            name,
        }
    }

    fn attach(&self, port: Port) -> Result<Port, String> {
        self.ip(&["link", "set", &port.name, "mtu", MTU, "master", "lab", "up"])
            .map(|()| port)
    }

    fn ip(&self, arguments: &[&str]) -> Result<(), String> {
        let mut ip = self.command();
        ip.args([
            "sh",
            "-c",
            "PATH=$PATH:/usr/sbin:/sbin; exec ip \"$@\"",
            "sh",
        ])
        .args(arguments);
        let output = ip.stdin(Stdio::null()).output();
        match output.map_err(|error| format!("cannot run nsenter: {error}; install util-linux"))? {
            output if output.status.success() => Ok(()),
            output => Err(format!(
                "`ip {}` failed: {}; the lab needs iproute2, and a kernel with veth, tun and bridge",
                arguments.join(" "),
                String::from_utf8_lossy(&output.stderr).trim()
            )),
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // A veth may have gone with its namespace.
        let _ = self.network.ip(&["link", "delete", &self.name]);
    }
}

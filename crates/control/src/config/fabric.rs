//! `[fabric]`: the other hosts that guests reach by vRDMA.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Error;
use super::table::{FABRIC, Table, Unique, Value};
use crate::fabric::Transport;

const DEFAULT_PORT: u16 = 7587;
/// Each has a thread. The message about it has the number too.
const MAX_PEERS: usize = 256;
/// Of a name in the DNS.
const MAX_HOST_LEN: usize = 253;

/// The links to other hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fabric {
    /// Where others reach this daemon. With port 0 the kernel picks one.
    pub listen: Option<SocketAddr>,
    /// Whom it dials, each as `HOST:PORT`. It may be among them.
    pub peers: Vec<String>,
    /// The file of the secret; absolute. A fault in that fails only the links.
    pub secret_file: PathBuf,
    /// The only transport to use. Unset: verbs if that works, and otherwise TCP.
    pub transport: Option<Transport>,
    /// The RDMA device. Unset: it is found by the connection's address.
    pub device: Option<String>,
    /// Which of its GIDs.
    pub gid_index: Option<u8>,
}

pub(super) fn read(top: Table<'_>) -> Result<Option<Fabric>, Error> {
    let Some(table) = top.read("fabric", |value| value.table(&FABRIC))? else {
        return Ok(None);
    };
    let listen = table.read("listen", listen)?;
    let port = listen.map(|it| it.port()).filter(|&port| port != 0);
    let (mut seen, mut peers) = (Unique::new("peer"), Vec::new());
    for value in table.list("peers") {
        if peers.len() == MAX_PEERS {
            return Err(value.expected("at most 256 peers"));
        }
        let peer = peer(value, port.unwrap_or(DEFAULT_PORT))?;
        seen.claim(peer.clone(), value)?;
        peers.push(peer);
    }
    let transport = table.read("transport", transport)?.flatten();
    let of_verbs = table.get("device").or(table.get("gid_index"));
    if let (Some(Transport::Tcp), Some(value)) = (transport, of_verbs) {
        return Err(value.conflict(table.require("transport")?, "TCP uses no RDMA device"));
    }
    Ok(Some(Fabric {
        listen,
        peers,
        secret_file: table.require("secret_file")?.path()?,
        transport,
        device: table.read("device", Value::name)?.map(str::to_owned),
        gid_index: table.read("gid_index", |value| value.number(0..=u8::MAX))?,
    }))
}

/// An IP address, with or without a port.
fn address(text: &str, port: u16) -> Option<SocketAddr> {
    let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let ip = bare.unwrap_or(text).parse::<IpAddr>();
    ip.map(|ip| (ip, port).into()).or(text.parse()).ok()
}

fn listen(value: Value<'_>) -> Result<SocketAddr, Error> {
    let text = value.toml().as_str();
    text.and_then(|text| address(text.trim(), DEFAULT_PORT))
        .ok_or_else(|| {
            value.expected("an IP address and a port, such as \"0.0.0.0:7587\" or \"[::]:7587\"")
        })
}

/// A name may stand for anything here, since a peer proves itself by the secret.
fn peer(value: Value<'_>, port: u16) -> Result<String, Error> {
    let text = value.text()?.trim().to_ascii_lowercase();
    let peer = match address(&text, port) {
        Some(it) if it.ip().is_unspecified() || it.port() == 0 => None,
        Some(address) => Some(address.to_string()),
        None => named(&text, port),
    };
    peer.ok_or_else(|| {
        value
            .expected("a list of hosts, such as [\"10.0.0.2\", \"host3:7587\", \"[fd00::4]:7587\"]")
    })
}

fn named(text: &str, port: u16) -> Option<String> {
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)?),
        None => (text, port),
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    // The C library would take a mistyped address, such as 10.0.2, for some other address.
    let is_name = host.contains(|c: char| c.is_ascii_alphabetic());
    (is_name && host.len() <= MAX_HOST_LEN && host.chars().all(is_plain))
        .then(|| format!("{host}:{port}"))
}

fn transport(value: Value<'_>) -> Result<Option<Transport>, Error> {
    match value
        .toml()
        .as_str()
        .map(str::to_ascii_lowercase)
        .as_deref()
    {
        Some("auto") => Ok(None),
        Some("tcp") => Ok(Some(Transport::Tcp)),
        Some("verbs") => Ok(Some(Transport::Verbs)),
        _ => Err(value.expected("\"auto\", \"tcp\" or \"verbs\"")),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use skvm_host::cpu::Cpu;

    use super::super::source::Source;
    use super::super::{Sources, parse};
    use super::*;

    fn read(keys: &str) -> Result<Fabric, Error> {
        let text = format!("[fabric]\nsecret_file = 'secret'\n{keys}");
        let source = Source::new(Path::new("/etc/skvm/skvm.toml"), text.as_bytes())?;
        Ok(parse::config(&Sources::of(source), &[Cpu(0)])?
            .fabric
            .unwrap())
    }

    #[test]
    fn a_peer_without_a_port_has_ours() {
        let peers = "peers = ['10.0.0.2', ' Host3 ', 'FD00::4', '[fd00::5]', '[fd00::6]:1', 'h:2']";
        let fabric = read(&format!("listen = '[::]:99'\ntransport = 'Verbs'\n{peers}")).unwrap();
        let expected = "10.0.0.2:99 host3:99 [fd00::4]:99 [fd00::5]:99 [fd00::6]:1 h:2";
        assert_eq!(fabric.peers.join(" "), expected);
        assert_eq!(fabric.transport, Some(Transport::Verbs));
        assert_eq!(fabric.secret_file, Path::new("/etc/skvm/secret"));
        assert_eq!(read("peers = 'a'").unwrap().peers, ["a:7587"]);
    }

    #[test]
    fn a_mistake_is_named_with_its_cure() {
        let many: Vec<_> = (0..=MAX_PEERS).map(|it| format!("h{it}")).collect();
        for (keys, words) in [
            ("listen = 7587", "an IP address and a port"),
            ("peers = ['10.0.2']", "a list of hosts"),
            ("peers = 'a, b'", "a list of hosts"),
            ("peers = ['0.0.0.0']", "a list of hosts"),
            ("peers = ['a:0']", "a list of hosts"),
            ("peers = ['a', 'A:7587']", "duplicate peer"),
            ("peer = ['a']", "did you mean `peers`"),
            ("transport = 'rdma'", "\"verbs\""),
            (
                "transport = 'tcp'\ngid_index = 1",
                "TCP uses no RDMA device",
            ),
            ("gid_index = 256", "from 0 to 255"),
            (&format!("peers = {many:?}"), "at most 256"),
        ] {
            let error = read(keys).unwrap_err().to_string();
            assert!(error.contains(words), "{keys}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_peer_that_is_accepted_reads_the_same_once_written_out(text in r"[a-cF0-2.:\[\] ]{0,9}") {
            if let Ok(fabric) = read(&format!("peers = ['{text}']")) {
                prop_assert_eq!(read(&format!("peers = {:?}", fabric.peers)).unwrap(), fabric);
            }
        }
    }
}

//! A NIC, a disk or an uplink, in the terms that all three share.

use std::net::IpAddr;

use skvm_control::config::RingLayout;
use skvm_control::status::{Counters, Kind, Path, PathKind, Rates, Service, State, Status};
use skvm_host::cpu::{self, Cpu};

/// One line of a table of devices.
pub struct Row<'a> {
    /// A device's name, or an uplink's tap.
    pub name: &'a str,
    /// `net`, `disk`, `rdma` or `uplink`.
    pub kind: &'static str,
    /// How it is doing.
    pub state: State,
    /// The I/O cores that poll it.
    pub cpus: &'a [Cpu],
    /// Its counters.
    pub counters: &'a Counters,
    /// What serving it takes.
    pub service: Service,
    reason: Option<&'a str>,
    path: Option<&'a Path>,
    rings: Option<(usize, RingLayout)>,
    rates: &'a Rates,
    refused_addresses: &'a [IpAddr],
}

impl<'a> Row<'a> {
    /// The devices, then the uplinks.
    pub fn all(status: &'a Status) -> Vec<Self> {
        let devices = status.devices.iter().map(|it| Self {
            name: &it.name,
            kind: match it.kind {
                Kind::Net => "net",
                Kind::Disk => "disk",
                Kind::Rdma => "rdma",
            },
            state: it.state,
            cpus: &it.cpus,
            counters: &it.counters,
            service: it.service,
            reason: it.reason.as_deref(),
            path: it.path.as_ref(),
            refused_addresses: it.rdma.as_ref().map_or(&[], |it| &it.refused_addresses),
            rings: it.ring.map(|layout| (it.virtqueues, layout)),
            rates: &it.rates,
        });
        let uplinks = status.uplinks.iter().map(|it| Self {
            name: &it.interface,
            kind: "uplink",
            state: it.state,
            cpus: &it.cpus,
            counters: &it.counters,
            service: it.service,
            reason: it.reason.as_deref(),
            path: it.path.as_ref(),
            rings: None,
            refused_addresses: &[],
            rates: &it.rates,
        });
        devices.chain(uplinks).collect()
    }

    /// Frames received and sent, or reads and writes.
    pub fn totals(&self) -> [u64; 2] {
        let names = self.operations();
        names.map(|name| self.counters.get(name).copied().unwrap_or(0))
    }

    /// The same, each second.
    pub fn rates(&self) -> [f64; 2] {
        let names = self.operations();
        names.map(|name| self.rate(name))
    }

    /// Their bytes, each second.
    pub fn byte_rates(&self) -> [f64; 2] {
        let names = self.pick(["rx_bytes", "tx_bytes"], ["read_bytes", "write_bytes"]);
        names.map(|name| self.rate(name))
    }

    /// Dropped frames, or failed requests.
    pub fn lost(&self) -> u64 {
        let losses = self.counters.iter().filter(|(name, _)| is_loss(name));
        losses.map(|(_, count)| count).sum()
    }

    /// The same, each second.
    pub fn loss_rate(&self) -> f64 {
        let losses = self.rates.iter().filter(|(name, _)| is_loss(name));
        losses.fold(0.0, |sum, (_, rate)| sum + rate)
    }

    /// Its I/O cores, or `thread`.
    pub fn place(&self) -> String {
        match (self.cpus, self.state) {
            ([], State::Running) => "thread".to_owned(),
            ([], _) => "-".to_owned(),
            (cpus, _) => cpu::format_list(cpus),
        }
    }

    /// Such as `2 split`.
    pub fn rings(&self) -> String {
        match self.rings {
            Some((count, layout)) => format!("{count} {layout}"),
            None => "-".to_owned(),
        }
    }

    /// Why it failed, how it uses AF_XDP, whether it is held back, and the counters of what went wrong.
    pub fn troubles(&self) -> Vec<String> {
        let counts = self.counters.iter().filter(|&(name, &count)| {
            count > 0
                && (is_loss(name)
                    || ["faults", "protocol_errors", "turned_away"].contains(&&**name))
        });
        let counts = Vec::from_iter(counts.map(|(name, count)| format!("{name} {count}")));
        let troubles = [
            self.reason.map(str::to_owned),
            self.path.and_then(xdp_words),
            refusal_words(self.refused_addresses),
            (self.service.limited).then(|| "held back by a limit".to_owned()),
            (self.service.throttled).then(|| "its VM is throttled".to_owned()),
            (!counts.is_empty()).then(|| counts.join(", ")),
        ];
        troubles.into_iter().flatten().collect()
    }

    fn operations(&self) -> [&'static str; 2] {
        match self.kind {
            "rdma" => ["rx_messages", "tx_messages"],
            _ => self.pick(["rx_packets", "tx_packets"], ["reads", "writes"]),
        }
    }

    fn pick<T>(&self, frames: T, requests: T) -> T {
        if self.kind == "disk" {
            requests
        } else {
            frames
        }
    }

    fn rate(&self, name: &str) -> f64 {
        self.rates.get(name).copied().unwrap_or(0.0)
    }
}

/// Every guest asks for a link-local address, which few configs list.
fn refusal_words(addresses: &[IpAddr]) -> Option<String> {
    let is_link_local = |it: &IpAddr| matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
    let address = addresses.iter().find(|it| !is_link_local(it))?;
    Some(format!(
        "its address {address} is another's, or is not in `addresses`"
    ))
}

/// What an AF_XDP path really is, which depends on the guest and on the card's driver.
fn xdp_words(path: &Path) -> Option<String> {
    let mode = if path.kernel_zero_copy? {
        "zero-copy"
    } else {
        "copy"
    };
    let what = match path.kind {
        PathKind::ZeroCopy => "zero-copy receive",
        PathKind::Tap | PathKind::Xdp => "AF_XDP",
    };
    let mut words = format!("{what}, kernel in {mode} mode");
    if let Some(drops @ 1..) = path.kernel_drops {
        words += &format!(", kernel_drops {drops}");
    }
    if let Some(why) = &path.fallback {
        words += &format!("; no zero-copy receive: {why}");
    }
    Some(words)
}

/// Whether `counter` counts dropped frames or failed requests.
fn is_loss(counter: &str) -> bool {
    counter.contains("dropped_") || counter == "errors"
}

/// The word for `state`, as the JSON has it.
pub fn state_name(state: State) -> &'static str {
    match state {
        State::Waiting => "waiting",
        State::Connected => "connected",
        State::Running => "running",
        State::Paused => "paused",
        State::Failed => "failed",
    }
}

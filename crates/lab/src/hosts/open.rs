//! Makes, boots or reaches a host of each kind.

use std::cell::OnceCell;
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use skvm_rig::guest::Guest;

use super::agent::{Agent, Charter};
use super::backend::{Daemons, Devices};
use super::network::{self, Network};
use super::shell::Shell;
use super::{Host, Job, Kind, Machine, Seat, Site, guest};
use crate::store::Hardware;

/// What the hosts of one site share.
pub struct Surroundings<'a> {
    pub site: &'a Site,
    /// Tells this campaign from all others.
    pub campaign: &'a str,
    /// How long a remote host and we wait for each other.
    pub patience: Duration,
    pub interrupted: &'a AtomicBool,
    network: OnceCell<Rc<Network>>,
    daemons: Daemons,
}

/// What a host's shell runs in.
pub(super) enum Carrier {
    Process(Shell),
    Guest(Box<Guest>, Devices),
}

impl Carrier {
    /// Why the shell has ended.
    pub fn complaint(&self) -> String {
        match self {
            Self::Process(shell) => shell.complaint(),
            Self::Guest(guest, _) => {
                let console = guest.console();
                let line = console.lines().rfind(|line| !line.trim().is_empty());
                format!(
                    "the guest ended: {}",
                    line.unwrap_or("its console is empty")
                )
            }
        }
    }
}

impl<'a> Surroundings<'a> {
    pub fn new(
        site: &'a Site,
        campaign: &'a str,
        patience: Duration,
        interrupted: &'a AtomicBool,
    ) -> Self {
        Self {
            site,
            campaign,
            patience,
            interrupted,
            network: OnceCell::new(),
            daemons: Daemons::default(),
        }
    }

    fn network(&self) -> Result<&Rc<Network>, String> {
        if self.network.get().is_none() {
            let _ = self.network.set(Rc::new(Network::create()?));
        }
        Ok(self.network.get().expect("it was just set"))
    }

    pub fn open(&self, machine: &Machine) -> Result<Host<'a>, String> {
        // Any new namespace can undo what another has left, and so can this machine under any name.
        let tag = match machine.kind.is_here() {
            true => machine.kind.word().to_owned(),
            false => format!("{} {}", machine.kind.word(), machine.name),
        };
        let mut charter = Charter {
            tag,
            campaign: self.campaign,
            lease: None,
        };
        let mut seat = Seat {
            address: network::address(machine.number),
            interface: "eth0".to_owned(),
            skvm: std::env::current_exe()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            ..Seat::default()
        };
        let mut hardware = Hardware::Real;
        let through = |command: &mut Command, charter: &Charter| {
            let (shell, to, from) = Shell::spawn(command)?;
            Ok::<_, String>((Agent::start(to, from, charter), Carrier::Process(shell)))
        };
        let remote = self
            .site
            .remote(machine)
            .filter(|_| machine.kind == Kind::Ssh);
        let (agent, carrier) = match (&machine.kind, remote) {
            (Kind::Namespace, _) => through(&mut self.network()?.shell(), &charter)?,
            (Kind::Local, _) => {
                (seat.address, seat.interface) = ("127.0.0.1".to_owned(), "lo".to_owned());
                through(&mut Command::new("sh"), &charter)?
            }
            (Kind::Ssh, None) => return Err(format!("no machine has the role `{}`", machine.role)),
            (Kind::Ssh, Some(remote)) => {
                charter.tag += &format!(" {}", remote.name.escape_default());
                charter.lease = Some(self.patience);
                (seat.address, seat.skvm) = (remote.address(), "skvm".to_owned());
                through(&mut remote.shell(self.patience)?, &charter)?
            }
            (Kind::Guest(spec), _) => {
                let booted = guest::boot(machine, spec, self.network()?, &self.daemons);
                let booted = booted.map_err(|error| error.to_string())?;
                hardware = if booted.is_emulated {
                    Hardware::Emulated
                } else {
                    hardware
                };
                (
                    Agent::start(booted.to, booted.from, &charter),
                    Carrier::Guest(Box::new(booted.guest), booted.devices),
                )
            }
        };
        let mut host = Host::new(agent, carrier, machine, seat, self.interrupted);
        host.hardware = hardware;
        host.seat.dir = host.must(host.agent.ask("hello", &[]))?.text();

        // Only now is the shell sure to be in its namespace.
        if let (Kind::Namespace, Carrier::Process(shell)) = (&machine.kind, &host.carrier) {
            host.port = Some(self.network()?.add_veth(shell.pid(), machine.number)?);
        }
        let mut job = Job::script(include_str!("address.sh"));
        job.words
            .extend([machine.kind.word().to_owned(), host.seat.address.clone()]);
        let found = host.must(host.run(&job, Duration::from_secs(120)))?.text();
        if let Some(remote) = remote {
            let (interface, hypervisor) = found.split_once('\n').unwrap_or_default();
            host.seat.interface = remote
                .variable(&["skvm_interface"])
                .unwrap_or_else(|| interface.to_owned());
            if remote.says("skvm_emulated") || hypervisor.trim() == "qemu" {
                host.hardware = Hardware::Emulated;
            }
        }
        match host
            .agent
            .ask("inherit", &[])
            .map_err(|_| host.complaint())?
        {
            reply if reply.status != 0 => host.inherited = reply.errors.trim().to_owned(),
            _ => {}
        }
        Ok(host)
    }
}

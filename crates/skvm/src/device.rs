//! `skvm device`: orders for one device of a running daemon.

use std::path::{self, Path};

use serde_json::json;
use skvm_control::client;
use skvm_control::config::{Addition, DeviceKind};
use skvm_control::message::{Edit, Place};
use skvm_host::cpu::Cpu;

use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output::Receipt;
use crate::reload::Options;

/// Change one device of a running daemon
#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a NIC, a disk or an RDMA adapter, without editing the config
    ///
    /// The command returns once QEMU can connect. To add the same device again changes nothing,
    /// and to add it with other keys changes it. It is kept in run_dir, so it outlasts reloads and
    /// restarts of the daemon, but not a reboot of the host.
    ///
    /// Example: skvm device add net web2 mac=52:54:00:00:00:02 trunk=10,20
    Add {
        #[command(flatten)]
        options: Options,
        /// What it is
        #[arg(value_name = "net|disk|rdma", value_parser = kind)]
        kind: DeviceKind,
        /// Its name
        name: String,
        /// Any key of its table. A NIC needs `mac`, and a disk `path`
        #[arg(value_name = "KEY=VALUE", value_parser = key)]
        keys: Vec<(String, String)>,
    },
    /// Remove a device that `skvm device add` has added
    ///
    /// The command returns once its socket is gone, and its image or tap is closed. It is no
    /// mistake if there is no such device.
    Remove {
        #[command(flatten)]
        options: Options,
        /// Its name
        name: String,
    },
    /// Hold a disk's requests back, for a snapshot of its storage
    ///
    /// The command returns once the requests in flight have ended, and the image is flushed and
    /// unlocked. The guest runs on, and sees a slow disk. A paused NIC neither sends nor receives.
    Pause {
        #[command(flatten)]
        order: Order,
        /// The devices' names in the config
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Let a device go on that was paused, by you or by an error of its storage
    Resume {
        #[command(flatten)]
        order: Order,
        /// The devices' names in the config
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Tell a guest that its disk has grown
    ///
    /// `skvm reload` does this for every disk, and `resume` for its own.
    Refresh {
        #[command(flatten)]
        order: Order,
        /// The disk's name in the config
        name: String,
    },
    /// Hand a device to another I/O core, or to a thread of its own
    ///
    /// The guest keeps running, and no request is lost or reordered. The command returns once
    /// the device is served in its new place, where it stays until the daemon restarts or the
    /// CPU is lost. The manager neither moves it nor removes its I/O core.
    Move {
        #[command(flatten)]
        order: Order,
        /// The device's name in the config
        name: String,
        /// The CPU of an I/O core; `thread` for a thread that sleeps until kicked; or `auto`
        /// to let the manager choose again
        #[arg(long, value_name = "CPU|thread|auto", value_parser = place)]
        to: Place,
    },
}

impl Command {
    /// Gives the order, and waits until it is carried out.
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Add {
                options,
                kind,
                name,
                keys,
            } => {
                let edit = Edit::Add(Addition { kind, name, keys });
                options.change(&options.config.control_socket()?, edit)
            }
            Self::Remove { options, name } => {
                options.change(&options.config.control_socket()?, Edit::Remove(name))
            }
            Self::Pause { order, names } => order.give("pause", &names, client::pause),
            Self::Resume { order, names } => order.give("resume", &names, client::resume),
            Self::Refresh { order, name } => order.give("refresh", &[name], client::refresh),
            Self::Move { order, name, to } => order.give("move", &[name], |socket, name| {
                client::move_device(socket, name, to)
            }),
        }
    }
}

/// What every order has that leaves the config as it is.
#[derive(clap::Args)]
pub struct Order {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    receipt: Receipt,
}

impl Order {
    /// Gives it for each of `names`, even after one has failed, and reports the first failure.
    fn give(
        &self,
        action: &str,
        names: &[String],
        send: impl Fn(&Path, &str) -> Result<(), client::Error>,
    ) -> Result<(), Failure> {
        let socket = self.config.control_socket()?;
        let outcomes = Vec::from_iter(names.iter().map(|name| send(&socket, name)));
        outcomes.into_iter().collect::<Result<(), _>>()?;
        self.receipt
            .give(json!({ "action": action, "devices": names }), None)
    }
}

fn kind(text: &str) -> Result<DeviceKind, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "net" => Ok(DeviceKind::Net),
        "disk" => Ok(DeviceKind::Disk),
        "rdma" => Ok(DeviceKind::Rdma),
        _ => Err("expected `net`, `disk` or `rdma`"),
    }
}

fn key(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("expected KEY=VALUE, such as mtu=9000")?;
    let value = match key {
        "path" | "connect" => absolute(value)?,
        "allowed_backing" => value
            .split(',')
            .map(absolute)
            .collect::<Result<Vec<_>, _>>()?
            .join(","),
        _ => value.to_owned(),
    };
    Ok((key.to_owned(), value))
}

/// The daemon has another working folder. It refuses the paths that are left as they are.
fn absolute(typed: &str) -> Result<String, &'static str> {
    match path::absolute(typed)
        .ok()
        .filter(|_| !typed.starts_with('~'))
    {
        Some(path) => Ok(path.to_str().ok_or("expected a path in UTF-8")?.to_owned()),
        None => Ok(typed.to_owned()),
    }
}

fn place(text: &str) -> Result<Place, &'static str> {
    match text {
        "auto" => Ok(Place::Auto),
        "thread" => Ok(Place::Thread),
        _ => text
            .parse()
            .map(|cpu| Place::Core(Cpu(cpu)))
            .map_err(|_| "expected a CPU's number, `thread` or `auto`"),
    }
}

//! Looks out for uplinks that come and go, and for images and taps that were absent at the start.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use skvm_control::config::{Config, UplinkKind};
use skvm_control::message::Reply;
use skvm_control::order::Order;

use super::Supervisor;
use super::backing::{self, Backing};

const INTERVAL: Duration = Duration::from_secs(1);

struct Uplink {
    switch: String,
    tap: String,
    kind: UplinkKind,
    /// What the worker was last told: the index of the tap that it has, or why it has none.
    told: Option<Result<u32, String>>,
}

pub(super) struct Lookout {
    supervisor: Arc<Supervisor>,
    uplinks: Vec<Uplink>,
    /// Devices by position, each with the reason that it shows.
    absent: Vec<(usize, String)>,
}

impl Lookout {
    /// Takes a first look, and goes on in a thread for as long as there is anything to look for.
    pub(super) fn start(supervisor: Arc<Supervisor>, config: &Config) -> io::Result<()> {
        let mut absent = Vec::new();
        for (position, device) in supervisor.devices.iter().enumerate() {
            if let Some(why) = device.backing.as_ref().and_then(Backing::absence) {
                absent.push((position, why.clone()));
                supervisor.link.order(
                    &Order::Fail {
                        device: device.name.clone(),
                        why,
                    },
                    &[],
                );
            }
        }
        let uplinks = config.switches.iter().filter_map(|switch| {
            let tap = switch.uplink.clone()?;
            Some(Uplink {
                switch: switch.name.clone(),
                tap,
                kind: switch.uplink_kind,
                told: None,
            })
        });
        let mut lookout = Self {
            supervisor,
            uplinks: uplinks.collect(),
            absent,
        };
        lookout.look();
        super::spawn(move || {
            while !(lookout.uplinks.is_empty() && lookout.absent.is_empty()) {
                thread::sleep(INTERVAL);
                lookout.look();
            }
        })
    }

    fn look(&mut self) {
        let Supervisor { devices, link, .. } = &*self.supervisor;
        let is_there = |(position, _): &mut (usize, String)| {
            devices[*position]
                .backing
                .as_ref()
                .and_then(Backing::absence)
                .is_none()
        };
        for (position, why) in self.absent.extract_if(.., is_there) {
            link.order(
                &Order::Retract {
                    device: devices[position].name.clone(),
                    why,
                },
                &[],
            );
        }
        for uplink in &mut self.uplinks {
            let index = backing::uplink_index(&uplink.tap, uplink.kind);
            if index
                .as_ref()
                .is_ok_and(|&index| uplink.told == Some(Ok(index)))
            {
                continue;
            }
            let opened = index
                .and_then(|index| Ok((index, backing::open_uplink(&uplink.tap, uplink.kind)?)));
            let news = opened
                .as_ref()
                .map(|(index, _)| *index)
                .map_err(ToString::to_string);
            if uplink.told.as_ref() == Some(&news) {
                continue;
            }
            let fds: Vec<_> = opened
                .iter()
                .flat_map(|(_, fds)| fds)
                .map(AsFd::as_fd)
                .collect();
            let (switch, failure) = (uplink.switch.clone(), news.clone().err());
            // What the worker cannot use yet, such as a queue that is still busy, it is given again.
            let reply = link.order(&Order::Uplink { switch, failure }, &fds);
            uplink.told = (reply == Reply::Done || news.is_err()).then_some(news);
        }
    }
}

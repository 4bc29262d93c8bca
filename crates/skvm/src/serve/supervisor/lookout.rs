//! Looks out for uplinks that come and go, and for images and taps that were absent at first.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, thread};

use skvm_control::config::{Config, Switch};
use skvm_control::message::Reply;
use skvm_control::order::Order;
use skvm_iocore::lock;

use super::worker_link::Link;
use super::{Supervisor, backing, xdp};

const INTERVAL: Duration = Duration::from_secs(1);

struct Uplink {
    switch: Switch,
    tap: String,
    /// What the worker was last told: the index of the tap that it has, or why it has none.
    told: Option<Result<u32, String>>,
    /// How often in a row the worker could not use the device of this index, and when it last tried.
    refused: Option<(u32, u32, Instant)>,
}

/// By the switch's name.
#[derive(Default)]
pub(super) struct Uplinks(BTreeMap<String, Uplink>);

#[derive(Default)]
pub(super) struct Lookout {
    uplinks: Mutex<Uplinks>,
    /// Devices by name, each with the reason that it shows.
    absent: Mutex<BTreeMap<String, String>>,
}

impl Lookout {
    /// Keeps taps of an old config from reaching the worker while it takes up a new one.
    pub(super) fn pause(&self) -> MutexGuard<'_, Uplinks> {
        lock(&self.uplinks)
    }
}

impl Supervisor {
    /// Takes a first look, and goes on in a thread.
    pub(super) fn start_lookout(self: &Arc<Self>) -> io::Result<()> {
        let running = self.running();
        self.look_for(running.devices().map(|it| it.name.as_str()));
        self.lookout.pause().follow(&running.config, &self.link);
        let this = self.clone();
        let lookout = thread::Builder::new()
            .name("lookout".into())
            .spawn(move || {
                loop {
                    thread::sleep(INTERVAL);
                    this.look_again();
                    lock(&this.lookout.uplinks).look(&this.link);
                }
            });
        lookout.map(drop)
    }

    /// Fails each of these new devices whose image or tap is absent, and says why.
    pub(super) fn look_for<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<String> {
        let absent = names.filter_map(|name| Some((name.to_owned(), self.absence(name)?)));
        let fail = |(device, why): (String, String)| {
            let (warning, entry) = (format!("{device}: {why}"), (device.clone(), why.clone()));
            self.link.order(&Order::Fail { device, why }, &[]);
            lock(&self.lookout.absent).extend([entry]);
            warning
        };
        absent.map(fail).collect()
    }

    fn absence(&self, name: &str) -> Option<String> {
        let device = self.running().find(name)?.clone();
        device.backing.as_ref()?.absence()
    }

    fn look_again(&self) {
        let absent = lock(&self.lookout.absent).clone();
        for (device, why) in absent {
            if self.absence(&device).is_none() {
                lock(&self.lookout.absent).remove(&device);
                self.link.order(&Order::Retract { device, why }, &[]);
            }
        }
    }
}

impl Uplinks {
    /// Looks for the uplinks of `config` from now on, and at once.
    pub(super) fn follow(&mut self, config: &Config, link: &Link) {
        let mut old = std::mem::take(&mut self.0);
        for switch in &config.switches {
            let Some(tap) = switch.uplink.clone() else {
                continue;
            };
            // The worker keeps an uplink only if nothing about its switch has changed.
            let known = old.remove(&switch.name).filter(|it| it.switch == *switch);
            let uplink = known.unwrap_or_else(|| Uplink {
                switch: switch.clone(),
                tap,
                told: None,
                refused: None,
            });
            self.0.insert(switch.name.clone(), uplink);
        }
        xdp::keep_only(config);
        self.look(link);
    }

    /// Notes that the worker has been given the uplink of `switch` already.
    pub(super) fn assume_open(&mut self, config: &Config, switch: &str) {
        let found = config.switches.iter().find(|it| it.name == switch);
        if let Some((switch, tap)) = found.and_then(|it| Some((it.clone(), it.uplink.clone()?))) {
            let told = backing::uplink_index(&tap, switch.uplink_kind).ok().map(Ok);
            self.0.insert(
                switch.name.clone(),
                Uplink {
                    switch,
                    tap,
                    told,
                    refused: None,
                },
            );
        }
    }

    /// Has the uplink of `switch` opened afresh.
    pub(super) fn forget(&mut self, switch: &str) {
        self.0.remove(switch);
    }

    fn look(&mut self, link: &Link) {
        for uplink in self.0.values_mut() {
            let kind = uplink.switch.uplink_kind;
            let index = backing::uplink_index(&uplink.tap, kind);
            if index
                .as_ref()
                .is_ok_and(|&index| uplink.told == Some(Ok(index)))
            {
                continue;
            }
            // Each try may restart a card's queues, so they become rare.
            let refused = uplink.refused.filter(|it| index == Ok(it.0));
            if refused
                .is_some_and(|(_, count, at)| at.elapsed() < INTERVAL * (1 << count.min(7)) / 2)
            {
                continue;
            }
            let opened =
                index.and_then(|index| Ok((index, backing::open_uplink(&uplink.tap, kind)?)));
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
            let (switch, failure) = (uplink.switch.name.clone(), news.clone().err());
            // What the worker cannot use yet, such as a queue that is still busy, it is given again.
            let reply = link.order(&Order::Uplink { switch, failure }, &fds);
            let count = refused.map_or(0, |it| it.1 + 1);
            let index = news.clone().ok().filter(|_| reply != Reply::Done);
            uplink.refused = index.map(|index| (index, count, Instant::now()));
            uplink.told = (reply == Reply::Done || news.is_err()).then_some(news);
        }
    }
}

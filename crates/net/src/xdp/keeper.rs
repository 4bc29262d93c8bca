//! Keeps a socket on a NIC's own queue of a card, and changes it for one on the guest's memory
//! whenever that can be had. Pinning takes long, so this has a thread of its own.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use skvm_iocore::{Lane, Ring, Vitals, lock, new_bell, ring_bell};
use skvm_vring::Atlas;
use skvm_xdp::{Broker, Extent, Unbound};

use super::channel::Channel;
use super::lane::XdpLane;
use super::loan::{DISORDER, Loan};
use super::{Card, PATIENCE, explain};
use crate::plug::Plug;

/// How often to look whether the card is still there, and whether a loan can start.
const WATCH: Duration = Duration::from_secs(1);
const SURVEY: Duration = Duration::from_millis(100);
/// How long the queue may stay another's, as it is the old daemon's during an upgrade.
const BUSY_PATIENCE: Duration = Duration::from_secs(30);
/// The least time between two pinnings, since a guest can restart its ring as often as it likes;
/// and how many times as long as the last one took, if that is more.
const REST: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 50;
/// A driver that drops a frame reuses its chunk out of turn. After that, frames are copied this long.
const LONGEST_REST: Duration = Duration::from_secs(60);

const STOPPED: &str = "the guest's receive queue does not run";
const STARTING: &str = "it is being set up";

/// One queue of a card, which is a NIC's own.
pub struct OwnQueue {
    /// The card's name, for messages.
    pub name: String,
    /// The queue's number.
    pub queue: u16,
    /// Makes the card's sockets.
    pub broker: Box<dyn Broker>,
    /// Whether to receive into the guest's buffers where that can be done.
    pub zero_copy: bool,
}

struct State {
    /// Rises whenever the ring starts, stops or changes its memory.
    epoch: u64,
    /// No loan starts before then.
    not_before: Instant,
    /// Nor before then, for the reason that is shown.
    copies_until: Instant,
    is_lent: bool,
    /// Whether a loan has failed in this epoch.
    has_failed: bool,
    is_over: bool,
}

struct Shared {
    own: OwnQueue,
    card: Arc<Card>,
    guest: Plug,
    vitals: Arc<Vitals>,
    bell: Arc<OwnedFd>,
    /// Held while the socket or the ring changes. No I/O thread takes it.
    state: Mutex<State>,
}

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Keeper {
    /// Plugs `own` into the `far_end` of the wire of `guest`, and returns the lane that reads it.
    pub(crate) fn start(
        own: OwnQueue,
        far_end: &Plug,
        guest: &Plug,
        vitals: &Arc<Vitals>,
    ) -> io::Result<(Self, Box<dyn Lane>)> {
        let card = Card::plug_into(far_end, vec![Channel::new()?]);
        let lane = XdpLane::new(card.clone(), 0, far_end.clone(), Some(guest.clone()));
        let shared = Arc::new(Shared {
            own,
            card,
            guest: guest.clone(),
            vitals: vitals.clone(),
            bell: Arc::new(new_bell()?),
            state: Mutex::new(State {
                epoch: 0,
                not_before: Instant::now(),
                copies_until: Instant::now(),
                is_lent: false,
                has_failed: false,
                is_over: false,
            }),
        });
        shared.show(STOPPED);
        match shared.open_copying(Duration::ZERO) {
            Err(error) if error.kind() != io::ErrorKind::ResourceBusy => {
                return Err(io::Error::other(shared.explain(&error)));
            }
            _ => {}
        }
        let kept = shared.clone();
        let name = format!("xdp-{}", shared.own.name);
        let thread = Some(
            thread::Builder::new()
                .name(name)
                .spawn(move || kept.run())?,
        );
        Ok((Self { shared, thread }, Box::new(lane)))
    }

    /// Runs `change` on the guest's receive queues while the kernel has none of their buffers.
    pub(crate) fn without_loan<T>(&self, change: impl FnOnce() -> T) -> T {
        let shared = &*self.shared;
        if !shared.own.zero_copy {
            return change();
        }
        let mut state = lock(&shared.state);
        shared.show(STARTING);
        shared.reclaim(&mut state);
        (state.epoch, state.has_failed) = (state.epoch + 1, false);
        state.copies_until = Instant::now();
        // Such changes come in runs.
        state.not_before = state.not_before.max(Instant::now() + SURVEY);
        ring_bell(&shared.bell);
        change()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        lock(&self.shared.state).is_over = true;
        ring_bell(&self.shared.bell);
        let _ = self.thread.take().map(JoinHandle::join);
        self.shared.channel().close();
    }
}

impl Shared {
    fn channel(&self) -> &Channel {
        &self.card.channels[0]
    }

    fn explain(&self, error: &io::Error) -> String {
        explain(&self.own.name, self.own.queue, error)
    }

    fn show(&self, fallback: &str) {
        *lock(&self.card.fallback) = self.own.zero_copy.then(|| fallback.to_owned());
    }

    fn with_ring<T>(&self, mut work: impl FnMut(&mut Ring) -> T) -> Option<T> {
        let mut outcome = None;
        let receiver = self.guest.port().receiver();
        receiver.visit(Loan::QUEUE, &mut |ring| outcome = Some(work(ring)));
        outcome
    }

    fn open_copying(&self, patience: Duration) -> io::Result<()> {
        let broker = &*self.own.broker;
        let socket = Unbound::new(broker, &[])?.bind(broker, self.own.queue, patience)?;
        self.channel().open(socket)
    }

    fn run(&self) {
        let mut had_socket = Instant::now();
        loop {
            match self.step(&mut had_socket) {
                Ok(Some(pause)) => {
                    let mut bell = [PollFd::new(&self.bell, PollFlags::IN)];
                    if poll(&mut bell, Timespec::try_from(pause).ok().as_ref()) == Ok(1) {
                        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
                    }
                }
                Ok(None) => return,
                Err(error) => return self.vitals.lose(self.explain(&error)),
            }
        }
    }

    /// Does what is due, and says how long to pause; `None` at the end.
    fn step(&self, had_socket: &mut Instant) -> io::Result<Option<Duration>> {
        let mut state = lock(&self.state);
        if state.is_over {
            return Ok(None);
        }
        let trouble = self.channel().inspect(|inlet| inlet.loan.as_ref()?.trouble);
        if let Some(why) = trouble.flatten() {
            self.show(why);
            match why == DISORDER {
                true => state.copies_until = Instant::now() + LONGEST_REST,
                false => state.has_failed = true,
            }
            self.reclaim(&mut state);
        }
        let socket = self
            .channel()
            .inspect(|it| (it.rx.has_lost_device(), it.rx.chunk_len()));
        let chunk_len = match socket {
            Some((true, _)) => return Err(Errno::NODEV.into()),
            Some((false, chunk_len)) => chunk_len,
            None => {
                // Only this thread opens a socket where there is none, so the ring need not wait.
                drop(state);
                return match self.open_copying(SURVEY) {
                    Err(error)
                        if error.kind() != io::ErrorKind::ResourceBusy
                            || had_socket.elapsed() > BUSY_PATIENCE =>
                    {
                        Err(error)
                    }
                    _ => Ok(Some(Duration::ZERO)),
                };
            }
        };
        *had_socket = Instant::now();
        let is_barred = state.has_failed || Instant::now() < state.copies_until;
        if !self.own.zero_copy || state.is_lent || is_barred {
            return Ok(Some(WATCH));
        }
        let survey = self.with_ring(|ring| Loan::survey(ring, chunk_len));
        let atlas = match survey.unwrap_or(Err(STOPPED)) {
            Ok(atlas) => atlas,
            Err(why) => {
                self.show(why);
                return Ok(Some(if why == STOPPED { WATCH } else { SURVEY }));
            }
        };
        self.show(STARTING);
        if Instant::now() < state.not_before {
            return Ok(Some(SURVEY));
        }
        let epoch = state.epoch;
        drop(state);
        self.lend(atlas, epoch);
        Ok(Some(Duration::ZERO))
    }

    /// Pins the guest's memory while frames are still copied, and then changes sockets.
    fn lend(&self, atlas: Atlas, epoch: u64) {
        let (broker, began) = (&*self.own.broker, Instant::now());
        let extents = atlas
            .files()
            .map(|(file, offset, len)| Extent { file, offset, len });
        let unbound = Unbound::new(broker, &Vec::from_iter(extents));
        let mut state = lock(&self.state);
        state.not_before =
            Instant::now() + REST.max(REST_FACTOR * began.elapsed()).min(LONGEST_REST);
        if state.epoch != epoch || state.is_over {
            return drop(state);
        }
        let outcome = unbound.and_then(|unbound| {
            self.channel().close();
            let (mut rx, tx) = unbound.bind(broker, self.own.queue, PATIENCE)?;
            let watch = |ring: &mut Ring| {
                ring.queue.stage_deeply();
                self.channel().watch(ring.kick_source())
            };
            self.with_ring(watch).transpose()?;
            self.channel().watch(&rx)?;
            // From here on nothing may fail, since only `reclaim` can take buffers back.
            let mut loan = Loan::new(atlas, self.bell.clone());
            self.with_ring(|ring| loan.extend(&mut rx, ring));
            self.channel().install((rx, tx), Some(loan));
            Ok(())
        });
        match outcome {
            Ok(()) => state.is_lent = true,
            Err(error) => {
                self.with_ring(|ring| self.channel().unwatch(ring.kick_source()));
                self.show(&self.explain(&error));
                state.has_failed = true;
            }
        }
    }

    /// Takes back the buffers that are on loan, and goes on by copying.
    fn reclaim(&self, state: &mut State) {
        if !std::mem::take(&mut state.is_lent) {
            return;
        }
        let card_writes = self.channel().inspect(|inlet| inlet.rx.is_zero_copy());
        self.channel().close();
        self.with_ring(|ring| {
            self.channel().unwatch(ring.kick_source());
            ring.queue.disable_kicks();
        });
        // In copy mode the kernel has stopped writing once the socket is closed. A card stops
        // later, which only the next socket's binding shows.
        if self.open_copying(PATIENCE).is_err() && card_writes == Some(true) {
            thread::sleep(PATIENCE);
            self.vitals.lose(format!(
                "{} may still write to the guest's buffers; see the host's `dmesg`",
                self.own.name
            ));
        }
    }
}

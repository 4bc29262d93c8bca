//! A lane's side of a qcow2 image. Nothing here waits.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use skvm_iocore::ring_bell;

use super::map::{Map, Place};
use crate::command::Kind;
use crate::request::{Extent, Request};

/// A read that is longer than this has its zeroes filled in by the service thread.
const INLINE_ZEROES: u64 = 256 << 10;

/// How a request goes on.
pub(crate) enum Route {
    /// By io_uring.
    Aimed,
    /// It was a read, and the rest was zeroes.
    Done,
    /// By [`Link::ask`].
    Ask,
}

/// A request that is back from the service thread. Unless it has failed, it is aimed or complete.
pub(crate) struct Answer {
    pub(crate) tag: u64,
    pub(crate) request: Request,
    pub(crate) outcome: io::Result<()>,
}

struct Mailbox {
    answers: Sender<Answer>,
    bell: Arc<OwnedFd>,
}

/// A request that is with the service thread, and with it the guest's buffers.
pub(super) struct Job {
    tag: u64,
    pub(super) request: Request,
    home: Arc<Mailbox>,
}

impl Job {
    pub(super) fn answer(self, outcome: io::Result<()>) {
        let Self { tag, request, home } = self;
        // A lane is drained before it is dropped.
        let _ = home.answers.send(Answer {
            tag,
            request,
            outcome,
        });
        ring_bell(&*home.bell);
    }
}

pub(crate) struct Link {
    map: Arc<Map>,
    jobs: Sender<Option<Job>>,
    answers: Receiver<Answer>,
    mailbox: Arc<Mailbox>,
    /// How many answers are still to come.
    asked: usize,
}

impl Link {
    pub(super) fn new(map: Arc<Map>, jobs: Sender<Option<Job>>, bell: Arc<OwnedFd>) -> Self {
        let (sender, answers) = channel();
        Self {
            map,
            jobs,
            answers,
            mailbox: Arc::new(Mailbox {
                answers: sender,
                bell,
            }),
            asked: 0,
        }
    }

    /// Finds the next bytes of `request` in the map.
    pub(crate) fn route(&self, request: &mut Request) -> Route {
        if request.is_aimed() {
            return Route::Aimed;
        }
        self.unpin(request);
        let (kind, is_short) = (request.command.kind, request.command.len <= INLINE_ZEROES);
        let pin = self.map.pin();
        let route = loop {
            match self.map.find(request.range()) {
                Some((Place::Zero, len)) if kind == Kind::Read && is_short => {
                    request.fill_zeroes(len);
                    if request.range().is_empty() {
                        break Route::Done;
                    }
                }
                found => match found.and_then(|found| extent(found, kind)) {
                    Some(extent) => {
                        request.aim(extent, pin);
                        return Route::Aimed;
                    }
                    None => break Route::Ask,
                },
            }
        };
        self.map.unpin(pin);
        route
    }

    /// Says that no operation of `request` is in flight.
    #[inline]
    pub(crate) fn unpin(&self, request: &mut Request) {
        if let Some(pin) = request.pin.take() {
            self.map.unpin(pin);
        }
    }

    /// Hands `request` to the service thread. The lane's bell rings when it is back.
    pub(crate) fn ask(&mut self, tag: u64, request: Request) {
        let home = self.mailbox.clone();
        let sent = self.jobs.send(Some(Job { tag, request, home }));
        assert!(sent.is_ok(), "the service outlives its disk's lanes");
        self.asked += 1;
    }

    #[inline]
    pub(crate) fn answer(&mut self) -> Option<Answer> {
        let left = self.asked.checked_sub(1)?;
        let answer = self.answers.try_recv().ok()?;
        self.asked = left;
        Some(answer)
    }
}

/// What io_uring can transfer for a request of this kind, of `len` bytes at `place`.
#[inline]
pub(super) fn extent((place, len): (Place, u64), kind: Kind) -> Option<Extent> {
    let Place::Data {
        layer,
        offset,
        writable,
    } = place
    else {
        return None;
    };
    (kind == Kind::Read || kind == Kind::Write && writable).then_some(Extent { layer, offset, len })
}

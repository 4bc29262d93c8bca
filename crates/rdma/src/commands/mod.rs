//! The control path: what each command makes, changes or destroys.

mod objects;

use std::sync::Arc;

use arrayvec::ArrayVec;
use rustix::io::Errno;
use skvm_vring::Reader;

use crate::abi::{Gid, PSN_MASK, VERSION, access, area};
use crate::adapter::Adapter;
use crate::completions::{self, CompletionQueue};
use crate::port::Port;
use crate::queue_pair::{Attributes, Life, Receives, State, index_of};
use crate::request::End;
use crate::work_ring::{PRODUCER, WorkRing};

pub(crate) const HELLO: u64 = 1;
const PING: u64 = 2;
const ADD_PAGES: u64 = 3;
const SET_AREA: u64 = 4;
const ADD_GID: u64 = 5;
const DELETE_GID: u64 = 6;
const CREATE_PD: u64 = 7;
const DESTROY_PD: u64 = 8;
const CREATE_MR: u64 = 9;
const DESTROY_MR: u64 = 10;
const CREATE_CQ: u64 = 11;
const DESTROY_CQ: u64 = 12;
const CREATE_SRQ: u64 = 13;
const ARM_SRQ: u64 = 14;
const QUERY_SRQ: u64 = 15;
const DESTROY_SRQ: u64 = 16;
const CREATE_QP: u64 = 17;
const MODIFY_QP: u64 = 18;
const QUERY_QP: u64 = 19;
const DESTROY_QP: u64 = 20;

/// The words of a reply after its status.
pub(crate) type Outcome = Result<ArrayVec<u64, 15>, Errno>;

/// The rest of a command. Each word is read once.
pub(crate) struct Words<'a>(pub(crate) Reader<'a>);

impl Words<'_> {
    pub(crate) fn word(&mut self) -> u64 {
        self.0.int().unwrap_or(0)
    }

    fn up_to<T: TryFrom<u64> + PartialOrd>(&mut self, most: T) -> Result<T, Errno> {
        let value = T::try_from(self.word()).ok();
        value.filter(|value| *value <= most).ok_or(Errno::INVAL)
    }

    fn number(&mut self) -> Result<u32, Errno> {
        self.up_to(u32::MAX)
    }

    fn shape(&mut self) -> Result<(u32, u32), Errno> {
        Ok((self.number()?, self.number()?))
    }

    fn gid(&mut self) -> Gid {
        let halves = [self.word(), self.word()].map(u64::to_le_bytes);
        Gid::from(crate::abi::array_at::<16>(halves.as_flattened(), 0))
    }
}

/// Carries out `HELLO`.
pub(crate) fn hello(port: &Port, mut words: Words<'_>) -> Outcome {
    if words.word() < VERSION {
        return Err(Errno::OPNOTSUPP);
    }
    port.end_session(true);
    let options = &port.options;
    let [a, b, c, d, e, f] = options.mac.unwrap_or_default();
    let (mac, pairs) = (
        u64::from_le_bytes([a, b, c, d, e, f, 0, 0]),
        u64::from(options.max_queue_pairs),
    );
    let regions = options.max_memory_regions.into();
    Ok([
        VERSION,
        options.guid(),
        mac,
        pairs,
        2 * pairs,
        pairs,
        pairs,
        regions,
    ]
    .into_iter()
    .collect())
}

impl Adapter {
    /// Carries out any other command.
    pub(crate) fn obey(&mut self, port: &Port, command: u64, mut words: Words<'_>) -> Outcome {
        let session = &mut self.session;
        if !session.is_open {
            return Err(Errno::STALE);
        }
        let none = |()| None;
        let reply = match command {
            PING => Ok(None),
            ADD_PAGES => session.add_pages(port, words).map(none),
            SET_AREA => {
                let pages = Some(session.staged.take()).filter(|it| it.len() >= area::LEN);
                session.area = Some(pages.ok_or(Errno::INVAL)?);
                Ok(None)
            }
            ADD_GID => session.add_gid(port, words.gid()).map(none),
            DELETE_GID => {
                let gid = session.gids.take(&words.gid()).ok_or(Errno::INVAL)?;
                port.fabric.release(port, gid);
                session.forget_routes(gid);
                Ok(None)
            }
            CREATE_PD => session.domains.insert(|_| 0).ok_or(Errno::NOMEM).map(Some),
            CREATE_MR => session.create_region(port, words).map(Some),
            CREATE_CQ => {
                let (pages, len) = (Arc::new(session.staged.take()), completions::SLOT_LEN);
                let ring = WorkRing::new((pages, 0), (words.number()?, len), len..=len)
                    .ok_or(Errno::INVAL)?;
                session
                    .cqs
                    .insert(|_| CompletionQueue::new(ring))
                    .ok_or(Errno::NOMEM)
                    .map(Some)
            }
            CREATE_SRQ => session.create_srq(words).map(Some),
            ARM_SRQ => {
                let srq = session.srqs.get_mut(words.number()?).ok_or(Errno::INVAL)?;
                srq.limit = words.up_to(srq.ring.capacity())?;
                Ok(None)
            }
            QUERY_SRQ => Ok(Some(
                session.srqs.get(words.number()?).ok_or(Errno::INVAL)?.limit,
            )),
            CREATE_QP => session.create_queue_pair(words).map(Some),
            MODIFY_QP => self.modify(port, words).map(none),
            QUERY_QP => Ok(Some(
                session.find(words.number()?).ok_or(Errno::INVAL)?.state as u32,
            )),
            DESTROY_PD | DESTROY_MR | DESTROY_CQ | DESTROY_SRQ | DESTROY_QP => {
                session.destroy(command, words.number()?).map(none)
            }
            _ => Err(Errno::OPNOTSUPP),
        };
        Ok(reply?.map(u64::from).into_iter().collect())
    }

    fn modify(&mut self, port: &Port, mut words: Words<'_>) -> Result<(), Errno> {
        let number = words.number()?;
        let pair = self.session.find(number).ok_or(Errno::INVAL)?;
        let next = match words.word() {
            0 => State::Reset,
            1 => State::Init,
            2 => State::ReadyToReceive,
            3 => State::ReadyToSend,
            4 => return Err(Errno::OPNOTSUPP),
            6 => State::Error,
            _ => return Err(Errno::INVAL),
        };
        let (access, q_key, gid) = (words.up_to(access::ALL)?, words.number()?, words.gid());
        let peer = End {
            gid: words.gid(),
            queue_pair: words.up_to(PSN_MASK)?,
        };
        let (receive_psn, send_psn) = (words.up_to(PSN_MASK)?, words.up_to(PSN_MASK)?);
        let attributes = Attributes {
            access,
            q_key,
            timeout: words.up_to(31)?,
            retries: words.up_to(7)?,
            rnr_retries: words.up_to(7)?,
            rnr_timer: words.up_to(31)?,
        };
        if !pair.state.may_become(next) {
            return Err(Errno::INVAL);
        }
        pair.attributes = attributes;
        match (pair.state, next) {
            (_, State::Error) => {
                self.fail(number, None);
                return Ok(());
            }
            (_, State::Reset) => {
                pair.life = Life::default();
                pair.sends.discard(&self.memory);
                if let Receives::Own(ring) = &mut pair.receives {
                    ring.discard(&self.memory);
                }
            }
            (_, State::ReadyToReceive) if pair.is_reliable => {
                (pair.life.gid, pair.life.peer, pair.life.expected_psn) = (gid, peer, receive_psn);
                // So that it hears of a broken link, even if it never sends.
                pair.life.route = port.route(gid, peer.gid);
            }
            (State::SendError, _) => {
                pair.life.window.doomed = pair.sends.look(&self.memory, PRODUCER)
            }
            (State::ReadyToReceive, _) => pair.life.window.psn = send_psn,
            _ => {}
        }
        pair.state = next;
        self.session.set_alarm(index_of(number), None);
        self.session.schedule(index_of(number));
        Ok(())
    }
}

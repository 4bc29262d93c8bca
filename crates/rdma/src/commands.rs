//! The control path: what each command makes, changes or destroys.

use std::sync::Arc;

use arrayvec::ArrayVec;
use rustix::io::Errno;
use skvm_vring::Reader;

use crate::abi::{Gid, INDEX_BITS, MANAGEMENT_QP, PAGE, PSN_MASK, VERSION, access, area};
use crate::adapter::{Adapter, Session};
use crate::completions::{self, CompletionQueue};
use crate::pages::Pages;
use crate::port::Port;
use crate::queue_pair::{
    Attributes, Life, QueuePair, Receives, SharedReceiveQueue, State, index_of,
};
use crate::regions::{Region, random};
use crate::request::End;
use crate::work_ring::{RECEIVE_SLOTS, SEND_SLOTS, WorkRing};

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

const MAX_EXTENTS_AT_ONCE: u32 = 256;
const MAX_GIDS: usize = 64;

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
            (State::ReadyToReceive, _) => pair.life.window.psn = send_psn,
            _ => {}
        }
        pair.state = next;
        self.session.set_alarm(index_of(number), None);
        self.session.schedule(index_of(number));
        Ok(())
    }
}

impl Session {
    fn add_pages(&mut self, port: &Port, mut words: Words<'_>) -> Result<(), Errno> {
        let mut add = |pages: &mut Pages| {
            for _ in 0..words.up_to(MAX_EXTENTS_AT_ONCE)? {
                pages.push(words.word(), words.word()).ok_or(Errno::INVAL)?;
            }
            let fits = pages.extents_in_use() <= port.options.max_extents as usize;
            fits.then_some(()).ok_or(Errno::NOMEM)
        };
        add(&mut self.staged).inspect_err(|_| drop(self.staged.take()))
    }

    fn add_gid(&mut self, port: &Port, gid: Gid) -> Result<(), Errno> {
        if !self.gids.contains(&gid) {
            (self.gids.len() < MAX_GIDS)
                .then_some(())
                .ok_or(Errno::NOMEM)?;
            self.gids.insert(gid);
            port.fabric.claim(port, gid);
        }
        Ok(())
    }

    /// The domain that the next word names.
    fn domain(&self, words: &mut Words<'_>) -> Result<u32, Errno> {
        let domain = words.number()?;
        self.domains.get(domain).map(|_| domain).ok_or(Errno::INVAL)
    }

    fn count_in(&mut self, domain: u32, change: i32) {
        if let Some(users) = self.domains.get_mut(domain) {
            *users = users.wrapping_add_signed(change);
        }
    }

    /// Counts `pair` as a user of all that it names.
    fn count_pair(&mut self, (domain, cqs, srq): (u32, [u32; 2], u32), change: i32) {
        self.count_in(domain, change);
        let count = |users: &mut u32| *users = users.wrapping_add_signed(change);
        for cq in cqs {
            self.cqs
                .get_mut(cq)
                .into_iter()
                .for_each(|cq| count(&mut cq.users));
        }
        self.srqs
            .get_mut(srq)
            .into_iter()
            .for_each(|srq| count(&mut srq.users));
    }

    fn create_region(&mut self, port: &Port, mut words: Words<'_>) -> Result<u32, Errno> {
        let pages = self.staged.take();
        let (domain, access) = (self.domain(&mut words)?, words.up_to(access::ALL)?);
        let (address, len, offset) = (words.word(), words.word(), words.word());
        let fits = offset
            .checked_add(len)
            .is_some_and(|end| end <= pages.len())
            && address.checked_add(len.saturating_sub(1)).is_some();
        // Others may write only where its owner may (10.6.3.2).
        let is_sound = access & (access::REMOTE_WRITE | access::ATOMIC) == 0
            || access & access::LOCAL_WRITE != 0;
        if !fits || !is_sound {
            return Err(Errno::INVAL);
        }
        if self.regions.len() >= port.options.max_memory_regions as usize {
            return Err(Errno::NOMEM);
        }
        let key = self.regions.insert(Region {
            domain,
            access,
            address,
            len,
            offset,
            pages,
        })?;
        self.count_in(domain, 1);
        Ok(key)
    }

    fn create_srq(&mut self, mut words: Words<'_>) -> Result<u32, Errno> {
        let pages = Arc::new(self.staged.take());
        let domain = self.domain(&mut words)?;
        let ring = WorkRing::new((pages, 0), words.shape()?, RECEIVE_SLOTS).ok_or(Errno::INVAL)?;
        let handle = self.srqs.insert(|_| SharedReceiveQueue {
            domain,
            ring,
            limit: 0,
            users: 0,
        });
        handle
            .inspect(|_| self.count_in(domain, 1))
            .ok_or(Errno::NOMEM)
    }

    fn create_queue_pair(&mut self, mut words: Words<'_>) -> Result<u32, Errno> {
        let pages = Arc::new(self.staged.take());
        let (domain, kind) = (self.domain(&mut words)?, words.word());
        let (cqs, srq, signals_all) = (
            [words.number()?, words.number()?],
            words.number()?,
            words.word() != 0,
        );
        if !matches!(kind, 1 | 2 | 4) {
            return Err(Errno::OPNOTSUPP);
        }
        let sends = WorkRing::new((pages.clone(), 0), words.shape()?, SEND_SLOTS);
        let sends = sends
            .filter(|_| cqs.iter().all(|&cq| self.cqs.get(cq).is_some()))
            .ok_or(Errno::INVAL)?;
        let receives = match srq {
            0 => WorkRing::new(
                (pages, sends.end().next_multiple_of(PAGE)),
                words.shape()?,
                RECEIVE_SLOTS,
            )
            .map(Receives::Own),
            srq => self.srqs.get(srq).map(|_| Receives::Shared(srq)),
        };
        let receives = receives.ok_or(Errno::INVAL)?;
        let make = |number| {
            Box::new(QueuePair {
                number,
                is_reliable: kind == 2,
                domain,
                send_cq: cqs[0],
                receive_cq: cqs[1],
                signals_all,
                sends,
                receives,
                state: State::Reset,
                attributes: Attributes::default(),
                is_ready: false,
                alarm: None,
                life: Life::default(),
            })
        };
        let number = match (kind, self.queue_pairs.reserved(MANAGEMENT_QP)) {
            (1, Some(_)) => return Err(Errno::BUSY),
            (1, vacant) => vacant.insert(make(MANAGEMENT_QP)).number,
            _ => {
                // So that an old connection's requests do not reach the next owner of its index. All ones is for multicast.
                let high = (random()? % ((1 << INDEX_BITS) - 1)) << INDEX_BITS;
                high | self
                    .queue_pairs
                    .insert(|index| make(high | index))
                    .ok_or(Errno::NOMEM)?
            }
        };
        self.count_pair((domain, cqs, srq), 1);
        Ok(number)
    }

    fn destroy(&mut self, command: u64, handle: u32) -> Result<(), Errno> {
        let users = match command {
            DESTROY_PD => self.domains.get(handle).copied(),
            DESTROY_CQ => self.cqs.get(handle).map(|cq| cq.users),
            DESTROY_SRQ => self.srqs.get(handle).map(|srq| srq.users),
            DESTROY_QP => self.find(handle).map(|_| 0),
            _ => Some(0),
        };
        if users.ok_or(Errno::INVAL)? > 0 {
            return Err(Errno::BUSY);
        }
        let destroyed = match command {
            DESTROY_PD => self.domains.remove(handle).map(drop),
            DESTROY_CQ => self.cqs.remove(handle).map(drop),
            DESTROY_SRQ => self
                .srqs
                .remove(handle)
                .map(|srq| self.count_in(srq.domain, -1)),
            DESTROY_MR => self
                .regions
                .remove(handle)
                .map(|it| self.count_in(it.domain, -1)),
            _ => {
                let index = index_of(handle);
                self.set_alarm(index, None);
                self.ready.retain(|&ready| ready != index);
                self.queue_pairs.remove(index).map(|pair| {
                    let srq = if let Receives::Shared(srq) = pair.receives {
                        srq
                    } else {
                        0
                    };
                    self.count_pair((pair.domain, [pair.send_cq, pair.receive_cq], srq), -1);
                })
            }
        };
        destroyed.ok_or(Errno::INVAL)
    }
}

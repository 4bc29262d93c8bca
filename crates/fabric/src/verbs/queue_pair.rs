//! One reliable-connected queue pair, which sends from and receives into the slots.
//!
//! Nothing here is ever destroyed: the relay's process ends with its link.

use std::ffi::{CStr, c_int};
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::{io, ptr};

use serde::{Deserialize, Serialize};

use super::abi::*;
use super::library::{Library, done, made};
use super::port::{self, Port, Wish};
use super::slots::{self, Direction, SLOT_LEN, SLOTS, Slots};

/// 4.096 µs times two to this: 0.27 s for each of the tries.
const ACK_TIMEOUT: u8 = 16;
const RETRIES: u8 = 7;
/// A receiver that has no free slot is tried for ever, every 0.08 ms. The worker bounds that.
const RNR_FOR_EVER: u8 = 7;
const RNR_TIMER: u8 = 6;
const HOP_LIMIT: u8 = 64;

/// What the other end must know of a queue pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// The name of its device.
    pub device: String,
    gid: Ipv6Addr,
    lid: Option<u16>,
    mtu: u32,
    number: u32,
    psn: u32,
}

pub(super) struct QueuePair {
    library: Library,
    context: *mut Context,
    channel: *mut Channel,
    cq: Opaque,
    qp: *mut Qp,
    slots: Slots,
    key: u32,
    port: Port,
    pub endpoint: Endpoint,
}

impl QueuePair {
    /// It can take receives, and is not yet connected. No peer may read or write `slots`.
    pub fn open(wish: &Wish, slots: Slots) -> io::Result<Self> {
        let library = Library::load()?;
        let (context, port) = port::open(&library, wish)?;
        let depth = u16::try_from(SLOTS).map_err(io::Error::other)?;
        // SAFETY: each object is checked by `made` before it is used, and the slots have that size.
        let (channel, cq, qp, key, number) = unsafe {
            let pd = (library.ibv_alloc_pd)(context);
            let pd = made("make a protection domain", pd)?;
            let start = slots.start().cast();
            let mr = (library.ibv_reg_mr)(pd, start, slots::LEN, IBV_ACCESS_LOCAL_WRITE);
            let mr = made("lock 4 MiB for the RDMA device (see `ulimit -l`)", mr)?;
            let channel = (library.ibv_create_comp_channel)(context);
            let channel = made("make a completion channel", channel)?;
            let entries = 2 * c_int::from(depth);
            let cq = (library.ibv_create_cq)(context, entries, ptr::null_mut(), channel, 0);
            let cq = made("make a completion queue", cq)?;
            let mut attributes = QpInitAttr {
                send_cq: cq,
                recv_cq: cq,
                cap: QpCap {
                    max_send_wr: depth.into(),
                    max_recv_wr: depth.into(),
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    ..QpCap::default()
                },
                qp_type: IBV_QPT_RC,
                sq_sig_all: 1,
                ..QpInitAttr::default()
            };
            let qp = (library.ibv_create_qp)(pd, &raw mut attributes);
            let qp = made("make a queue pair", qp)?;
            (channel, cq, qp, (*mr).lkey, (*qp).qp_num)
        };
        let endpoint = Endpoint {
            device: port.device.clone(),
            gid: port.gid,
            lid: port.lid,
            mtu: port.mtu,
            number,
            psn: u32::from_le_bytes(crate::random()?) >> 8,
        };
        let init = QpAttr {
            qp_state: IBV_QPS_INIT,
            port_num: port.number,
            ..QpAttr::default()
        };
        let this = Self {
            library,
            context,
            channel,
            cq,
            qp,
            slots,
            key,
            port,
            endpoint,
        };
        this.modify(init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(this)
    }

    pub fn connect(&self, peer: &Endpoint) -> io::Result<()> {
        if peer.lid.is_some() != self.port.lid.is_some() {
            let why = "one end has InfiniBand and the other RoCE; set `device`";
            return Err(io::Error::other(why));
        }
        let mut path = AhAttr {
            port_num: self.port.number,
            ..AhAttr::default()
        };
        match peer.lid {
            Some(lid) => path.dlid = lid,
            None => {
                path.is_global = 1;
                path.grh.dgid = Gid(peer.gid.octets());
                (path.grh.sgid_index, path.grh.hop_limit) = (self.port.gid_index, HOP_LIMIT);
            }
        }
        let receiving = QpAttr {
            qp_state: IBV_QPS_RTR,
            ah_attr: path,
            path_mtu: peer.mtu.min(self.port.mtu),
            dest_qp_num: peer.number,
            rq_psn: peer.psn,
            min_rnr_timer: RNR_TIMER,
            ..QpAttr::default()
        };
        let mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        self.modify(
            receiving,
            mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        )?;
        let sending = QpAttr {
            qp_state: IBV_QPS_RTS,
            sq_psn: self.endpoint.psn,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RNR_FOR_EVER,
            ..QpAttr::default()
        };
        let mask = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.modify(sending, mask | IBV_QP_MAX_QP_RD_ATOMIC)
    }

    fn modify(&self, mut attributes: QpAttr, mask: c_int) -> io::Result<()> {
        let mask = mask | IBV_QP_STATE;
        // SAFETY: the queue pair lives, and the attributes are whole.
        let code = unsafe { (self.library.ibv_modify_qp)(self.qp, &raw mut attributes, mask) };
        done("connect the queue pair", code)
    }

    /// The provider's functions for the data path, which verbs.h calls inline.
    fn ops(&self) -> &Ops {
        // SAFETY: the context stays open, and its table does not change.
        unsafe { &(*self.context).ops }
    }

    fn piece(&self, direction: Direction, count: usize, len: usize) -> io::Result<Sge> {
        Ok(Sge {
            addr: self.slots.slot(direction, count) as u64,
            length: len.min(SLOT_LEN).try_into().map_err(io::Error::other)?,
            lkey: self.key,
        })
    }

    /// Sends `len` bytes of the slot that comes after `count` others.
    pub fn send(&self, count: usize, len: usize) -> io::Result<()> {
        let mut piece = self.piece(Direction::Out, count, len)?;
        let mut request = SendWr {
            wr_id: Direction::Out as u64,
            sg_list: &raw mut piece,
            // To some cards, a piece of no bytes is one of 2 GiB.
            num_sge: (len > 0).into(),
            opcode: IBV_WR_SEND,
            ..SendWr::default()
        };
        let post = self.ops().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the request is copied by the call, and its piece is registered.
        let code = unsafe { post(self.qp, &raw mut request, &mut ptr::null_mut()) };
        done("send", code)
    }

    /// Offers the slot that comes after `count` others.
    pub fn receive(&self, count: usize) -> io::Result<()> {
        let mut piece = self.piece(Direction::In, count, SLOT_LEN)?;
        let mut request = RecvWr {
            wr_id: Direction::In as u64,
            sg_list: &raw mut piece,
            num_sge: 1,
            ..RecvWr::default()
        };
        let post = self.ops().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the request is copied by the call, and its piece is registered.
        let code = unsafe { post(self.qp, &raw mut request, &mut ptr::null_mut()) };
        done("post a receive", code)
    }

    /// Becomes readable at the first completion after [`arm`](Self::arm).
    pub fn bell(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel stays open.
        unsafe { BorrowedFd::borrow_raw((*self.channel).fd) }
    }

    /// Waits for the bell, and silences it.
    pub fn answer_bell(&self) -> io::Result<()> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel lives, and its one queue is ours.
        unsafe {
            let code = (self.library.ibv_get_cq_event)(self.channel, &raw mut cq, &raw mut context);
            done("wait for the RDMA device", code)?;
            (self.library.ibv_ack_cq_events)(cq, 1);
        }
        Ok(())
    }

    pub fn arm(&self) -> io::Result<()> {
        let arm = self.ops().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue lives.
        done("ask for completions", unsafe { arm(self.cq, 0) })
    }

    /// The next completion, if there is one, with the length of what was received.
    pub fn poll(&self) -> io::Result<Option<(Direction, u32)>> {
        let poll = self.ops().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        let mut completion = Wc::default();
        // SAFETY: the queue lives, and there is room for one completion.
        let count = unsafe { poll(self.cq, 1, &raw mut completion) };
        if count <= 0 {
            return done("poll the RDMA device", count).map(|()| None);
        }
        if completion.status != IBV_WC_SUCCESS {
            // SAFETY: it returns a static string for any number.
            let why =
                unsafe { CStr::from_ptr((self.library.ibv_wc_status_str)(completion.status)) };
            let (device, why) = (&self.port.device, why.to_string_lossy());
            return Err(io::Error::other(format!(
                "{device} has failed to reach the peer: {why}"
            )));
        }
        Ok(Some(match completion.wr_id == Direction::In as u64 {
            true => (Direction::In, completion.byte_len),
            false => (Direction::Out, 0),
        }))
    }
}

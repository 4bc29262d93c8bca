//! One connection. It knows which replies are due, and checks them.

use std::fs::File;
use std::os::fd::BorrowedFd;

use vhost::vhost_user::message::{FrontendReq as Req, VhostUserProtocolFeatures as Protocol};

use crate::front::{Front, VERSION, frame, words};

pub(super) const NEED_REPLY: u32 = 8;

pub(super) struct Session {
    pub(super) front: Front,
    /// Whether it asks for a reply to every request.
    pub(super) asks: bool,
    /// Whether the back end has agreed to give those.
    acks: bool,
    /// The requests whose replies are due, with their payloads.
    due: Vec<(Req, Vec<u8>)>,
    /// The reply to the latest `GET_INFLIGHT_FD`: its payload and its file.
    pub(super) inflight: Option<(Vec<u8>, File)>,
}

impl Session {
    pub(super) fn new(front: Front) -> Self {
        Self {
            front,
            asks: false,
            acks: false,
            due: Vec::new(),
            inflight: None,
        }
    }

    pub(super) fn send(&mut self, request: Req, payload: &[u64], fds: &[BorrowedFd<'_>]) {
        self.send_bytes(request, &words(payload), fds);
    }

    pub(super) fn send_bytes(&mut self, request: Req, payload: &[u8], fds: &[BorrowedFd<'_>]) {
        let bytes = self.announce(request, payload);
        self.front.write(&bytes, fds);
    }

    /// The bytes of a request that the caller will send.
    pub(super) fn announce(&mut self, request: Req, payload: &[u8]) -> Vec<u8> {
        if let (Req::SET_PROTOCOL_FEATURES, Some(word)) = (request, payload.first_chunk()) {
            self.acks = u64::from_le_bytes(*word) & Protocol::REPLY_ACK.bits() != 0;
        }
        if self.asks && self.acks || own_reply_len(request, payload).is_some() {
            self.due.push((request, payload.to_vec()));
        }
        frame(
            request.into(),
            VERSION | if self.asks { NEED_REPLY } else { 0 },
            payload,
        )
    }

    /// Waits until the back end has dealt with all that was sent. False if it has hung up.
    pub(super) fn settle(&mut self) -> bool {
        self.send(Req::GET_FEATURES, &[], &[]);
        let due = std::mem::take(&mut self.due);
        let replies: Vec<_> = due.iter().map_while(|_| self.front.reply()).collect();
        if replies.len() < due.len()
            || replies[due.len() - 1].request != u32::from(Req::GET_FEATURES)
        {
            assert!(
                self.front.reply().is_none(),
                "a reply came that was not due"
            );
            let why = self.front.endpoint.report().failure;
            assert!(why.is_some(), "the back end hung up, and shows no reason");
            return false;
        }
        for ((request, sent), reply) in due.into_iter().zip(replies) {
            assert_eq!(
                reply.request,
                u32::from(request),
                "the reply to {request:?}"
            );
            match own_reply_len(request, &sent) {
                Some(len) => assert_eq!(reply.payload.len(), len, "the reply to {request:?}"),
                None => assert_eq!(reply.payload, [0; 8], "{request:?} failed, and we go on"),
            }
            assert_eq!(reply.fd.is_some(), request == Req::GET_INFLIGHT_FD);
            if let Some(file) = reply.fd.map(File::from) {
                let len = u64::from_le_bytes(*reply.payload.first_chunk().unwrap());
                assert_eq!(file.metadata().unwrap().len(), len, "the journals' file");
                self.inflight = Some((reply.payload, file));
            } else if request == Req::GET_VRING_BASE {
                assert_eq!(reply.payload[..4], sent[..4], "the stopped ring's index");
            }
        }
        true
    }
}

/// The length of the reply, for a request that always has one.
fn own_reply_len(request: Req, payload: &[u8]) -> Option<usize> {
    match request {
        Req::GET_FEATURES
        | Req::GET_PROTOCOL_FEATURES
        | Req::GET_MAX_MEM_SLOTS
        | Req::GET_QUEUE_NUM
        | Req::GET_VRING_BASE => Some(8),
        Req::GET_CONFIG | Req::SET_LOG_BASE => Some(payload.len()),
        Req::GET_INFLIGHT_FD => Some(payload.len().min(24)),
        _ => None,
    }
}

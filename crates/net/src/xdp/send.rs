//! Sends frames through a socket. It takes no offloads, so they are finished in software.

use std::sync::atomic::Ordering::Relaxed;

use skvm_iocore::lock;
use skvm_vring::Reader;
use skvm_xdp::Tx;

use super::channel::Channel;
use crate::frame::Frame;
use crate::offload::Offloads;
use crate::outlet::Outgoing;
use crate::port::{Counters, Refusal};
use crate::software;

/// Ethernet's shortest frame. Some cards stop their queue if they are given a much shorter one.
const MIN_FRAME_LEN: usize = 60;

/// One batch going into one socket.
struct Dispatch<'a> {
    tx: &'a mut Tx,
    packets: u64,
    bytes: u64,
    /// Frames that found no chunk.
    dropped: u64,
    /// Frames that the driver did not take.
    refused: u64,
    is_unfinished: bool,
    is_down: bool,
}

impl Channel {
    pub(super) fn send(&self, outgoing: Outgoing<'_, '_>, packet: &mut Vec<u8>) {
        let Outgoing {
            port,
            sender,
            frames,
        } = outgoing;
        let counters = &port.counters;
        let mut tx = lock(&self.tx);
        let Some(tx) = tx.as_mut() else {
            return counters.rx_dropped_down.add(frames.len() as u64);
        };
        let mut dispatch = Dispatch::new(tx);
        let mtu = dispatch.tx.mtu();
        for frame in frames.iter() {
            let mut space = [0; 32];
            let prefix = frame.prefix(&mut space, &[], port.tagging()(frame));
            let mut put = |body: Reader<'_>| {
                if body.len() > mtu {
                    sender.refuse(Refusal::Oversize);
                    return true;
                }
                dispatch.put(prefix, body)
            };
            if frame.offload.needs == Offloads::NONE {
                put(frame.body);
            } else if Frame::packet_len(frame) > mtu {
                sender.refuse(Refusal::Oversize);
            } else {
                match software::finish_copy(frame, packet, counters, |body| put(body.into())) {
                    Some(unsent) => dispatch.dropped += unsent as u64,
                    None => sender.refuse(Refusal::Malformed),
                }
            }
        }
        dispatch.flush();
        if dispatch.close(counters) && !self.has_unsent.swap(true, Relaxed) {
            self.wake_lane();
        }
    }

    /// Sends what a sender has left in the socket. True if some is still left.
    pub(super) fn send_rest(&self, counters: &Counters) -> bool {
        let mut tx = lock(&self.tx);
        let is_left = tx.as_mut().is_some_and(|tx| {
            let mut dispatch = Dispatch::new(tx);
            dispatch.flush();
            dispatch.close(counters)
        });
        self.has_unsent.store(is_left, Relaxed);
        is_left
    }
}

impl<'a> Dispatch<'a> {
    fn new(tx: &'a mut Tx) -> Self {
        Self {
            tx,
            packets: 0,
            bytes: 0,
            dropped: 0,
            refused: 0,
            is_unfinished: false,
            is_down: false,
        }
    }

    /// Queues one frame. False if there is no room. After the first time, none is looked for.
    fn put(&mut self, prefix: &[u8], body: Reader<'_>) -> bool {
        let len = prefix.len() + body.len();
        let write = |chunk: &mut [u8]| {
            let padded = len.max(MIN_FRAME_LEN);
            chunk[..prefix.len()].copy_from_slice(prefix);
            { body }.read(&mut chunk[prefix.len()..len]);
            chunk[len..padded].fill(0);
            padded
        };
        let is_queued = self.dropped == 0
            && (self.tx.push(write) || {
                self.flush();
                self.tx.push(write)
            });
        if is_queued {
            self.packets += 1;
            self.bytes += len as u64;
        } else {
            self.dropped += 1;
        }
        is_queued
    }

    fn flush(&mut self) {
        let sent = self.tx.flush();
        self.refused += sent.refused;
        (self.is_unfinished, self.is_down) = (sent.is_unfinished, sent.is_down);
    }

    /// Counts the batch. True if frames are left in the socket.
    fn close(self, counters: &Counters) -> bool {
        counters.rx_packets.add(self.packets);
        counters.rx_bytes.add(self.bytes);
        counters.rx_dropped_down.add(self.refused);
        match self.is_down {
            true => counters.rx_dropped_down.add(self.dropped),
            false => counters.rx_dropped_full.add(self.dropped),
        }
        self.is_unfinished
    }
}

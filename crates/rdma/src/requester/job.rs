//! A send request whose meaning has been checked.

use skvm_vring::Update;

use crate::abi::{
    Gid, MAX_DATAGRAM_LEN, MAX_REQUEST_LEN, Status, access, area, array_at, u32_at, u64_at,
};
use crate::adapter::Adapter;
use crate::completions::opcode;
use crate::queue_pair::QueuePair;
use crate::regions::{Claim, total_len};
use crate::request::{End, Marking, Operation, Target};
use crate::work_ring::{Data, Posting};

const WRITE: u32 = 0;
const WRITE_WITH_IMMEDIATE: u32 = 1;
const SEND: u32 = 2;
const SEND_WITH_IMMEDIATE: u32 = 3;
const READ: u32 = 4;
const COMPARE_AND_SWAP: u32 = 5;
const FETCH_AND_ADD: u32 = 6;
/// A Q_Key with this bit stands for the queue pair's own, so that a program cannot name a privileged one.
const OWN_Q_KEY: u32 = 1 << 31;

pub(crate) struct Job {
    pub(super) posting: Posting,
    /// What it is to do, or why it fails once its turn has come.
    pub(super) plan: Result<Plan, Status>,
}

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) from: End,
    pub(super) to: End,
    pub(super) operation: Operation,
    pub(super) len: u32,
    /// For its own pieces.
    pub(super) claim: Claim,
}

impl Job {
    pub(super) fn immediate(&self) -> Option<u32> {
        matches!(
            self.posting.opcode,
            WRITE_WITH_IMMEDIATE | SEND_WITH_IMMEDIATE
        )
        .then_some(self.posting.immediate)
    }

    /// That of its completion.
    pub(super) fn opcode(&self) -> u32 {
        match self.posting.opcode {
            WRITE | WRITE_WITH_IMMEDIATE => opcode::WRITE,
            READ => opcode::READ,
            COMPARE_AND_SWAP => opcode::COMPARE_AND_SWAP,
            FETCH_AND_ADD => opcode::FETCH_AND_ADD,
            _ => opcode::SEND,
        }
    }
}

impl Adapter {
    #[inline]
    pub(super) fn plan(&self, pair: &QueuePair, posting: &Posting) -> Result<Plan, Status> {
        let (data, operands) = (
            posting.data.as_ref().map_err(|&status| status)?,
            &posting.operands,
        );
        let target = |key_at| Target {
            address: u64_at(operands, 0),
            key: u32_at(operands, key_at),
        };
        let (first, second) = (u64_at(operands, 8), u64_at(operands, 16));
        let (mut from, mut to) = (pair.end(), pair.life.peer);
        let operation = match (posting.opcode, pair.is_reliable) {
            (SEND | SEND_WITH_IMMEDIATE, true) => Operation::Send,
            (WRITE | WRITE_WITH_IMMEDIATE, true) => Operation::Write(target(8)),
            (READ, true) => Operation::Read(target(8)),
            (COMPARE_AND_SWAP, true) => Operation::Atomic(
                target(24),
                Update::CompareAndSwap {
                    old: first,
                    new: second,
                },
            ),
            (FETCH_AND_ADD, true) => Operation::Atomic(target(24), Update::Add(first)),
            (SEND | SEND_WITH_IMMEDIATE, false) => {
                let handle = self.address_handle(u32_at(operands, 12), pair.domain);
                let (source, destination, marking) = handle.ok_or(Status::LocalOperation)?;
                (from.gid, to) = (
                    source,
                    End {
                        gid: destination,
                        queue_pair: u32_at(operands, 0),
                    },
                );
                let q_key = Some(u32_at(operands, 4)).filter(|it| it & OWN_Q_KEY == 0);
                Operation::Datagram {
                    q_key: q_key.unwrap_or(pair.attributes.q_key),
                    marking,
                }
            }
            _ => return Err(Status::LocalOperation),
        };
        let needs = if operation.carries_data() {
            access::LOCAL_READ
        } else {
            access::LOCAL_WRITE
        };
        let claim = Claim {
            domain: pair.domain,
            needs,
        };
        let len = match data {
            Data::Inline(_) if !operation.carries_data() => return Err(Status::LocalOperation),
            Data::Inline(bytes) => bytes.len() as u64,
            Data::Pieces(pieces) => total_len(pieces),
        };
        let len = match (operation, u32::try_from(len)) {
            (Operation::Atomic(..), Ok(8..)) => 8,
            (Operation::Datagram { .. }, Ok(len @ ..=MAX_DATAGRAM_LEN)) => len,
            (
                Operation::Send | Operation::Write(_) | Operation::Read(_),
                Ok(len @ ..=MAX_REQUEST_LEN),
            ) => len,
            _ => return Err(Status::LocalLength),
        };
        match data {
            Data::Pieces(pieces) if !self.session.regions.allow(pieces, claim) => {
                Err(Status::LocalProtection)
            }
            _ => Ok(Plan {
                from,
                to,
                operation,
                len,
                claim,
            }),
        }
    }

    /// The source and destination of the handle `number`, if that is in `domain`.
    fn address_handle(&self, number: u32, domain: u32) -> Option<(Gid, Gid, Marking)> {
        let (offset, mut bytes) = (
            area::HANDLES + u64::from(number) * area::HANDLE_LEN,
            [0; 48],
        );
        let area = self
            .session
            .area
            .as_ref()
            .filter(|_| number > 0 && offset < area::LEN)?;
        area.read(&self.memory, offset, &mut bytes)?;
        let marking = Marking {
            flow_label: u32_at(&bytes, 36),
            traffic_class: bytes[40],
            hop_limit: bytes[44],
        };
        let [source, destination] = [0, 16].map(|at| Gid::from(array_at::<16>(&bytes, at)));
        (u32_at(&bytes, 32) == domain).then_some((source, destination, marking))
    }
}

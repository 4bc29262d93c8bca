//! A seeded workload, and what a disk must hold after it.

use std::ops::Range;

use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::{Disk, Framing};

use crate::traffic::random;

pub const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Read,
    /// Of sectors that each say which write and which place they are from.
    Write(u64),
    Zero {
        unmap: bool,
    },
    Discard,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub kind: Kind,
    pub range: Range<usize>,
}

impl Operation {
    pub fn request(&self) -> Request {
        let (sector, len) = ((self.range.start / SECTOR) as u64, self.range.len());
        let sectors = u32::try_from(len / SECTOR).unwrap();
        match self.kind {
            Kind::Read => Request::read(sector, len.try_into().unwrap()),
            Kind::Write(_) => Request::write(sector, &self.data()),
            Kind::Zero { unmap } => Request::write_zeroes(sector, sectors, unmap.into()),
            Kind::Discard => Request::discard(sector, sectors, 0),
        }
    }

    /// What its range holds once a change has been carried out.
    pub fn data(&self) -> Vec<u8> {
        let sector = |at: usize| match self.kind {
            Kind::Write(stamp) => (stamp << 32 | at as u64).to_le_bytes().repeat(SECTOR / 8),
            _ => vec![0; SECTOR],
        };
        self.range
            .clone()
            .step_by(SECTOR)
            .map(sector)
            .collect::<Vec<_>>()
            .concat()
    }
}

pub struct Model {
    pub content: Vec<u8>,
    block: usize,
    seed: u64,
}

impl Model {
    pub fn new(content: Vec<u8>, block: usize, seed: u64) -> Self {
        Self {
            content,
            block,
            seed: seed << 20,
        }
    }

    /// Operations that can be in flight together: none overlap, but many share a cluster.
    pub fn round(&mut self) -> Vec<Operation> {
        self.seed += 1;
        let dice = random(self.seed, 4 * 24, 1 << 30);
        let mut round: Vec<Operation> = Vec::new();
        for dice in dice.chunks(4) {
            let [kind, scale, len, place] =
                [0, 1, 2, 3].map(|it| usize::try_from(dice[it]).unwrap());
            let most = [4096, 16 << 10, 80 << 10, 400 << 10][scale % 4] / self.block;
            let start = match round.last() {
                Some(last) if place % 3 == 0 => last.range.end,
                _ => place / 3 % (self.content.len() / self.block) * self.block,
            };
            let range = start
                ..self
                    .content
                    .len()
                    .min(start + (1 + len % most) * self.block);
            let kind = match kind % 10 {
                0..=2 => Kind::Read,
                3..=6 => Kind::Write(self.seed),
                7 => Kind::Zero {
                    unmap: len % 2 == 0,
                },
                _ => Kind::Discard,
            };
            let is_apart =
                |it: &Operation| it.range.end <= range.start || range.end <= it.range.start;
            if !range.is_empty() && round.iter().all(is_apart) {
                round.push(Operation { kind, range });
            }
        }
        round
    }

    /// Submits `round` on all queues, some of it misaligned. Returns the first ticket.
    pub fn submit(disk: &mut Disk, round: &[Operation]) -> u64 {
        let tickets = round.iter().enumerate().map(|(index, operation)| {
            let request = operation.request();
            let skew = if index % 7 == 6 { 8 } else { 0 };
            let framing = Framing {
                skew,
                ..disk.usual_framing(&request)
            };
            let queue = index % disk.connection.queues.len();
            disk.submit_framed(queue, &request, &framing).unwrap()
        });
        tickets.min().unwrap()
    }

    /// Carries out `round`, and checks what it reads.
    #[track_caller]
    pub fn run(&mut self, disk: &mut Disk, round: &[Operation]) {
        let first = Self::submit(disk, round);
        for _ in round {
            let done = disk.complete().unwrap();
            let operation = &round[usize::try_from(done.ticket - first).unwrap()];
            assert_eq!(done.status, Status::Ok, "{operation:?}");
            self.acknowledge(operation, &done.data);
        }
        for discard in round.iter().filter(|it| it.kind == Kind::Discard) {
            self.settle(discard, &read(disk, discard.range.clone()));
        }
    }

    #[track_caller]
    pub fn acknowledge(&mut self, operation: &Operation, data: &[u8]) {
        let content = &mut self.content[operation.range.clone()];
        match operation.kind {
            Kind::Read => assert!(content == data, "{operation:?} in round {}", self.seed),
            Kind::Discard => {}
            _ => content.copy_from_slice(&operation.data()),
        }
    }

    /// Takes on what was `found` after an operation that need not have had its effect. Each sector
    /// must be as before, or as the operation would leave it.
    #[track_caller]
    pub fn settle(&mut self, operation: &Operation, found: &[u8]) {
        let (old, new) = (&mut self.content[operation.range.clone()], operation.data());
        for (found, (old, new)) in found
            .chunks(SECTOR)
            .zip(old.chunks(SECTOR).zip(new.chunks(SECTOR)))
        {
            assert!(
                found == old || found == new && operation.kind != Kind::Read,
                "{operation:?}"
            );
        }
        old.copy_from_slice(found);
    }

    #[track_caller]
    pub fn expect(&self, found: &[u8], when: &str) {
        let mut sectors = self.content.chunks(SECTOR).zip(found.chunks(SECTOR));
        let wrong = sectors.position(|(expected, found)| expected != found);
        assert_eq!((wrong, found.len()), (None, self.content.len()), "{when}");
    }
}

#[track_caller]
pub fn read(disk: &mut Disk, range: Range<usize>) -> Vec<u8> {
    let mut data = Vec::new();
    for start in range.clone().step_by(1 << 20) {
        let range = start..range.end.min(start + (1 << 20));
        data.extend(
            disk.perform(
                &Operation {
                    kind: Kind::Read,
                    range,
                }
                .request(),
            )
            .unwrap(),
        );
    }
    data
}

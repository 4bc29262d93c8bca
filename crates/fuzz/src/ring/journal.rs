//! A ring's journal, which the front end may write too. Those of two other rings lie beside it.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use skvm_vring::{Journal, JournalFile, QueueSpec};

use crate::input::Input;
use crate::ram::Ram;

pub(super) struct Journals {
    ram: Ram,
    mapped: JournalFile,
    spec: QueueSpec,
    ours: Range<usize>,
    /// Whether it holds only what the latest queue wrote.
    pub(super) is_true: bool,
}

impl Journals {
    pub(super) fn new(spec: QueueSpec, alarm: Arc<OwnedFd>) -> Self {
        let size = spec.size.try_into().unwrap();
        let one = usize::try_from(JournalFile::len(1, size)).unwrap();
        let ram = Ram::new(3 * one);
        let mapped = JournalFile::map(ram.file.as_fd(), 0, 3 * one as u64, size, alarm).unwrap();
        Self {
            ram,
            mapped,
            spec,
            ours: one..2 * one,
            is_true: true,
        }
    }

    pub(super) fn open(&self) -> Journal {
        self.mapped.journal(1, &self.spec, 0).unwrap()
    }

    /// Changes a quarter or all of one word: mostly the state, the batch or an entry.
    pub(super) fn spoil(&mut self, input: &mut Input<'_>) {
        let first = input.pick(&[5, 8, 8 + self.spec.size as usize, 0]);
        let word = first + if first == 5 { 0 } else { input.below(12) };
        let at = self.ours.start + 8 * word % self.ours.len();
        let quarters = match input.below(8) {
            quarter @ ..4 => quarter..quarter + 1,
            _ => 0..4,
        };
        for quarter in quarters {
            self.ram
                .write(at + 2 * quarter, &input.number16().to_le_bytes());
        }
        self.is_true = false;
    }

    pub(super) fn check(&mut self) {
        self.ram.accept(self.ours.clone());
        self.ram.check("another ring's journal");
    }
}

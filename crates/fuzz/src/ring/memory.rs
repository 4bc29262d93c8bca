//! The guest's memory: four regions of one file, with canaries between them, and a dirty log.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use skvm_vring::{DirtyLog, GuestAddress, GuestMemory, Region, RegionSpec};

use crate::input::Input;
use crate::ram::{Ram, noise};

pub(super) const LEN: usize = 0x1_0000;
/// The front end's address of the file's first byte.
pub(super) const USER: u64 = 0x7f00_0000_0000;
/// Each region's guest address, and its bytes in the file. The first three touch in the guest, one
/// at an odd address, and the last is as high as a region can be.
const REGIONS: [(u64, Range<usize>); 4] = [
    (0x5000, 0x40..0x9040),
    (0xe000, 0x9100..0xd103),
    (0x1_2003, 0xd205..0xe205),
    (u64::MAX - 0x1000, 0xe400..0xf400),
];
/// The log's bytes in its file. They cover all regions but the last.
const LOG: Range<usize> = 8..11;
const LOG_FILE_LEN: usize = 24;

/// Which regions are plugged in, one bit for each, and whether writes are logged.
#[derive(Clone, Copy)]
pub(super) struct Map {
    plugged: u8,
    pub(super) is_logged: bool,
}

impl Map {
    pub(super) fn choose(input: &mut Input<'_>) -> Self {
        Self {
            plugged: if input.rarely() { input.u8() } else { 0xf },
            is_logged: input.flag(),
        }
    }

    fn regions(self) -> impl Iterator<Item = (u64, Range<usize>)> {
        let is_plugged = move |(at, region)| (self.plugged >> at & 1 != 0).then_some(region);
        REGIONS.into_iter().enumerate().filter_map(is_plugged)
    }

    /// Where in the file `len` bytes at a guest's address are, if all are plugged in.
    pub(super) fn translate(self, mut address: u64, mut len: usize) -> Option<Vec<Range<usize>>> {
        let mut pieces = Vec::new();
        while len > 0 {
            let piece = self.regions().find_map(|(guest, bytes)| {
                let offset = usize::try_from(address.checked_sub(guest)?).ok()?;
                (offset < bytes.len())
                    .then(|| bytes.start + offset..bytes.end.min(bytes.start + offset + len))
            })?;
            len -= piece.len();
            address += piece.len() as u64;
            pieces.push(piece);
        }
        Some(pieces)
    }

    /// Where in the file a part of a ring is, if it is aligned and within one region.
    pub(super) fn ring_part(self, user: u64, len: usize, align: usize) -> Option<Range<usize>> {
        let start = usize::try_from(user.checked_sub(USER)?).ok()?;
        let part = start..start.checked_add(len)?;
        let holds = |(_, bytes): (_, Range<usize>)| bytes.start <= start && part.end <= bytes.end;
        (start % align == 0 && self.regions().any(holds)).then_some(part)
    }
}

/// A guest address, mostly in a region and often at an edge of one.
pub(super) fn address(input: &mut Input<'_>) -> u64 {
    let (guest, bytes) = &REGIONS[input.pick(&[1, 2, 3, 0])];
    match input.below(8) {
        0..4 => guest + 16 * u64::from(input.u8()),
        4 => guest.wrapping_add(input.u16().into()),
        5 | 6 => (guest + bytes.len() as u64).wrapping_sub(input.u8().into()),
        _ => input.number(),
    }
}

/// The log's bits for some bytes of one region.
pub(super) fn pages(piece: &Range<usize>) -> u32 {
    let region = REGIONS
        .iter()
        .find(|(_, bytes)| bytes.contains(&piece.start));
    let Some((guest, bytes)) = region.filter(|_| !piece.is_empty()) else {
        return 0;
    };
    let page = |at: usize| (guest + (at - bytes.start) as u64) / 4096;
    let logged = (page(piece.start)..=page(piece.end - 1)).filter(|&page| page < 24);
    logged.fold(0, |bits, page| bits | 1 << page)
}

/// It is mapped once, and serves one input after another.
pub(super) struct Memory {
    pub(super) ram: Ram,
    pub(super) alarm: Arc<OwnedFd>,
    whole: GuestMemory,
    log_file: Ram,
    log: Arc<DirtyLog>,
}

impl Memory {
    pub(super) fn new() -> Self {
        let (ram, log_file) = (Ram::new(LEN), Ram::new(LOG_FILE_LEN));
        let alarm = Arc::new(skvm_iocore::new_bell().unwrap());
        let add = |memory: GuestMemory, (guest, bytes): (u64, Range<usize>)| {
            let spec = RegionSpec {
                guest: GuestAddress(guest),
                user: USER + bytes.start as u64,
                len: bytes.len() as u64,
                offset: bytes.start as u64,
            };
            let region = Region::map(ram.file.as_fd(), spec, alarm.clone());
            memory.with(region.unwrap()).unwrap()
        };
        let whole = REGIONS.into_iter().fold(GuestMemory::default(), add);
        let (offset, len) = (LOG.start as u64, LOG.len() as u64);
        let log = DirtyLog::map(log_file.file.as_fd(), offset, len, alarm.clone());
        Self {
            ram,
            alarm,
            whole,
            log_file,
            log: Arc::new(log.unwrap()),
        }
    }

    /// The first region, where rings mostly are, becomes zeroes, and all else noise.
    pub(super) fn reset(&mut self) {
        self.ram.expect(0, noise(0, LEN));
        self.ram.model[REGIONS[0].1.clone()].fill(0);
        self.ram.store();
        self.log_file.write(0, &[0; LOG_FILE_LEN]);
    }

    pub(super) fn mapped(&self, map: Map) -> Arc<GuestMemory> {
        let mut memory = self.whole.logged(map.is_logged.then(|| self.log.clone()));
        let plugged = !map.plugged;
        for (guest, bytes) in (Map { plugged, ..map }).regions() {
            memory = memory.without(GuestAddress(guest), bytes.len() as u64);
        }
        Arc::new(memory)
    }

    /// Empties the log, as a front end does, and returns its bits.
    pub(super) fn take_log(&mut self) -> u32 {
        self.log_file.accept(LOG);
        let [a, b, c] = self.log_file.array(LOG.start);
        self.log_file.check("the log's file");
        if [a, b, c] != [0; 3] {
            self.log_file.write(LOG.start, &[0; 3]);
        }
        u32::from_le_bytes([a, b, c, 0])
    }
}

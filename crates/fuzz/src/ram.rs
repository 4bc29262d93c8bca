//! A file that we share with the code under test, beside a copy of what it should hold.
//!
//! AddressSanitizer does not watch mapped files. Here every byte is a canary instead.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};

/// `len` bytes, at most 256 KiB, that differ from their neighbours and with the `seed`.
pub(crate) fn noise(seed: u8, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let step = |x: &u64| Some(x.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
        let bytes = std::iter::successors(Some(1), step).map(|x| x.to_be_bytes()[0]);
        bytes.take(258 << 10).collect()
    });
    &NOISE[7 * usize::from(seed)..][..len]
}

/// A file in memory with `len` zeroes.
pub(crate) fn memfd(len: u64) -> File {
    let file = File::from(
        memfd_create("skvm-fuzz", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap(),
    );
    file.set_len(len).unwrap();
    file
}

/// Up to `len` bytes of `pieces`, after the first `skip`.
pub(crate) fn cut(pieces: &[Range<usize>], mut skip: usize, mut len: usize) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    for piece in pieces {
        let start = piece.end.min(piece.start + skip);
        let part = start..piece.end.min(start + len);
        (skip, len) = (skip - (start - piece.start), len - part.len());
        parts.extend((!part.is_empty()).then_some(part));
    }
    parts
}

pub(crate) struct Ram {
    pub(crate) file: File,
    /// What the file should hold.
    pub(crate) model: Vec<u8>,
    found: Vec<u8>,
}

impl Ram {
    pub(crate) fn new(len: usize) -> Self {
        let (file, model, found) = (memfd(len as u64), vec![0; len], vec![0; len]);
        Self { file, model, found }
    }

    /// Writes to both.
    pub(crate) fn write(&mut self, at: usize, bytes: &[u8]) {
        self.expect(at, bytes);
        self.file.write_all_at(bytes, at as u64).unwrap();
    }

    /// Writes to the model what the code under test should write to the file.
    pub(crate) fn expect(&mut self, at: usize, bytes: &[u8]) {
        self.model[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// [`expect`](Self::expect)s as much of `bytes` as `pieces` hold.
    pub(crate) fn scatter(&mut self, pieces: &[Range<usize>], mut bytes: &[u8]) {
        for piece in cut(pieces, 0, bytes.len()) {
            self.expect(piece.start, bytes.split_off(..piece.len()).unwrap());
        }
    }

    /// From the model.
    pub(crate) fn gather(&self, pieces: &[Range<usize>]) -> Vec<u8> {
        let parts: Vec<_> = pieces.iter().map(|it| &self.model[it.clone()]).collect();
        parts.concat()
    }

    /// Makes the file like the model.
    pub(crate) fn store(&self) {
        self.store_range(0..self.model.len());
    }

    pub(crate) fn store_range(&self, range: Range<usize>) {
        let at = range.start as u64;
        self.file.write_all_at(&self.model[range], at).unwrap();
    }

    /// Accepts whatever the file has in `range`, and returns that.
    pub(crate) fn accept(&mut self, range: Range<usize>) -> &[u8] {
        let (at, bytes) = (range.start as u64, &mut self.model[range]);
        self.file.read_exact_at(bytes, at).unwrap();
        bytes
    }

    /// From the model.
    pub(crate) fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.model[at..].first_chunk().unwrap()
    }

    /// From the model.
    pub(crate) fn u16(&self, at: usize) -> u16 {
        u16::from_le_bytes(self.array(at))
    }

    /// Panics unless the file is like the model.
    #[track_caller]
    pub(crate) fn check(&mut self, what: &str) {
        self.file.read_exact_at(&mut self.found, 0).unwrap();
        compare(what, &self.found, &self.model);
    }
}

/// Panics unless the two are the same, and shows where they first differ.
#[track_caller]
pub(crate) fn compare(what: &str, found: &[u8], model: &[u8]) {
    if found != model {
        let at = found.iter().zip(model).take_while(|(a, b)| a == b).count();
        let [found, model] = [found, model].map(|bytes| &bytes[at..bytes.len().min(at + 16)]);
        panic!("{what} has {found:02x?} at {at:#x}, and should have {model:02x?}");
    }
}

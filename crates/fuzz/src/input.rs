//! Reads a fuzzer's input as a row of choices.
//!
//! The kept inputs mean something only as long as bytes map to the same choices, which no library
//! promises from one version to the next. Past the end every byte is 0, and 0 is the tame choice.

/// What is left of an input.
pub(crate) struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Up to `len` bytes.
    pub(crate) fn bytes(&mut self, len: usize) -> &'a [u8] {
        let (bytes, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        bytes
    }

    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, bytes) = ([0; N], self.bytes(N));
        array[..bytes.len()].copy_from_slice(bytes);
        array
    }

    pub(crate) fn u8(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub(crate) fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    pub(crate) fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.u8() & 1 != 0
    }

    /// True for one byte in sixteen.
    pub(crate) fn rarely(&mut self) -> bool {
        self.u8() >= 0xf0
    }

    /// A number below `limit`, which is from 1 to 256.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        usize::from(self.u8()) % limit
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly a number below 16; else one next to a power of two, or any.
    pub(crate) fn number(&mut self) -> u64 {
        match self.u8() {
            small @ ..0xc0 => u64::from(small % 16),
            0xc0..0xe0 => self.u16().into(),
            0xe0..0xf8 => {
                let power = 1_u64.checked_shl(u32::from(self.u8() % 65)).unwrap_or(0);
                power.wrapping_add_signed(self.pick(&[0, -1, 1, -2, -16]))
            }
            _ => self.u64(),
        }
    }

    /// The low half of a [`number`](Self::number).
    pub(crate) fn number32(&mut self) -> u32 {
        let [a, b, c, d, ..] = self.number().to_le_bytes();
        u32::from_le_bytes([a, b, c, d])
    }

    /// The low quarter of a [`number`](Self::number).
    pub(crate) fn number16(&mut self) -> u16 {
        let [a, b, ..] = self.number().to_le_bytes();
        u16::from_le_bytes([a, b])
    }

    /// `usual`, or rarely any number.
    pub(crate) fn mostly(&mut self, usual: u64) -> u64 {
        match self.u8() {
            ..0xf0 => usual,
            0xf0..0xf8 => usual ^ self.number(),
            _ => self.number(),
        }
    }

    /// The feature word with any of the features numbered `bits`, of which there are up to 16.
    pub(crate) fn features(&mut self, bits: &[u32]) -> u64 {
        let choice = self.u16();
        let chosen = (0..).zip(bits).filter(|(at, _)| choice >> at & 1 != 0);
        chosen.fold(0, |word, (_, bit)| word | 1 << bit)
    }
}

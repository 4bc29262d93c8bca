//! The frames of a batch that go to one place.

use crate::frame::Frame;

/// Some of a batch's frames, in the order in which they were sent.
#[derive(Clone, Copy)]
pub(crate) struct Choice<'b, 'a> {
    frames: &'b [Frame<'a>],
    /// Bit n stands for frame n.
    bits: u64,
}

impl<'b, 'a> Choice<'b, 'a> {
    #[inline(always)]
    pub(crate) fn new(frames: &'b [Frame<'a>], bits: u64) -> Self {
        Self { frames, bits }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.bits.count_ones() as usize
    }

    /// Sorts the frames into up to 64 classes, and yields each class that has any.
    pub(crate) fn classes(
        self,
        class: impl Fn(&Frame<'a>) -> usize,
    ) -> impl Iterator<Item = (usize, Self)> {
        let (mut classes, mut used) = ([0; 64], 0);
        for at in ones(self.bits) {
            let class = class(&self.frames[at]);
            classes[class] |= 1 << at;
            used |= 1 << class;
        }
        ones(used).map(move |class| {
            (
                class,
                Self {
                    bits: classes[class],
                    ..self
                },
            )
        })
    }

    /// The oldest frame.
    #[inline(always)]
    pub(crate) fn first(&self) -> Option<&'b Frame<'a>> {
        // With no bit set, the position is past any batch.
        self.frames.get(self.bits.trailing_zeros() as usize)
    }

    /// Takes the oldest frame out.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<&'b Frame<'a>> {
        let first = self.first()?;
        self.bits &= self.bits - 1;
        Some(first)
    }

    #[inline(always)]
    pub(crate) fn iter(self) -> impl Iterator<Item = &'b Frame<'a>> {
        ones(self.bits).map(move |at| &self.frames[at])
    }
}

#[inline(always)]
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let at = bits.trailing_zeros() as usize;
        bits &= bits.checked_sub(1)?;
        Some(at)
    })
}

//! Objects by small handles.

use std::collections::VecDeque;

pub(crate) struct Table<T> {
    slots: Vec<Option<T>>,
    /// The longest free comes first, so that a late event is unlikely to name a new object.
    free: VecDeque<u32>,
    /// The lowest handle that [`insert`](Self::insert) gives, and one past the highest.
    first: u32,
    end: u32,
}

impl<T> Table<T> {
    pub(crate) fn new(first: u32, most: u32) -> Self {
        Self {
            slots: (0..first).map(|_| None).collect(),
            free: VecDeque::new(),
            first,
            end: first + most,
        }
    }

    /// `None` if it is full.
    pub(crate) fn insert(&mut self, make: impl FnOnce(u32) -> T) -> Option<u32> {
        let handle = match u32::try_from(self.slots.len()) {
            Ok(unused) if unused < self.end => {
                self.slots.push(None);
                unused
            }
            _ => self.free.pop_front()?,
        };
        self.slots[handle as usize] = Some(make(handle));
        Some(handle)
    }

    /// The slot of a handle below the first.
    pub(crate) fn reserved(&mut self, handle: u32) -> &mut Option<T> {
        &mut self.slots[..self.first as usize][handle as usize]
    }

    pub(crate) fn remove(&mut self, handle: u32) -> Option<T> {
        let removed = self.slots.get_mut(handle as usize)?.take()?;
        self.free.extend((handle >= self.first).then_some(handle));
        Some(removed)
    }

    #[inline]
    pub(crate) fn get(&self, handle: u32) -> Option<&T> {
        self.slots.get(handle as usize)?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, handle: u32) -> Option<&mut T> {
        self.slots.get_mut(handle as usize)?.as_mut()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }
}

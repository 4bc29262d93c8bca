//! The words of a ring that driver and device both use: little-endian, and accessed atomically.
//!
//! Under the model checker, the words that a model names become loom's atomics,
//! so that the models run the real rings.

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

#[cfg(skvm_loom)]
pub(crate) use loom::sync::atomic::fence;
#[cfg(not(skvm_loom))]
pub(crate) use std::sync::atomic::fence;

/// An integer in guest memory.
pub(crate) trait Word: Sized {
    /// Reads the word at `at`, once.
    ///
    /// # Safety
    /// `at` is mapped, and aligned for `Self`.
    unsafe fn load(at: *mut u8, order: Ordering) -> Self;

    /// Writes the word at `at`, whole.
    ///
    /// # Safety
    /// `at` is mapped, and aligned for `Self`.
    unsafe fn store(self, at: *mut u8, order: Ordering);
}

macro_rules! word {
    ($int:ty, $atomic:ty) => {
        impl Word for $int {
            #[inline(always)]
            unsafe fn load(at: *mut u8, order: Ordering) -> Self {
                #[cfg(skvm_loom)]
                if let Some(word) = model::find(at) {
                    return Self::try_from(word.load(order)).expect("one width for each word");
                }
                // SAFETY: the caller vouches for `at`.
                Self::from_le(unsafe { <$atomic>::from_ptr(at.cast()) }.load(order))
            }

            #[inline(always)]
            unsafe fn store(self, at: *mut u8, order: Ordering) {
                #[cfg(test)]
                mortal::count_store();
                #[cfg(skvm_loom)]
                if let Some(word) = model::find(at) {
                    return word.store(self.into(), order);
                }
                // SAFETY: the caller vouches for `at`.
                unsafe { <$atomic>::from_ptr(at.cast()) }.store(self.to_le(), order);
            }
        }
    };
}

word!(u16, AtomicU16);
word!(u32, AtomicU32);
word!(u64, AtomicU64);

/// Lets a test end a device between two stores.
#[cfg(test)]
pub(crate) mod mortal {
    use std::cell::Cell;

    /// What the thread unwinds with.
    pub(crate) struct Death;

    thread_local!(static STORES: Cell<Option<u32>> = const { Cell::new(None) });

    pub(crate) fn die_after(stores: Option<u32>) {
        STORES.set(stores);
    }

    pub(super) fn count_store() {
        if let Some(left) = STORES.get() {
            die_after(left.checked_sub(1));
            if left == 0 {
                std::panic::resume_unwind(Box::new(Death));
            }
        }
    }
}

/// Lets a model play the driver.
#[cfg(skvm_loom)]
pub mod model {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::sync::Arc;

    use loom::sync::atomic::AtomicU64;

    use crate::GuestMemory;

    // Loom runs all the threads of a model on one thread of the system.
    thread_local!(static WORDS: RefCell<HashMap<usize, Arc<AtomicU64>>> = RefCell::default());

    /// Makes the word at the front end's address `user` a new atomic of the running model.
    pub fn word(memory: &GuestMemory, user: u64) -> Arc<AtomicU64> {
        let at = memory.ring_part(user, 2, 2).expect("a word in memory");
        let word = Arc::new(AtomicU64::new(0));
        WORDS.with_borrow_mut(|words| words.insert(at.addr(), word.clone()));
        word
    }

    pub(super) fn find(at: *mut u8) -> Option<Arc<AtomicU64>> {
        WORDS.with_borrow(|words| words.get(&at.addr()).cloned())
    }
}

//! Keeps one tenant's data out of the buffers that `imago` makes for another.
//!
//! `imago` inflates a compressed cluster into memory that it has not initialised, and lets the
//! stream refer to bytes before its own start. A crafted image would so read what that memory last
//! held. Its buffers come straight from `malloc`, so only the C library can clear them.

/// Has `malloc` hand out zeroes from now on, and `free` overwrite what it takes back. Only a thread's
/// own small blocks come back as they were, and each image has a thread of its own.
pub fn scrub_heap() {
    // SAFETY: it sets a number. New blocks are filled with that byte's complement.
    unsafe { libc::mallopt(libc::M_PERTURB, 0xff) };
}

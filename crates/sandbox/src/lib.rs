//! What keeps a worker that a guest has taken over from reaching the rest of the host.
//!
//! Each crate that runs in the worker lists its system calls in a `SYSTEM_CALLS` of its own.
//! [`filter`] refuses all others, [`landlock`] takes away paths, ports and signals, and the
//! [`ring_desk`] keeps io_uring from being a way around the filter.

mod call;
pub mod filter;
pub mod landlock;
pub mod refusal;
pub mod ring_desk;
mod runtime;

pub use call::Call;
pub use syscalls::Sysno;

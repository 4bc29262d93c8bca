//! Estimates, and how far they can be trusted. No clock, no system call.

pub mod ratio;
pub mod shift;

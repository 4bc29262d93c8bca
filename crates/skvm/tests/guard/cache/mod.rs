//! The cache guard.

// What the tests stand on.
pub mod scene;

// The tests.
mod attack;
mod emulated_host;
mod noise;
mod partitions;
mod settings;
mod watching;

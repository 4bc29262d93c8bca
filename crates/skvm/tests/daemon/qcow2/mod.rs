//! qcow2 images, with `qemu-img` and `qemu-io` as second opinions.

// What the tests stand on.
pub mod images;
mod model;

// The tests.
mod crashes;
mod refusals;
mod serving;

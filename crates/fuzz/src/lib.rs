//! The fuzzers. Each reads its input as a script for a hostile guest or front end, plays that
//! against the real data plane, and panics if the outcome is wrong.

#![forbid(unsafe_code)]

mod block;
mod descriptor;
mod front;
mod guest;
mod input;
mod lender;
mod offload;
mod ram;
mod ring;
mod tap;
mod vhost_user;
mod virtqueue;

use skvm_vring::Layout;

use crate::input::Input;

/// One fuzzer.
pub struct Target {
    /// Its name, which is also that of its folder in `corpus`.
    pub name: &'static str,
    body: fn(&mut Input<'_>),
}

impl Target {
    const fn new(name: &'static str, body: fn(&mut Input<'_>)) -> Self {
        Self { name, body }
    }

    /// Plays one input.
    pub fn run(&self, bytes: &[u8]) {
        (self.body)(&mut Input::new(bytes));
    }
}

/// Every fuzzer.
pub static TARGETS: &[Target] = &[
    Target::new("split", |input| ring::run(Layout::Split, input)),
    Target::new("packed", |input| ring::run(Layout::Packed, input)),
    Target::new("vhost_user", vhost_user::run),
    Target::new("block", block::run),
    Target::new("qcow2", block::run_damaged),
    Target::new("offload", offload::run),
];

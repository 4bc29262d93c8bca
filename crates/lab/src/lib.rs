//! `skvm lab`: one plan in, a comparison that can be trusted out.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod import;
pub mod reading;
pub mod report;
pub mod stats;
pub mod store;

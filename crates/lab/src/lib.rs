//! `skvm lab`: one plan in, a comparison that can be trusted out.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod compare;
pub mod hosts;
pub mod import;
pub mod plan;
pub mod reading;
pub mod reboot;
pub mod report;
pub mod run;
pub mod stats;
pub mod store;
pub mod verdict;
pub mod web;

//! How skvm shows things to people: plots, tables, numbers and other people's words.

#![forbid(unsafe_code)]

pub mod calendar;
pub mod number;
pub mod plot;
pub mod table;
pub mod text;

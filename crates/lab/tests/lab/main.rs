//! Tests of the lab, a file for each feature.

mod analysis;
mod compare;
mod import;
mod made_up;
mod schedule;
mod shift;
mod store;
mod verdict;

//! Tests of the lab, a file for each feature.

mod analysis;
mod import;
mod made_up;
mod store;

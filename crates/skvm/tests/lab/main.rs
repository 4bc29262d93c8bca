//! Tests that drive `skvm lab`, a file for each feature.

mod compare;
mod import;
#[path = "../../../lab/tests/lab/made_up.rs"]
mod made_up;
mod reports;

//! A seeded discrete-event model of a many-core host.
//!
//! Guests compute and publish bursts of frames. Polling I/O cores serve them, or else threads that
//! compete with the vCPUs for the other CPUs. A manager sees only [`Sample`]s of this, and acts
//! only through [`Change`]s.
//!
//! ```
//! use std::time::Duration;
//! use skvm_iocm::model::{Costs, Guest, Host, Phase, Scenario, Stream};
//!
//! let guests = vec![Guest::Io(Stream::messages(2048, 0)); 12];
//! let phases = vec![Phase::new("2 KB", Duration::from_millis(200), guests)];
//! let scenario = Scenario { host: Host::new(8), phases, seed: 1 };
//! let trace = scenario.run(&Costs::default(), 2, |_sample| None);
//! assert!(trace.phases[0].operations_per_second > 0.0);
//! ```
//!
//! Inside the model every time is a number of nanoseconds.
//!
//! [`Sample`]: skvm_control::sample::Sample
//! [`Change`]: skvm_control::sample::Change

mod agenda;
mod costs;
mod engine;
mod fairness;
mod guest;
mod machine;
mod probe;
mod scenario;
mod scheduler;
mod weather;
mod workload;

pub use costs::{Assumed, Costs, CostsError, Measured};
pub use scenario::{Host, Phase, Rates, Scenario, Step, Trace};
pub use workload::{Guest, Stream, Waiting};

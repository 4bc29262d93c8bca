//! Real guests: a distribution's kernel and busybox, under the system's QEMU.
//!
//! ```no_run
//! use skvm_rig::guest::Spec;
//!
//! let mut guest = Spec::new("web1").vcpus(2).module("8021q").start()?;
//! assert_eq!(guest.check("nproc")?, "2");
//! # Ok::<(), skvm_rig::guest::Error>(())
//! ```

mod accel;
pub mod checks;
mod error;
mod image;
mod initramfs;
pub mod kernel;
mod modules;
mod qemu;
mod qmp;
pub mod rdma;
mod shell;
mod spec;
mod tool;

pub use accel::Accel;
pub use error::Error;
pub use image::Image;
pub use qemu::Guest;
pub use shell::{Output, Shell};
pub use spec::Spec;
pub use tool::check_tools;

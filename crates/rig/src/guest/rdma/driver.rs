//! The guests' driver, built from the sources that this program carries.

use std::path::PathBuf;

use crate::guest::kernel::Kernel;
use crate::guest::{Error, Spec};

macro_rules! sources {
    ($($file:literal)*) => {
        [$(($file, include_str!(concat!("../../../../../guest/rdma/", $file)))),*]
    };
}

const SOURCES: &[(&str, &str)] = &sources!(
    "Kbuild" "abi.h" "skvm_rdma.h" "address.c" "command.c" "cq.c" "device.c" "event.c" "flush.c"
    "main.c" "memory.c" "post.c" "qp.c" "ring.c" "session.c" "srq.c"
);

/// The file of the module `skvm_rdma` for this kernel. It is built once.
pub fn build_driver(kernel: &Kernel) -> Result<PathBuf, Error> {
    // A warning fails the tests, but not the demo on some newer kernel.
    let strict = cfg!(debug_assertions).then_some("SKVM_WERROR=y");
    kernel.build_module("skvm_rdma", SOURCES, strict.as_slice())
}

/// Loads the driver at boot. Choose the guest's kernel before this.
pub fn with_driver(spec: Spec) -> Result<Spec, Error> {
    let module = build_driver(&spec.chosen_kernel()?)?;
    Ok(spec.module(&module.to_string_lossy()))
}

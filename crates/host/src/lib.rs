//! Linux as it is: CPUs, taps and processes.

pub mod account;
pub mod cpu;
pub mod maps;
pub mod mask;
pub mod own_threads;
pub mod process;
pub mod tap;
pub mod task;
pub mod text;
pub mod topology;
pub mod vm;

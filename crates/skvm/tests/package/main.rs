//! What is installed: the Debian package, the systemd units, and the daemon's side of them.

// What the tests stand on. Each uses only a part of the daemon tests' files.
mod container;
mod deb;
#[allow(dead_code)]
#[path = "../daemon/root.rs"]
mod root;
#[allow(dead_code)]
#[path = "../daemon/scribe.rs"]
mod scribe;

// The tests, by feature.
mod contents;
mod dkms;
mod elsewhere;
mod fleet;
mod hook;
mod notify;
mod systemd;

const SKVM: &str = env!("CARGO_BIN_EXE_skvm");
/// The top of the source tree.
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

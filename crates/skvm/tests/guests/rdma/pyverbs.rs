//! rdma-core's own test suite, as Debian ships it.

use std::fs;
use std::time::Duration;

use skvm_rig::guest::{Spec, rdma};

use super::pair::{self, SERVER};
use crate::host::Mode;
use crate::pair::ADDRESSES;

const SUITE: &str = "/usr/share/doc/rdma-core/tests";

fn with_python(spec: Spec) -> Spec {
    let python = fs::canonicalize("/usr/bin/python3").unwrap();
    let name = python.file_name().unwrap().to_str().unwrap();
    spec.memory_mib(1024)
        .program("/usr/bin/python3")
        .copy(format!("/usr/lib/{name}"))
        .copy("/usr/lib/python3/dist-packages/pyverbs")
        .copy(SUITE)
        // The suite reads its JSON, which busybox's cannot print.
        .program("/bin/ip")
        .file("/run_suite.py", *include_bytes!("run_suite.py"))
}

#[test]
#[ignore = "slow: runs Python in an emulated guest"]
fn each_test_of_pyverbs_ends_as_listed() {
    let daemon = pair::serve(Mode::ThreadPerDevice, "");
    let guest = &mut pair::spec(&daemon, SERVER, with_python).start().unwrap();
    rdma::bring_up(guest, ADDRESSES[SERVER]).unwrap();
    guest.set_patience(Duration::from_secs(600));
    let unpack = format!("mv {SUITE} /tests; gunzip /tests/*.gz; mkdir /dev/shm");
    guest.check(&unpack).unwrap();
    let log = guest
        .check("PYTHONHOME=/usr python3 /run_suite.py")
        .unwrap();
    let outcomes = guest.check("cat /tmp/outcomes").unwrap();
    let listed = include_str!("pyverbs.txt").trim_end();
    assert!(outcomes == listed, "{log}\n\n{outcomes}");
    pair::assert_sound(guest);
}

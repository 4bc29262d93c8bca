//! The package of the guests' driver.

use std::fs;
use std::process::Command;

use skvm_rig::guest::kernel::Kernel;

use crate::deb::{Deb, succeed};

#[test]
#[ignore = "slow: lintian, and a build of the driver"]
fn dkms_builds_the_packaged_driver_and_udev_would_load_it() {
    let skvm = Deb::build("1.2.3");
    let deb = skvm.driver("1.2.3");
    deb.lint();

    let kernel = Kernel::find().unwrap();
    let tree = deb.path("dkms");
    fs::create_dir(&tree).unwrap();
    let mut dkms = Command::new("/usr/sbin/dkms");
    dkms.args(["build", "skvm-rdma/1.2.3", "-k", &kernel.release]);
    dkms.arg("--dkmstree").arg(&tree);
    dkms.arg("--sourcetree").arg(deb.path("usr/src"));
    succeed(dkms.arg("--kernelsourcedir").arg(kernel.headers().unwrap()));

    let module = format!(
        "skvm-rdma/1.2.3/{}/x86_64/module/skvm_rdma.ko",
        kernel.release
    );
    let about = succeed(Command::new("/sbin/modinfo").arg(tree.join(module)));
    for words in ["virtio:d00000002v*", "pre: virtio_blk", &kernel.release] {
        assert!(about.contains(words), "{about}");
    }
}

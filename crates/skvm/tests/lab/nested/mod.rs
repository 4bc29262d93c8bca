//! The lab on an emulated host that has what this machine may lack: KVM, an IOMMU, SR-IOV and vhost-net.

use crate::bench::Bench;

#[test]
#[ignore = "slow"]
fn a_kvm_guest_is_given_a_virtual_function_once_vfio_has_it() {
    let bench = Bench::new(include_str!("host.toml"));
    bench.write("host.sh", include_str!("host.sh"));
    bench.write("guest.toml", include_str!("guest.toml"));
    let mut command = bench.command(&[], &["plan.toml"]);
    command.env("SKVM_ACCEL", "tcg");
    Bench::finish(command).with(0);
    let reading = bench.store().reading(&bench.cases()[0].1[0]).unwrap();
    assert_eq!(reading.number("functions"), Some(1.0));
}

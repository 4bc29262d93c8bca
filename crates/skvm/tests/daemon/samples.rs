//! What the live sampler tells the policy.

use std::fs::File;
use std::io::BufReader;
use std::process::Command;

use skvm_iocm::recording::Reader;

use crate::host::{SKVM, Setup, scratch};
use crate::traffic::{Background, eventually};

#[test]
fn a_queue_is_sampled_with_its_guests_time_and_its_threads_wakes() {
    let folder = scratch();
    let file = folder.path().join("recording");
    let mut skvm = Command::new("sh");
    skvm.args(["-c", r#"exec "$@" --record "$0""#])
        .arg(&file)
        .arg(SKVM);
    let mut host = Setup::with_cores(0, "")
        .nets(&["left", "right"])
        .start_with(skvm);
    let traffic = Background::bystanders(&host);
    eventually("the guest was measured", || {
        host.status().unwrap().manager.vcpus.running > 0.0
    });
    traffic.finish();
    assert!(host.stop().unwrap().success());

    let mut reader = Reader::new(BufReader::new(File::open(file).unwrap())).unwrap();
    let mut samples = std::iter::from_fn(|| reader.read().unwrap());
    assert!(samples.any(|(sample, _)| {
        let has_run = |vm: u32| !sample.vcpus.vms[vm as usize].run.is_zero();
        let mut queues = sample.queues.iter();
        queues.any(|queue| queue.wakes > 0 && queue.vm.is_some_and(has_run))
    }));
}

//! The daemon's manager hears of a throttle.

use std::fs::File;
use std::io::BufReader;
use std::process::Command;

use skvm_control::client;
use skvm_control::guard::State;
use skvm_control::placement::Constraint;
use skvm_iocm::recording::Reader;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::{Nic, Options};
use skvm_rig::guard::Guard;

use crate::stage::{FLOOD, SKVM, eventually, reach, tenant, turn};

#[test]
fn a_vm_has_the_constraint_throttled_for_as_long_as_its_flood_is_held() {
    let (_turn, tenant) = (turn(), tenant("a"));
    let config = format!(
        "[cores]\nmax = 0\n[placement]\nscope = 'own'\n[[vm]]\nname = 'a'\npid = {}\n",
        tenant.pid()
    );
    let daemon = Daemon::start(SKVM.as_ref(), &config).unwrap();
    let guard = Guard::start_in(
        &daemon.run_dir(),
        Command::new(SKVM),
        &[],
        &tenant.config(""),
    )
    .unwrap();
    let constraints = || {
        Vec::from_iter(
            daemon
                .status()
                .unwrap()
                .placement
                .constraints
                .into_iter()
                .map(|it| it.constraint),
        )
    };
    tenant.write_at(FLOOD).unwrap();
    reach(&guard, 0, State::Throttled);
    eventually(|| {
        constraints()
            == [Constraint::Throttled {
                vm: tenant.pid().to_string(),
            }]
    });
    tenant.write_at(0).unwrap();
    eventually(|| constraints().is_empty());
}

#[test]
fn the_policy_is_told_of_that_constraint_with_each_sample_of_the_vms_queues() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("samples");
    let mut skvm = Command::new("sh");
    skvm.args(["-c", r#"exec "$0" "$@" --record "$FILE""#, SKVM]);
    skvm.env("FILE", &file);
    let config =
        "[cores]\nmax = 0\n[placement]\nscope = 'own'\n[[net]]\nname = 'a'\nmac = '525400000001'";
    let mut daemon = Daemon::start_with(skvm, config).unwrap();
    // This process is the VM.
    let _nic = Nic::connect(&daemon.socket("a"), &Options::default()).unwrap();
    let vm = std::process::id().to_string();
    let wait_for_samples = |throttled| {
        let shown = daemon.wait_for("a", |it| it.service.throttled == throttled);
        shown.unwrap();
        let samples = || daemon.status().unwrap().manager.samples;
        let before = samples();
        eventually(|| samples() > before + 2);
    };
    wait_for_samples(false);
    let constraint = Constraint::Throttled { vm };
    eventually(|| client::lease(&daemon.control_socket(), constraint.clone()).is_ok());
    wait_for_samples(true);
    client::end_lease(&daemon.control_socket(), constraint).unwrap();
    wait_for_samples(false);
    daemon.stop().unwrap();

    let mut reader = Reader::new(BufReader::new(File::open(file).unwrap())).unwrap();
    let samples = std::iter::from_fn(|| reader.read().unwrap());
    let queues = samples.flat_map(|(sample, _)| sample.queues);
    let mut flags = Vec::from_iter(queues.map(|it| (it.throttled, it.restrained)));
    flags.dedup();
    assert_eq!(flags, [(false, false), (true, true), (false, false)]);
}

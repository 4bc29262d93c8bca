//! Noise and the probe monitor, on a core's private cache.

use std::fs;

use skvm_control::guard::ResponseState;
use skvm_guard::cache::sets::live::Level;
use skvm_rig::guard::Guard;

use super::scene::{Scene, cache, named};
use crate::stage::{eventually, turn};

fn has_thread(guard: &Guard, name: &str) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", guard.pid()))
        .unwrap()
        .flatten();
    threads
        .flat_map(|it| fs::read_to_string(it.path().join("comm")))
        .any(|it| it.trim() == name)
}

#[test]
fn noise_and_the_probe_monitor_run_only_while_there_is_a_suspect() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    let cpu = scene.cpus[0];
    let keys = format!(
        "mode = 'reactive'\nresponses = ['noise']\nprobe = 'suspicion'\nspare_cpus = {cpu}\nlevel = 'l1'\n\
         noise_lines = 4\nnoise_sets = 'all'\nnoise_percent = 10"
    );
    let (guard, feed) = scene.attacked("run".as_ref(), &keys);
    let is_settled =
        |it: &_| cache(it).responses.len() == 2 && named(it, ResponseState::Starting).is_empty();
    let report = guard.wait_for(is_settled).unwrap();
    for it in &cache(&report).responses {
        let is_active = it.state == ResponseState::Active;
        assert_eq!(
            has_thread(&guard, &format!("{}-{cpu}", it.response)),
            is_active,
            "{it:?}"
        );
        if !is_active {
            eprintln!("SKIPPED: {}: {}", it.response, it.detail);
        } else if it.response == "noise" {
            let sets = Level::L1.describe(cpu).unwrap().sets;
            assert!(
                it.detail.contains(&format!("each of {sets} sets")),
                "{it:?}"
            );
        }
    }
    feed.attack(false);
    eventually(|| {
        ["noise", "probe"]
            .iter()
            .all(|it| !has_thread(&guard, &format!("{it}-{cpu}")))
    });
}

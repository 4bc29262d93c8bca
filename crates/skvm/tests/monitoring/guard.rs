//! Both guards in `top` and in the metrics.

use std::fs;
use std::process::Command;

use skvm_rig::cache_feed::Feed;
use skvm_rig::daemon::Daemon;
use skvm_rig::guard::{Guard, Tenant};

use crate::daemon::{SKVM, eventually};
use crate::metrics::{ANY_PORT, address, expect_documented, scrape};
use crate::terminal::Terminal;

/// Both guards: one throttles the flooder, and the other pauses the spy.
pub fn config([flooder, spy, db]: [&Tenant; 3], feed: &Feed) -> String {
    format!(
        "{}[[vm]]\nname = 'spy'\npid = {}\n[[vm]]\nname = 'db'\npid = {}\n[guard.cache]\nscope = 'listed'\n\
         mode = 'reactive'\nprotect = ['db']\nresponses = ['pause']\nreplay = {:?}\n",
        flooder.config("writes_per_second = 1000"),
        spy.pid(),
        db.pid(),
        feed.path()
    )
}

#[test]
fn the_guards_show_in_the_metrics_and_in_top_with_or_without_a_daemon() {
    let mut daemon = Daemon::start(SKVM.as_ref(), ANY_PORT).unwrap();
    let [flooder, spy, db] =
        ["flooder", "spy", "db"].map(|it| Tenant::start(SKVM.as_ref(), it).unwrap());
    let feed = Feed::start("spy", "db").unwrap();
    let config = config([&flooder, &spy, &db], &feed);
    let guard = Guard::start_in(&daemon.run_dir(), Command::new(SKVM), &[], &config).unwrap();
    feed.attack(true);
    flooder.write_at(1_000_000).unwrap();

    let samples = [
        r#"skvm_guard_function_state{function="flooder",state="throttled"} 1"#.to_owned(),
        r#"skvm_guard_cache_responses{response="pause",state="active"} 1"#.to_owned(),
        r#"skvm_guard_cache_responses_taken_total{response="pause"} 1"#.to_owned(),
        format!(
            r#"skvm_guard_cache_vm_state{{vm="spy",pid="{}",state="suspect"}} 1"#,
            spy.pid()
        ),
        "skvm_guard_cache_blind 1".to_owned(),
        "skvm_guard_cache_exposed_vms 0".to_owned(),
    ];
    let address = address(&daemon);
    let text = eventually(
        || scrape(&address),
        |text| samples.iter().all(|it| text.lines().any(|line| line == it)),
    );
    let file = daemon.config().with_file_name("scrape");
    fs::write(&file, &text).unwrap();
    crate::promtool::check(&file);
    expect_documented(&text);

    let terminal = Terminal::open();
    terminal.resize(160, 40);
    let top = format!(
        "clear; '{SKVM}' top --interval 0.1 -c '{}'",
        daemon.config().display()
    );
    terminal.press(&[&top, "Enter"]);
    terminal.wait_for(&[
        "Guard: flooder: ",
        "Cache guard: \"spy\" may be spying",
        "Cache guard: active: pause",
    ]);
    terminal.press(&["e"]);
    let events = ["ago cache: pause for \"spy\" is active", "ago flooder: "];
    terminal.wait_for(&events);

    daemon.stop().unwrap();
    let alone = ["a guard runs, but no daemon", events[0], events[1]];
    terminal.wait_for(&alone);
    terminal.press(&["q"]);
    terminal.wait_until(|it| !it.contains("q quit"));
    terminal.press(&[&top, "Enter"]);
    terminal.wait_for(&alone);
    for (command, exit) in [("top", 0), ("status", 3)] {
        let mut skvm = Command::new(SKVM);
        let piped = skvm.args([command, "-c"]).arg(daemon.config()).output();
        let piped = piped.unwrap();
        let text = String::from_utf8_lossy(&piped.stdout);
        assert!(
            text.starts_with("FUNCTION") && text.contains("Audit: "),
            "{piped:?}"
        );
        assert_eq!(piped.status.code(), Some(exit), "{piped:?}");
    }
    drop(guard);
    terminal.wait_for(&["The guard has stopped"]);
}

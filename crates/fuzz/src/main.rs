//! Runs one fuzzer under libFuzzer, which leaves arguments with two dashes to us.

#![no_main]

use std::sync::LazyLock;

use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};
use skvm_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let target = option("--target=").and_then(|name| TARGETS.iter().find(|it| it.name == name));
    target.unwrap_or_else(|| refuse("--target=NAME must name a folder of crates/fuzz/corpus"))
});

/// libFuzzer's own limit is on the clock, which says little on a busy machine.
static CPU_SECONDS: LazyLock<i64> = LazyLock::new(|| {
    let seconds = option("--cpu-seconds=").map_or(Ok(i64::MAX), |text| text.parse());
    seconds.unwrap_or_else(|_| refuse("--cpu-seconds=N takes a whole number"))
});

fn option(prefix: &str) -> Option<String> {
    std::env::args().find_map(|argument| Some(argument.strip_prefix(prefix)?.to_owned()))
}

fn refuse(why: &str) -> ! {
    eprintln!("skvm-fuzz: {why}");
    std::process::exit(2)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET.run(bytes);
    if clock_gettime(ClockId::ProcessCPUTime).tv_sec >= *CPU_SECONDS {
        // At this, libFuzzer prints its figures and exits.
        kill_process(getpid(), Signal::USR1).expect("a process may signal itself");
    }
});

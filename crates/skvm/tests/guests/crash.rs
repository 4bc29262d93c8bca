//! The daemon dies under guests that write checksummed blocks and stream TCP.

use std::thread::sleep;
use std::time::Duration;

use skvm_control::config::RingLayout::{self, Split};

use crate::host::Mode;
use crate::pair::{BOTH_LAYOUTS, Pair};
use crate::soak::Soak;

fn kill_under_load(layouts: [RingLayout; 2], kills: u32) {
    let mut pair = Pair::boot(Mode::PollingCore, layouts);
    let soak = Soak::start(&mut pair);
    let mut rng = fastrand::Rng::with_seed(kills.into());
    for _ in 0..kills {
        for side in [0, 1] {
            soak.wait_for_disk(&pair, side);
        }
        sleep(Duration::from_millis(rng.u64(..600)));
        pair.daemon.kill().unwrap();
        pair.daemon.start_again().unwrap();
    }
    soak.finish(&mut pair);
    for side in [0, 1] {
        pair.verify(side);
        let errors = pair.guests[side].run("dmesg | grep -i -e 'I/O error' -e 'is not a head'");
        assert_eq!(errors.unwrap().text, "");
    }
}

#[test]
fn guests_lose_nothing_when_the_daemon_is_killed_20_times() {
    kill_under_load([Split; 2], 20);
}

#[test]
fn a_guest_with_packed_rings_goes_on_after_kills() {
    kill_under_load(BOTH_LAYOUTS, 4);
}

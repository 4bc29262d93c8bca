//! Finding, reading and comparing campaigns in a browser.

use skvm_lab::reading::Histogram;

use super::Server;
use super::chromium::{Chromium, ENTER, TAB};
use crate::made_up::{self, GCM, case};
use crate::reports::{FORMULA, SCRIPT};

/// Campaign 3, in which `pti` adds 3 us to every latency, and one of 400 us.
fn store_latencies(server: &Server) {
    let timed = |variant, delay: f64, max: f64| {
        case("cyclictest", "", variant, &[1.0, 1.0]).each_run(|run| {
            let mut bins = Vec::from_iter(
                (1..30u32).map(|it| (f64::from(it) + delay, 100_000 / u64::from(it).pow(3))),
            );
            bins.push((max, 1));
            run.reading.histogram = Some(Histogram {
                unit: Some("us".into()),
                bins,
                max,
                ..Histogram::default()
            });
        })
    };
    let cases = [timed("software", 0.0, 50.0), timed("pti", 3.0, 400.0)];
    made_up::store(&mut server.store(), "latencies", &cases);
}

#[test]
fn campaigns_are_found_read_and_compared_in_a_browser() {
    let (server, browser) = (Server::start(), Chromium::start());
    store_latencies(&server);
    let mut store = server.store();
    for _ in 0..60 {
        made_up::store(&mut store, "offload & more", &[]);
    }
    goes_from_the_list_to_a_runs_output_by_keyboard_and_mouse(&server, &browser);
    compares_two_variants_and_plots_their_latencies(&server, &browser);
    shows_names_as_text_and_fits_a_narrow_window(&server, &browser);
    assert_eq!(browser.complaints(), [""; 0]);
    // The policy holds, and a breach would have been heard of above.
    browser.ask("document.body.setAttribute('style', 'display: none')");
    assert!(
        browser
            .complaints()
            .concat()
            .contains("Content Security Policy")
    );
}

fn goes_from_the_list_to_a_runs_output_by_keyboard_and_mouse(server: &Server, browser: &Chromium) {
    let rows = || browser.ask("document.querySelectorAll('tbody tr').length");
    browser.open(&server.address("/"));
    browser.press(&format!("{TAB}{ENTER}{TAB}LOAD & M{ENTER}"));
    browser.sees("Clear");
    assert_eq!(rows(), 50);
    browser.follow("[rel=next]");
    browser.sees("Page 2");
    assert_eq!(rows(), 10);

    browser.open(&server.address("/"));
    browser.submit("[name=parameter]", &format!("cipher={GCM}{ENTER}"));
    browser.sees("Clear");
    assert_eq!(rows(), 1);
    browser.follow("tbody a");
    browser.sees(&format!(
        "qat is slower than software where cipher is {GCM}"
    ));
    browser.submit("[name=only]", &format!("bulk gcm cores=4{ENTER}"));
    browser.sees(&format!("cipher={GCM} cores=4"));
    assert_eq!(rows(), 2);
    browser.follow("tr.bad a");
    browser.sees(&format!("bulk · cipher={GCM} cores=4 · qat"));
    browser.follow("tbody a");
    browser.sees("Requests/sec: 3");
}

fn compares_two_variants_and_plots_their_latencies(server: &Server, browser: &Chromium) {
    browser.open(&server.address("/campaigns/3"));
    browser.sees("Shift at the deciles (us)");
    browser.follow("tbody tr:last-child a");
    browser.sees("Compare it with software");
    browser.sees("Histogram");
    browser.follow("a[href^='/compare?']");
    browser.sees("p99.9");
    browser.sees("Shift in the tail (us)");
    browser.open(&server.address("/compare?a=case:5&b=case:6"));
    browser.sees("cpu[server]");

    browser.open(&server.address("/compare"));
    browser.write("[name=a]", "offload@software");
    browser.submit("[name=b]", &format!("offload@qat{ENTER}"));
    browser.sees(&format!("bulk cipher={GCM} cores=8"));
}

fn shows_names_as_text_and_fits_a_narrow_window(server: &Server, browser: &Chromium) {
    browser.resize(360);
    for (path, words) in [
        ("/?variant=%3D1%2B1&name=%3Cscript%3E", SCRIPT),
        ("/campaigns/1", FORMULA),
        ("/cases/3", SCRIPT),
        ("/cases/4", SCRIPT),
        ("/runs/1", SCRIPT),
        ("/compare?a=case:2&b=case:3", SCRIPT),
        ("/campaigns/2", GCM),
    ] {
        browser.open(&server.address(path));
        browser.sees(words);
        assert_eq!(
            browser.ask("document.querySelectorAll('script').length"),
            1,
            "{path}"
        );
        assert_eq!(
            browser.ask("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{path}"
        );
    }
}

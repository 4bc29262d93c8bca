//! Starting, watching and stopping a real plan.

use std::fs::{self, File};
use std::io::Write;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use skvm_lab::store::CampaignState;

use super::chromium::{Chromium, ENTER};
use super::{Server, wait_for};
use crate::reports::SCRIPT;

/// Adds the plan `gated`. Each line that is written to the result lets one of its four runs end.
fn add_gated(server: &Server) -> File {
    let gate = server.folder.path().join("gate");
    mkfifoat(CWD, &gate, Mode::RWXU).unwrap();
    let plan = include_str!("gated.toml").replace("GATE", gate.to_str().unwrap());
    fs::write(server.folder.path().join("plans/gated.toml"), plan).unwrap();
    File::options().read(true).write(true).open(gate).unwrap()
}

#[track_caller]
fn wait_for_state(server: &Server, id: i64, state: CampaignState) {
    wait_for(|| match server.store().campaign(id) {
        Ok(campaign) if campaign.state == state => Ok(()),
        other => Err(format!("{other:?}: {}", server.get("/job").body)),
    });
}

#[test]
fn a_plan_is_started_watched_and_stopped_in_a_browser() {
    let (server, browser) = (Server::start(), Chromium::start());
    let mut gate = add_gated(&server);
    fs::write(server.folder.path().join("plans/broken.toml"), "titel = 1").unwrap();
    let start = |name: &str| {
        browser.click("[value='plans/gated.toml']");
        browser.write("[name=name]", &format!("{name}{ENTER}"));
    };
    browser.open(&server.address("/plans"));
    browser.sees("A plan whose <b>runs</b> wait");
    browser.sees("unknown field `titel`");
    browser.write("[name=token]", "a guess");
    start("refused");
    browser.sees("The token is wrong");

    browser.open(&server.address(&format!("/#token={}", server.token)));
    assert_eq!(browser.ask("location.hash"), "");
    browser.click("[href='/plans']");
    browser.sees("Start a plan");
    let name = format!("--quick {SCRIPT}; $(touch x)");
    start(&name);
    browser.sees("% done");
    browser.ask("window.isSamePage = true");
    gate.write_all(b"\n\n").unwrap();
    browser.sees("50% done");
    assert_eq!(browser.ask("window.isSamePage"), true);
    gate.write_all(b"\n\n").unwrap();
    browser.sees("double is faster than plain, with 2.00 times its rate");
    assert_eq!(
        browser.ask("document.querySelector('h1').textContent"),
        name
    );
    let campaign = server.store().campaign(3).unwrap();
    assert!(campaign.name == name && campaign.outline.quick);

    browser.open(&server.address("/plans"));
    start("stopped");
    browser.sees("% done");
    browser.click("[action='/stop'] button");
    browser.sees("error: interrupted");
    assert_eq!(
        server.store().campaign(4).unwrap().state,
        CampaignState::Interrupted
    );
}

#[test]
fn only_listed_plans_start_one_at_a_time_and_they_end_with_the_server() {
    let mut server = Server::start();
    let _gate = add_gated(&server);
    fs::copy(
        server.folder.path().join("plans/gated.toml"),
        server.folder.path().join("outside.toml"),
    )
    .unwrap();
    let start = |form: &str| {
        server
            .post("/start", &[], &format!("token=TOKEN&{form}"))
            .status
    };
    for form in [
        "plan=outside.toml",
        "plan=plans/../outside.toml",
        "plan=--help",
        "plan=plans/gated.toml&name=a%0Ab",
    ] {
        assert_eq!(start(form), 400, "{form}");
    }
    assert_eq!([(); 2].map(|()| start("plan=plans/gated.toml")), [303, 409]);
    wait_for_state(&server, 3, CampaignState::Running);
    kill_process(Pid::from_child(&server.process), Signal::TERM).unwrap();
    assert!(server.process.wait().unwrap().success());
    assert!(!server.store().is_held(3), "the plan outlived its server");
    assert!(
        server.store().campaign(3).unwrap().ended.is_some(),
        "it had no time to clean up"
    );
}

#[test]
fn a_plan_that_gives_up_shows_why() {
    let server = Server::start();
    fs::write(server.folder.path().join("plans/broken.toml"), "titel = 1").unwrap();
    assert_eq!(
        server
            .post("/start", &[], "token=TOKEN&plan=plans/broken.toml")
            .status,
        303
    );
    wait_for(|| {
        let page = server.get("/job").body;
        let is_shown = page.contains("did not finish") && page.contains("unknown field `titel`");
        if is_shown { Ok(()) } else { Err(page) }
    });
}

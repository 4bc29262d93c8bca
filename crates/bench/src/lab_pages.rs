//! How long the pages of `skvm lab serve` take when its database holds 100,000 made-up runs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::process::Signal;
use skvm_lab::reading::{Better, Reading};
use skvm_lab::store::{
    self, CampaignState, Case, CaseState, Hardware, NewCampaign, NewRun, Outline, RunHost, Store,
};
use skvm_rig::tether::tether;

use crate::bench::Bench;
use crate::figures::{Figures, Target};

const RUNS: u32 = 100_000;
/// More rounds would only take long.
const MAX_ROUNDS: u16 = 3;
/// A filter that nothing meets has to look at everything.
const PAGES: [&str; 11] = [
    "/",
    "/?page=2000",
    "/?name=none",
    "/?state=interrupted",
    "/?parameter=size=none",
    "/?tool=none",
    "/campaigns/1",
    "/campaigns/1?metric=latency&only=cores=4",
    "/cases/1",
    "/runs/100000",
    "/compare?a=case:1&b=case:2",
];

#[derive(Clone, Copy)]
pub enum LabPages {
    /// Each run is a campaign.
    Many,
    /// One campaign has them all.
    One,
}

impl LabPages {
    pub const UNIT: &str = "ms";
    pub const TARGET: Target = Target::Under(1000.0, Self::UNIT);

    pub fn name(self) -> &'static str {
        match self {
            Self::Many => "lab-pages-many",
            Self::One => "lab-pages-one",
        }
    }

    pub fn work(self) -> &'static str {
        match self {
            Self::Many => "The slowest page of `skvm lab serve`, 100,000 campaigns",
            Self::One => "The slowest page of `skvm lab serve`, a campaign of 100,000 runs",
        }
    }

    /// The worst page in any round. Each page's time goes to standard error.
    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let scratch = tempfile::tempdir()?;
        let database = scratch.path().join("lab.db");
        let (campaigns, cases, comparison) = match self {
            Self::Many => (RUNS, 1, "/compare?a=1&b=100000"),
            Self::One => (1, 5000, "/compare?a=1@off&b=1@on"),
        };
        fill(&database, campaigns, cases).map_err(io::Error::other)?;
        let mut command = Command::new(&bench.skvm);
        command
            .args(["lab", "serve", "--port", "0", "--json", "--db"])
            .arg(database);
        let mut server = tether(command.stdout(Stdio::piped()), Signal::KILL).spawn()?;
        let worst = slowest(bench, &mut server, &[&PAGES[..], &[comparison]].concat());
        server.kill()?;
        server.wait()?;
        Ok(Figures::Cost {
            skvm: worst?,
            peer: None,
        })
    }
}

fn slowest(bench: &Bench, server: &mut Child, pages: &[&str]) -> io::Result<f64> {
    let said = server
        .stdout
        .take()
        .and_then(|it| BufReader::new(it).lines().next());
    let said: serde_json::Value = serde_json::from_str(&said.transpose()?.unwrap_or_default())?;
    let host = said["address"]
        .as_str()
        .and_then(|it| it.split('/').nth(2))
        .unwrap_or("");
    let mut slowest = 0_f64;
    for page in pages {
        let mut worst = 0_f64;
        for _ in 0..bench.options.rounds.min(MAX_ROUNDS) {
            bench.check_interrupt()?;
            let (start, mut reply) = (Instant::now(), String::new());
            let mut stream = TcpStream::connect(host)?;
            stream.write_all(format!("GET {page} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
            stream.read_to_string(&mut reply)?;
            worst = worst.max(start.elapsed().as_secs_f64() * 1e3);
            if !reply.starts_with("HTTP/1.0 200") {
                return Err(io::Error::other(format!("{page} was refused: {reply}")));
            }
        }
        eprintln!("{worst:7.0} ms  {page}");
        slowest = slowest.max(worst);
    }
    Ok(slowest)
}

/// Deals the runs evenly to `campaigns`, each with so many `cases`.
fn fill(path: &Path, campaigns: u32, cases: u32) -> Result<(), store::Error> {
    let campaign = NewCampaign {
        name: "made up".to_owned(),
        plan: Some(("made-up".to_owned(), String::new())),
        digest: String::new(),
        outline: Outline {
            baseline: "off".to_owned(),
            scale: Some("cores".to_owned()),
            ..Outline::default()
        },
    };
    let mut serial = 0;
    Store::create(path)?.write(|writer| {
        for _ in 0..campaigns {
            let id = writer.add_campaign(&campaign)?;
            for at in 0..cases {
                let case = writer.add_case(id, &case(at))?;
                for _ in 0..RUNS / campaigns / cases {
                    serial += 1;
                    writer.add_run(case, &run(serial, at))?;
                }
                writer.set_case(case, CaseState::Done, None)?;
            }
            writer.set_campaign(id, CampaignState::Done)?;
        }
        Ok(())
    })
}

fn case(at: u32) -> Case {
    let parameters = [("cores", 1 << (at / 2 % 4)), ("size", at / 8 % 125)];
    Case {
        workload: format!("workload {}", at / 1000),
        parameters: parameters
            .map(|(name, value)| (name.to_owned(), value.to_string()))
            .into(),
        variant: ["off", "on"][at as usize % 2].to_owned(),
        metric: Some("rate".to_owned()),
        better: Some(Better::Higher),
    }
}

/// Two hosts, and eight metrics.
fn run(serial: u32, case: u32) -> NewRun {
    let rate = f64::from((1000 + serial * 37 % 101) * (1 + case % 8));
    let mut reading = Reading::new("wrk");
    reading.set("rate", rate, "1/s");
    reading.set("throughput", 8e4 * rate, "bit/s");
    reading.set("latency", 1e6 / rate, "us");
    reading.set("requests", 10.0 * rate, "count");
    let hosts = ["client", "server"].map(|name| {
        reading.set(format!("cpu[{name}]"), rate / 1e4, "cores");
        reading.set(format!("cpu_limit[{name}]"), 1.0, "cores");
        RunHost {
            name: name.to_owned(),
            role: name.to_owned(),
            kind: "namespace".to_owned(),
            facts: "{}".to_owned(),
        }
    });
    NewRun {
        reading,
        output: format!("run {serial}\n").repeat(40).into(),
        seconds: Some(10.0),
        hardware: Hardware::Unknown,
        site: None,
        hosts: hosts.into(),
    }
}

//! `skvm lab serve`: by plain HTTP, and in a real browser.

mod browsing;
mod chromium;
mod guards;
mod http;
mod starting;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::Value;
use skvm_lab::store::Store;
use skvm_rig::tether::tether;
use tempfile::TempDir;

use self::http::{Reply, request};
use crate::reports;

/// A server of the campaigns of [`reports::folder`], and of the plans in that folder's `plans`.
struct Server {
    process: Child,
    port: u16,
    token: String,
    folder: TempDir,
}

impl Server {
    fn start() -> Self {
        let folder = reports::folder();
        fs::create_dir(folder.path().join("plans")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_skvm"));
        command.args(["lab", "serve", "--port", "0", "--plans", "plans", "--json"]);
        command.current_dir(&folder).stdout(Stdio::piped());
        let mut process = tether(&mut command, Signal::KILL).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next();
        let said: Value = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
        let port = said["address"]
            .as_str()
            .unwrap()
            .strip_prefix("http://127.0.0.1:")
            .unwrap();
        Self {
            process,
            port: port.trim_end_matches('/').parse().unwrap(),
            token: said["token"].as_str().unwrap().to_owned(),
            folder,
        }
    }

    fn address(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn store(&self) -> Store {
        Store::open(&self.folder.path().join("lab.db")).unwrap()
    }

    fn get(&self, path: &str) -> Reply {
        request(self.port, &format!("GET {path}"), &[], "")
    }

    /// Sends a form, in which `TOKEN` stands for the right one.
    fn post(&self, path: &str, headers: &[&str], form: &str) -> Reply {
        let headers = [
            headers,
            &["Content-Type: application/x-www-form-urlencoded"],
        ]
        .concat();
        request(
            self.port,
            &format!("POST {path}"),
            &headers,
            &form.replace("TOKEN", &self.token),
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Tries until `attempt` works, and otherwise fails with its last complaint.
#[track_caller]
fn wait_for<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) => assert!(start.elapsed() < Duration::from_secs(60), "{why}"),
        }
        thread::sleep(Duration::from_millis(50));
    }
}

//! A real Prometheus on loopback, with our alert rules.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command};
use std::thread;
use std::time::SystemTime;

use regex_lite::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::daemon::{SKVM, eventually};
use crate::metrics::ask;
use crate::promtool::program;

pub const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");

pub struct Prometheus {
    server: Child,
    address: String,
    folder: TempDir,
}

impl Prometheus {
    /// It scrapes these daemons each second, and an audit.
    pub fn start(targets: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{PACKAGING}/prometheus/skvm.rules.yml")],
            "scrape_configs": [
                {"job_name": "skvm", "static_configs": [{"targets": targets}]},
                {"job_name": "node", "static_configs": [{"targets": [publish_audit()]}]},
            ],
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let mut server = program("prometheus");
        server.current_dir(&folder).args([
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]);
        let server = server.stderr(File::create(folder.path().join("log")).unwrap());
        let mut this = Self {
            server: server.spawn().expect("`make test` installs prometheus"),
            address: String::new(),
            folder,
        };
        let address = Regex::new(r"address=(127\.0\.0\.1:[1-9]\d*)\s").unwrap();
        let log = eventually(
            || fs::read_to_string(this.folder.path().join("log")).unwrap(),
            |log| address.is_match(log) && log.contains("Server is ready"),
        );
        this.address = address.captures(&log).unwrap()[1].to_owned();
        this
    }

    /// The `data` of an answer from its API.
    #[track_caller]
    pub fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let mut line = format!("GET /api/v1/{path}?");
        for (key, value) in parameters {
            line += &format!("&{key}=");
            line.extend(value.bytes().map(|byte| format!("%{byte:02x}")));
        }
        // This version has no chunks.
        let reply = ask(&self.address, format!("{line} HTTP/1.0\r\n\r\n").as_bytes());
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.0 200"), "{parameters:?}: {reply}");
        serde_json::from_str::<Value>(body).unwrap()["data"].take()
    }

    /// The series of a query, each with its `metric` and its `value` now.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        serde_json::from_value(self.get("query", &[("query", query)])["result"].take()).unwrap()
    }

    /// The same, with the `values` of the last five seconds.
    #[track_caller]
    pub fn query_range(&self, query: &str) -> Vec<Value> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let [start, end] = [now - 5, now].map(|it| it.to_string());
        let range = [("start", &*start), ("end", &end), ("step", "1")];
        let mut data = self.get("query_range", &[&range[..], &[("query", query)]].concat());
        serde_json::from_value(data["result"].take()).unwrap()
    }
}

/// Stands in for the node exporter, which passes such a file on as it is. Returns its address.
fn publish_audit() -> String {
    let mut audit = Command::new(SKVM);
    audit.args(["audit", "--config", "/dev/null", "--prometheus", "-"]);
    let text = audit.output().unwrap().stdout;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let reply = [b"HTTP/1.0 200 OK\r\n\r\n", &text[..]].concat();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            lines.take_while(|it| !it.is_empty()).for_each(drop);
            let _ = socket.write_all(&reply);
        }
    });
    address
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

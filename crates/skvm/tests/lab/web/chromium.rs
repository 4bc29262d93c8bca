//! A headless Chromium, driven through WebDriver.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use skvm_rig::tether::tether;
use tempfile::TempDir;

use super::http::request;
use super::wait_for;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// The last five keep it from calling home.
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Chromium {
    driver: Child,
    port: u16,
    /// The path of its commands.
    session: String,
    _home: TempDir,
}

impl Chromium {
    pub fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .envs(["HOME", "TMPDIR"].map(|it| (it, home.path())));
        command.stdout(Stdio::piped()).process_group(0);
        let mut driver = tether(&mut command, Signal::KILL)
            .spawn()
            .expect("run scripts/setup.sh test");
        let mut said = BufReader::new(driver.stdout.take().unwrap());
        let port = said.by_ref().lines().find_map(|line| {
            line.unwrap()
                .split_once("successfully on port ")?
                .1
                .trim_end_matches('.')
                .parse()
                .ok()
        });
        thread::spawn(move || io::copy(&mut said, &mut io::sink()));
        let mut flags = Vec::from(FLAGS);
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let session = "/session".to_owned();
        let mut chromium = Self {
            driver,
            port: port.unwrap(),
            session,
            _home: home,
        };
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let made = chromium.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        chromium.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        chromium.resize(1280);
        chromium
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, String> {
        let line = format!("POST {}{path}", self.session);
        let reply = request(
            self.port,
            &line,
            &["Content-Type: application/json"],
            &body.to_string(),
        );
        match reply.status {
            200 => Ok(serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take()),
            _ => Err(format!("{body}: {}", reply.body)),
        }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).unwrap()
    }

    pub fn open(&self, address: &str) {
        self.post("/url", json!({ "url": address }));
    }

    pub fn resize(&self, width: u32) {
        let params =
            json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        );
    }

    /// The value of a JavaScript expression; null while a page is being replaced.
    pub fn ask(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.try_post("/execute/sync", script).unwrap_or_default()
    }

    /// Waits until the page has loaded, and shows `words`.
    #[track_caller]
    pub fn sees(&self, words: &str) {
        wait_for(|| {
            let text = self.ask("document.readyState == 'complete' && document.body.innerText");
            match text.as_str().is_some_and(|it| it.contains(words)) {
                true => Ok(()),
                false => Err(format!("no {words:?} in {text}")),
            }
        });
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post(
            "/element",
            json!({ "using": "css selector", "value": selector }),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector)), json!({}));
    }

    #[track_caller]
    pub fn write(&self, selector: &str, text: &str) {
        self.post(
            &format!("{}/value", self.element(selector)),
            json!({ "text": text }),
        );
    }

    /// Clicks a link, and waits until the page has gone, whose words the next one may share.
    #[track_caller]
    pub fn follow(&self, selector: &str) {
        self.leave(|| self.click(selector));
    }

    /// The same for a field whose `text` ends in the key that submits it.
    #[track_caller]
    pub fn submit(&self, selector: &str, text: &str) {
        self.leave(|| self.write(selector, text));
    }

    #[track_caller]
    fn leave(&self, action: impl FnOnce()) {
        self.ask("window.isLeft = true");
        action();
        wait_for(|| match self.ask("!window.isLeft") == true {
            true => Ok(()),
            false => Err("the page is still there".to_owned()),
        });
    }

    /// Presses each key, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.post("/actions", json!({ "actions": [keyboard] }));
    }

    /// What the console has gained: scripts' errors, failed requests and breaches of the policy.
    pub fn complaints(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({ "type": "browser" }));
        let entries = entries
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["level"] == "SEVERE");
        entries.map(|it| it["message"].to_string()).collect()
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}

//! The hosts, their guests, and the controller.

use std::env;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Map, Value, json};
use skvm_rig::front::feature::FLUSH;
use skvm_rig::front::{Disk, Options};
use tempfile::TempDir;

use crate::SOURCE;
use crate::container::Container;
use crate::deb::{Deb, succeed};
use crate::root::is_root;
use crate::scribe::Scribe;

pub struct Fleet {
    scribes: Vec<Scribe>,
    /// Ansible knows them as kvm1, kvm2 and so on.
    pub hosts: Vec<Container>,
    deb: Deb,
    /// The controller's.
    pub folder: TempDir,
}

impl Fleet {
    /// Hosts without skvm, whose inventory names the package and `skvm.toml.j2`. Only root can.
    pub fn boot(count: usize) -> Option<Self> {
        if !is_root() {
            return None;
        }
        let fleet = Self {
            scribes: Vec::new(),
            hosts: (0..count).map(|_| Container::boot(&[])).collect(),
            deb: Deb::shared(),
            folder: tempfile::tempdir().unwrap(),
        };
        let folder = fleet.folder.path();
        for key in ["host_key", "user_key"] {
            let mut keygen = Command::new("ssh-keygen");
            succeed(
                keygen
                    .args(["-t", "ed25519", "-N", "", "-f"])
                    .arg(folder.join(key)),
            );
        }
        let key = fs::read_to_string(folder.join("host_key.pub")).unwrap();
        fs::write(folder.join("known_hosts"), format!("* {key}")).unwrap();
        let mut hosts = Map::new();
        for (host, number) in fleet.hosts.iter().zip(1..) {
            fs::create_dir(host.path("/root/ssh")).unwrap();
            for file in [sshd(), folder.join("host_key"), folder.join("user_key.pub")] {
                fs::copy(
                    &file,
                    host.path("/root/ssh").join(file.file_name().unwrap()),
                )
                .unwrap();
            }
            host.run(include_str!("host.sh"));
            // Each has a network of its own, with only loopback.
            let proxy = format!(
                "nsenter --net --target {} socat - TCP:127.0.0.1:22",
                host.systemd
            );
            let options =
                format!("-F /dev/null -o UserKnownHostsFile=known_hosts -o 'ProxyCommand={proxy}'");
            hosts.insert(
                format!("kvm{number}"),
                json!({"ansible_ssh_common_args": options}),
            );
        }
        let variables = json!({
            "ansible_user": "root",
            "ansible_ssh_private_key_file": "user_key",
            "ansible_pipelining": true,
            "ansible_python_interpreter": "/usr/bin/python3",
            "skvm_package": fleet.deb.file,
            "skvm_config": format!("{SOURCE}/crates/skvm/tests/package/fleet/skvm.toml.j2"),
        });
        let inventory = json!({"skvm": {"hosts": hosts, "vars": variables}});
        fs::write(folder.join("hosts.json"), inventory.to_string()).unwrap();
        Some(fleet)
    }

    /// The same after `deploy.yml`, each with a guest that keeps its disk busy.
    pub fn deploy(count: usize, variables: Value) -> Option<Self> {
        let mut fleet = Self::boot(count)?;
        fleet
            .play("deploy", &[], variables)
            .expect_changes(vec![true; count]);
        fleet.start_guests();
        Some(fleet)
    }

    pub fn start_guests(&mut self) {
        let options = Options {
            queue_size: 512,
            ..Options::with(FLUSH)
        };
        for socket in self.hosts.iter().map(|it| it.path("/run/skvm/root.sock")) {
            let disk = Disk::connect(&socket, &options).unwrap();
            self.scribes.push(Scribe::start(disk, socket));
        }
        self.expect_progress();
    }

    #[track_caller]
    pub fn expect_progress(&self) {
        self.scribes.iter().for_each(Scribe::expect_progress);
    }

    /// Checks every block, and says how often each disk has had to connect again.
    pub fn finish(&mut self) -> Vec<usize> {
        self.expect_progress();
        let scribes = self.scribes.drain(..);
        scribes.map(|it| it.finish().reconnections).collect()
    }

    /// What a script prints on each host.
    #[track_caller]
    pub fn everywhere(&self, script: &str) -> Vec<String> {
        self.hosts.iter().map(|it| it.run(script)).collect()
    }

    /// The package under another `version`, after a script has made its `edit` among the files.
    pub fn package(&self, version: &str, edit: &str) -> PathBuf {
        let file = self.folder.path().join(format!("skvm_{version}.deb"));
        let mut repack = Command::new("sh");
        repack.args(["-c", include_str!("repack.sh"), "repack"]);
        succeed(repack.arg(&self.deb.file).arg(&file).args([version, edit]));
        file
    }

    pub fn play(&self, playbook: &str, options: &[&str], variables: Value) -> Played {
        let folder = self.folder.path();
        let mut ansible = Command::new("ansible-playbook");
        // None of this user's settings, and no trace in the source.
        ansible
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap());
        ansible.envs([("HOME", folder), ("PWD", folder), ("ANSIBLE_HOME", folder)]);
        ansible.envs([("LC_ALL", "C.UTF-8"), ("PYTHONDONTWRITEBYTECODE", "1")]);
        ansible.arg(format!("{SOURCE}/packaging/ansible/{playbook}.yml"));
        ansible.args(["-i", "hosts.json", "-e", &variables.to_string()]);
        let output = ansible
            .args(options)
            .current_dir(folder)
            .stdin(Stdio::null())
            .output();
        let output = output.expect("`make test` installs ansible-playbook");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        println!("{text}");
        Played {
            has_succeeded: output.status.success(),
            text,
        }
    }

    /// Both forms of what `audit.yml` has written.
    pub fn report(&self) -> (Value, String) {
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap();
        let report = serde_json::from_str(&read("skvm-audit.json")).unwrap();
        (report, read("skvm-audit.txt"))
    }
}

/// `scripts/setup.sh` unpacks it into the cache on a machine that lacks it.
fn sshd() -> PathBuf {
    let home = env::home_dir().unwrap_or_default();
    let cache = env::var_os("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
    let places = [cache.join("skvm/sshd"), "/usr/sbin/sshd".into()];
    let found = places.into_iter().find(|it| it.exists());
    found.expect("`make test` installs sshd")
}

#[must_use]
pub struct Played {
    has_succeeded: bool,
    pub text: String,
}

impl Played {
    /// It has succeeded, and says for each host whether it has changed that.
    #[track_caller]
    pub fn expect_changes(&self, wanted: impl Into<Vec<bool>>) {
        assert!(self.has_succeeded);
        let (_, recap) = self.text.split_once("PLAY RECAP").unwrap();
        let hosts = recap.lines().filter(|it| it.starts_with("kvm"));
        let changes = Vec::from_iter(hosts.map(|it| !it.contains("changed=0")));
        assert_eq!(changes, wanted.into());
    }

    #[track_caller]
    pub fn expect_failure(&self, words: &str) {
        assert!(!self.has_succeeded && self.text.contains(words), "{words}");
    }
}

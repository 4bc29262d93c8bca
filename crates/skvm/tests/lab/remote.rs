//! Campaigns over real OpenSSH, on machines that are network namespaces.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use skvm_host::facts::Facts;
use skvm_lab::store::RunState;

use crate::bench::{Bench, RATE};

/// The run on machine m1 that comes after two others waits.
const PLAN: &str = r#"
[run]
min_repeats = 2
max_repeats = 2
warmup_seconds = 0
patience_seconds = 3
[matrix]
size = [1, 2]
[[host]]
name = "client"
[[host]]
name = "server"
[[variant]]
name = "a"
[[variant]]
name = "b"
[[setup]]
command = 'echo "$interface" >"$BENCH/setting-$MACHINE"'
undo = 'rm -f "$BENCH/setting-$MACHINE"'
[[service]]
on = "server"
command = 'echo $$ >"$BENCH/server-$MACHINE"; echo "rate $size" >page; exec busybox httpd -f -p "$address_server:8080"'
ready = 'busybox wget -qO- "http://$address_server:8080/page"'
[[workload]]
name = "w"
command = '''
echo >>"$BENCH/runs-$MACHINE"
if [ "$MACHINE $(wc -l <"$BENCH/runs-$MACHINE")" = "m1 3" ]; then
    : >"$BENCH/held"
    until [ -e "$BENCH/cut" ]; do sleep 0.05; done
fi
timeout 2 busybox wget -qO- "http://$address_server:8080/page"'''
"#;

const INVENTORY: &str = "
[rack1]
m1 ansible_host=192.0.2.1 skvm_role=client
m2 ansible_host=192.0.2.2
[rack2]
m3 ansible_host=192.0.2.3 skvm_role=client
m4 ansible_host=192.0.2.4
[server]
m2
m4
[all:vars]
ansible_user=root
ansible_ssh_private_key_file=user_key
ansible_ssh_common_args='-F /dev/null -o UserKnownHostsFile=known_hosts'
";

struct Fleet {
    holder: Child,
    bench: Bench,
}

impl Fleet {
    fn start() -> Option<Self> {
        if !crate::root::is_root() {
            return None;
        }
        let bench = Bench::new(&format!("{PLAN}{RATE}"));
        bench.write("hosts.ini", INVENTORY);
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--net", "--mount", "sh", "-c", include_str!("fleet.sh")])
            .current_dir(bench.folder());
        let mut holder = unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let fleet = Self { holder, bench };
        assert!(ready.is_some(), "{}", fleet.bench.read("sshd.log"));
        Some(fleet)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let enter = [
            "nsenter",
            "--net",
            "--target",
            &self.holder.id().to_string(),
        ];
        self.bench.command(
            &enter,
            &[&["plan.toml", "--inventory", "hosts.ini"], arguments].concat(),
        )
    }

    /// Pulls the cable of the first server, or plugs it in.
    fn cable(&self, state: &str) {
        let mut ip = Command::new("nsenter");
        ip.args([
            "--net",
            "--target",
            &self.holder.id().to_string(),
            "ip",
            "link",
            "set",
            "m2",
            state,
        ]);
        assert!(ip.status().unwrap().success());
    }

    fn cut_in_the_third_run(&self) {
        self.bench
            .until("held", || self.bench.path("held").exists());
        assert!(self.bench.lives("server-m2") && self.bench.read("setting-m2") == "eth0\n");
        self.cable("down");
        self.bench.write("cut", "");
    }

    /// How many runs there are of this state and site.
    fn runs(&self, state: RunState, site: &str) -> usize {
        let runs = self.bench.cases().into_iter().flat_map(|it| it.1);
        runs.filter(|it| {
            it.state == state && it.site.as_ref().is_some_and(|it| it.starts_with(site))
        })
        .count()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}

#[test]
fn a_campaign_whose_host_is_lost_resumes_when_that_is_back() {
    let Some(fleet) = Fleet::start() else { return };
    let (bench, arguments) = (&fleet.bench, ["--group", "rack1"]);
    let running = bench.start(fleet.command(&arguments));
    fleet.cut_in_the_third_run();
    running
        .wait()
        .with(3)
        .saying("server is lost")
        .saying("the same command resumes");
    bench.until("clean", || {
        !bench.lives("server-m2") && bench.hosts_are_gone()
    });
    assert!(!bench.path("setting-m2").exists() && !bench.path("setting-m1").exists());
    assert_eq!(
        (
            fleet.runs(RunState::Ok, "rack1"),
            fleet.runs(RunState::Failed, "rack1")
        ),
        (2, 0)
    );

    fleet.cable("up");
    Bench::finish(fleet.command(&arguments))
        .with(0)
        .saying("resumes, with 2 runs stored");
    assert_eq!(fleet.runs(RunState::Ok, "rack1"), 8);
    let (store, run) = (bench.store(), bench.cases().remove(0).1.remove(0));
    assert!(store.reading(&run).unwrap().number("cpu[server]").is_some());
    let remote: Facts = serde_json::from_str(&store.hosts(run.id).unwrap()[1].facts).unwrap();
    let own = Facts::read(&skvm_host::tree::Tree::open("/".as_ref()).unwrap());
    assert_eq!(
        remote.vulnerabilities.get().unwrap(),
        own.vulnerabilities.get().unwrap()
    );
    assert_eq!(
        remote.layout.get().unwrap().online(),
        own.layout.get().unwrap().online()
    );
}

#[test]
fn groups_work_at_once_and_one_takes_over_from_another_that_is_lost() {
    let Some(fleet) = Fleet::start() else { return };
    let running = fleet.bench.start(fleet.command(&[]));
    fleet.bench.until("done while the other waits", || {
        fleet.bench.lines("runs-m3").len() == 4
    });
    fleet.cut_in_the_third_run();
    running.wait().with(0).saying("Giving up: group rack1");
    assert_eq!(fleet.bench.endings(), ["done"; 4]);
    assert_eq!(
        (
            fleet.runs(RunState::Ok, "rack2"),
            fleet.runs(RunState::Superseded, "rack1")
        ),
        (8, 2)
    );
    fleet.bench.until("clean", || fleet.bench.hosts_are_gone());
}

#[test]
#[ignore = "slow"]
fn a_host_that_comes_back_in_time_costs_one_run() {
    let Some(fleet) = Fleet::start() else { return };
    let running = fleet.bench.start(fleet.command(&[
        "--group",
        "rack1",
        "--set",
        "size=1",
        "--set",
        "patience_seconds=5",
    ]));
    fleet.cut_in_the_third_run();
    fleet.bench.until("lost", || {
        fleet
            .bench
            .read("background.err")
            .contains("trying to reach it again")
    });
    fleet.cable("up");
    running.wait().with(0);
    assert_eq!(fleet.runs(RunState::Ok, "rack1"), 4);
}

#[test]
#[ignore = "slow"]
fn runs_on_a_machine_that_was_replaced_are_not_mixed_with_its_successors() {
    let Some(fleet) = Fleet::start() else { return };
    let arguments = ["--group", "rack1", "--set", "size=1"];
    let running = fleet.bench.start(fleet.command(&arguments));
    fleet.cut_in_the_third_run();
    running.wait().with(3);
    fleet
        .bench
        .write("hosts.ini", INVENTORY.replace("192.0.2.2", "192.0.2.4"));
    Bench::finish(fleet.command(&arguments)).with(0);
    assert_eq!(
        [RunState::Superseded, RunState::Ok].map(|it| fleet.runs(it, "rack1")),
        [2, 4]
    );
}

#[test]
#[ignore = "slow"]
fn an_undo_that_outlasts_the_hosts_patience_runs_once() {
    let Some(fleet) = Fleet::start() else { return };
    let slow =
        "[[before]]\non = 'server'\ncommand = 'true'\nundo = 'echo >>\"$BENCH/undone\"; sleep 8'\n";
    fleet
        .bench
        .write("plan.toml", format!("{PLAN}{RATE}{slow}"));
    let once = [
        "--group",
        "rack2",
        "--set",
        "size=1",
        "--set",
        "variant=a",
        "--set",
        "max_repeats=1",
    ];
    Bench::finish(fleet.command(&once)).with(0);
    assert_eq!(fleet.bench.lines("undone").len(), 1);
}

#[test]
fn an_inventory_that_does_not_fit_the_plan_is_explained() {
    let bench = Bench::new(&format!("{PLAN}{RATE}"));
    let dry_run = |inventory: &str, arguments: &[&str]| {
        bench.write("hosts.ini", inventory);
        bench.run(
            &[
                &["plan.toml", "--dry-run", "--inventory", "hosts.ini"],
                arguments,
            ]
            .concat(),
        )
    };
    dry_run("m1\nm2\n", &[]).with(2).saying("set skvm_role");
    dry_run(INVENTORY, &["--group", "rack1", "--group", "server"])
        .with(2)
        .saying("m2 is in two of the groups");
    assert!(
        dry_run("\u{feff}[client]\r\nm1\r\n", &[])
            .with(0)
            .output
            .contains("no machine for `server`")
    );
}

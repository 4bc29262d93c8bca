//! An image survives the end of its daemon, and of its host, at any moment.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use skvm_rig::daemon::Daemon;
use skvm_rig::front::disk::Status;
use skvm_rig::front::feature::INDIRECT;
use skvm_rig::front::{Disk, Options};

use super::images::{CHAIN_LEN, Images, pointer};
use super::model::{Kind, Model, Operation, SECTOR, read};
use crate::disk::ALL_REQUESTS;
use crate::host::SKVM;
use crate::root::is_root;
use crate::scribe::Scribe;
use crate::traffic::{eventually, random};
use crate::worker::Worker;

fn kill_at_random_moments(options: &str, keys: &str, kills: usize) {
    let images = Images::chain(options);
    let mut model = Model::new(images.content("top"), SECTOR, 9);
    let mut host = images.serve(keys);
    let mut disk = host.disk("d", ALL_REQUESTS | INDIRECT);
    let (mut usual, mut interrupted) = (Duration::ZERO, 0);
    for (kill, percent) in random(7, kills, 100).into_iter().enumerate() {
        let worker = Worker::of(&host);
        let round = model.round();
        let first = Model::submit(&mut disk, &round);
        sleep(usual * u32::try_from(percent).unwrap() / 200);
        let pid = Pid::from_raw(worker.pid.try_into().unwrap()).unwrap();
        kill_process(pid, Signal::KILL).unwrap();
        eventually("the worker ended", || worker.has_ended());
        let mut open: Vec<_> = round.into_iter().map(Some).collect();
        while let Some(done) = disk.try_complete().unwrap() {
            assert_eq!(done.status, Status::Ok);
            let place = &mut open[usize::try_from(done.ticket - first).unwrap()];
            let operation = place.take_if(|it| it.kind != Kind::Discard);
            operation.inspect(|it| model.acknowledge(it, &done.data));
        }
        let open: Vec<_> = open.into_iter().flatten().collect();
        interrupted += usize::from(open.iter().any(|it| matches!(it.kind, Kind::Write(_))));

        host.restart().unwrap();
        disk = host.disk("d", ALL_REQUESTS | INDIRECT);
        let (found, when) = (
            read(&mut disk, 0..CHAIN_LEN),
            format!("{options}, kill {kill}"),
        );
        for operation in &open {
            model.settle(operation, &found[operation.range.clone()]);
        }
        model.expect(&found, &when);
        disk.connection.stop().unwrap();
        images.expect_sound("top", &when);
        disk.connection.start().unwrap();
        // What was in flight comes again. With more, it shows how long a round takes.
        if !open.is_empty() {
            model.run(&mut disk, &open);
        }
        let (round, start) = (model.round(), Instant::now());
        model.run(&mut disk, &round);
        usual = start.elapsed();
    }
    assert!(interrupted > 0, "no kill met a write");
    disk.connection.stop().unwrap();
    model.expect(&images.content("top"), options);
}

#[test]
fn every_acknowledged_write_survives_a_kill_which_at_most_leaks_clusters() {
    kill_at_random_moments("cluster_size=64k", "direct = true", 8);
    kill_at_random_moments("cluster_size=1k,refcount_bits=64", "direct = false", 8);
}

#[test]
#[ignore = "slow"]
fn an_image_survives_hundreds_of_kills() {
    kill_at_random_moments("cluster_size=64k", "direct = true", 150);
    kill_at_random_moments("cluster_size=512,refcount_bits=64", "direct = false", 150);
}

#[test]
fn a_guest_that_allocates_at_depth_128_notices_no_kill() {
    for seed in 0..4 {
        let images = Images::new();
        images.img("create -f qcow2 -o cluster_size=8k top 2M");
        let mut host = images.serve("");
        let options = Options {
            queue_size: 512,
            ..Options::with(ALL_REQUESTS)
        };
        let scribe = Scribe::start(host.disk_with("d", &options), host.socket("d"));
        for pause in random(seed, 3, 4000) {
            sleep(Duration::from_micros(pause));
            host.kill().unwrap();
            host.start_again().unwrap();
            scribe.expect_progress();
        }
        scribe.finish();
        host.stop().unwrap();
        eventually("the image was unlocked", || images.can("info top"));
        images.expect_sound("top", "at the end");
    }
}

/// A change that the daemon made to the image's file.
struct Change {
    offset: usize,
    bytes: Vec<u8>,
}

impl Change {
    /// From a line of `strace -xx`.
    fn parse(line: &str) -> Option<Self> {
        let (call, result) = line.rsplit_once(')').unwrap();
        let arguments: Vec<_> = call.split(", ").collect();
        let number = |index: usize| arguments[index].parse::<usize>().unwrap();
        let (offset, bytes) = if call.contains("fallocate(") {
            (number(2), vec![0; number(3)])
        } else {
            let digits = arguments[1].trim_matches('"').split("\\x").skip(1);
            (
                number(3),
                digits
                    .map(|it| u8::from_str_radix(it, 16).unwrap())
                    .collect(),
            )
        };
        (!result.contains("-1")).then_some(Self { offset, bytes })
    }

    fn apply(&self, file: &mut Vec<u8>) {
        file.resize(file.len().max(self.offset + self.bytes.len()), 0);
        file[self.offset..][..self.bytes.len()].copy_from_slice(&self.bytes);
    }
}

/// Carries out `operations`, and returns the changes between each two flushes of the file.
fn record(images: &Images, operations: &[Operation]) -> Vec<Vec<Change>> {
    let (image, log) = (images.path("top"), images.path("trace"));
    let mut strace = Command::new("strace");
    let flags = "-D -f -qq -xx -s 9999999 -e signal=none -e trace=pwrite64,fallocate,fdatasync";
    strace
        .args(flags.split(' '))
        .arg("-o")
        .arg(&log)
        .arg("-P")
        .arg(&image)
        .arg(SKVM);
    let keys = images.keys("direct = false");
    let config = format!("[cores]\nmax = 0\n[[disk]]\nname = 'd'\npath = {image:?}\n{keys}");
    let daemon = Daemon::start_with(strace, &config).expect("it needs strace");
    let mut disk = Disk::connect(&daemon.socket("d"), &Options::with(ALL_REQUESTS)).unwrap();
    for operation in operations {
        disk.perform(&operation.request()).unwrap();
    }
    disk.connection.stop().unwrap();
    let log = fs::read_to_string(log).unwrap();
    let lines: Vec<_> = log.lines().collect();
    assert!(
        lines.last().unwrap().contains("fdatasync"),
        "a stop flushes"
    );
    let epochs = lines.split(|line| line.contains("fdatasync"));
    epochs
        .map(|lines| lines.iter().copied().filter_map(Change::parse).collect())
        .collect()
}

/// Checks the image as a kill would leave it after each change, and as a power cut would if, of the
/// changes since the last flush, only one had reached the medium, or all but one.
fn cut_everywhere(images: &Images, operations: &[(Kind, usize, usize)]) {
    let operation = |&(kind, start, len)| Operation {
        kind,
        range: start..start + len,
    };
    let operations: Vec<_> = operations.iter().map(operation).collect();
    let (mut file, mut versions) = (
        fs::read(images.path("top")).unwrap(),
        vec![images.content("top")],
    );
    for operation in &operations {
        let mut next = versions.last().unwrap().clone();
        next[operation.range.clone()].copy_from_slice(&operation.data());
        versions.push(next);
    }
    for (epoch, changes) in record(images, &operations).iter().enumerate() {
        let all = || 0..changes.len();
        let cuts = all().flat_map(|one| {
            [
                (0..=one).collect(),
                vec![one],
                all().filter(|&it| it != one).collect(),
            ]
        });
        for kept in cuts
            .filter(|kept| !kept.is_empty())
            .collect::<BTreeSet<_>>()
        {
            let mut cut = file.clone();
            kept.iter()
                .for_each(|&index| changes[index].apply(&mut cut));
            fs::write(images.path("cut"), cut).unwrap();
            let when = format!("changes {kept:?} of {} after flush {epoch}", changes.len());
            images.expect_sound("cut", &when);
            for (index, sector) in images.content("cut").chunks(SECTOR).enumerate() {
                let was_there = |version: &Vec<u8>| version[index * SECTOR..].starts_with(sector);
                assert!(versions.iter().any(was_there), "{when}: sector {index}");
            }
            fs::remove_file(images.path("cut")).unwrap();
        }
        changes.iter().for_each(|change| change.apply(&mut file));
    }
    assert!(
        file == fs::read(images.path("top")).unwrap(),
        "the trace is complete"
    );
}

#[test]
fn no_cut_shows_a_half_copied_cluster_or_anothers_data() {
    // Only root may trace the worker.
    if !is_root() {
        return;
    }
    let images = Images::chain("cluster_size=4k");
    images.io("top", &["write -c -P 7 2044k 4k"]);
    let (write, k) = (Kind::Write(1), 1024);
    let operations = [
        // Over a backing file, a snapshot, a compressed cluster, zeroes with a cluster, and none.
        (write, 800 * k + 512, 512),
        (write, 1540 * k + 512, 512),
        // Its first half frees a cluster, which its second could be given.
        (write, 2044 * k + 512, 4096),
        (write, 2560 * k + 512, 512),
        (Kind::Discard, 2640 * k, 8 * k),
        // Into what that has freed, the second with a new L2 table.
        (write, 3800 * k + 512, 512),
        (write, 4096 * k + 512, 512),
    ];
    cut_everywhere(&images, &operations);
}

#[test]
fn no_cut_corrupts_an_image_whose_refcount_table_grows() {
    if !is_root() {
        return;
    }
    // A refcount block covers 32 KiB of this file, and the first refcount table 2 MiB.
    let images = Images::new();
    images.img("create -f qcow2 -o cluster_size=512,refcount_bits=64 top 2200k");
    images.io("top", &["write -P 1 0 1940k"]);
    let table = || pointer(&images.path("top"), 48);
    let before = table();
    let room =
        (2 << 20) - usize::try_from(fs::metadata(images.path("top")).unwrap().len()).unwrap();
    cut_everywhere(&images, &[(Kind::Write(1), 1984 << 10, room + 2048)]);
    assert_ne!(table(), before);
    images.img("check top");
}

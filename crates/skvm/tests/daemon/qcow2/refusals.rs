//! Images that are hostile, damaged, or of a kind that cannot be served.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::{Disk, Options};

use super::images::{Images, patch, pointer};
use crate::disk::ALL_REQUESTS;
use crate::host::{Host, Setup};
use crate::traffic::{random, write_and_verify};

/// Serves each image as a disk of its own name.
fn serve_each<'a>(images: &Images, names: impl Iterator<Item = &'a str>, keys: &str) -> Host {
    let add = |setup: Setup, name| setup.disk_at(name, &images.path(name), keys);
    names.fold(Setup::new(), add).start()
}

#[track_caller]
fn expect_refusal(host: &Host, name: &str, words: &str) {
    assert!(
        Disk::connect(&host.socket(name), &Options::default()).is_err(),
        "{name}"
    );
    host.expect_failure(name, words);
}

#[test]
fn an_image_reaches_only_the_backing_files_that_the_config_lists() {
    let images = Images::new();
    fs::create_dir(images.path("templates")).unwrap();
    for file in ["secret", "templates-old", "templates/base", "listed"] {
        fs::write(images.path(file), [7; 4096]).unwrap();
    }
    symlink("../secret", images.path("templates/link")).unwrap();
    let absolute = images.path("secret");
    let hostile = [
        ("absolute", absolute.to_str().unwrap()),
        ("neighbour", "secret"),
        ("dots", "templates/../secret"),
        ("link", "templates/link"),
        ("prefix", "templates-old"),
    ];
    let allowed = [("in-folder", "templates/base"), ("by-name", "listed")];
    // A backing file's own backing file is held to the same list.
    images.img("create -f qcow2 -b ../secret -F raw templates/middle 1M");
    images.img("create -f qcow2 -b templates/middle -F qcow2 nested 1M");
    for (name, backing) in hostile.iter().chain(&allowed) {
        images.img(&format!("create -f qcow2 -b {backing} -F raw {name} 1M"));
    }
    let listed = ["templates", "listed"].map(|it| images.path(it));
    let names = hostile
        .iter()
        .chain(&allowed)
        .map(|it| it.0)
        .chain(["nested"]);
    let host = serve_each(
        &images,
        names,
        &format!("format = 'qcow2'\nallowed_backing = {listed:?}"),
    );
    for name in hostile.map(|it| it.0).into_iter().chain(["nested"]) {
        expect_refusal(&host, name, "list it in `allowed_backing`");
    }
    for (name, _) in allowed {
        assert_eq!(
            host.disk(name, 0).perform(&Request::read(0, 512)).unwrap(),
            [7; 512]
        );
    }
    let by_default = serve_each(&images, ["by-name"].into_iter(), "format = 'qcow2'");
    expect_refusal(&by_default, "by-name", "list it in `allowed_backing`");
}

#[test]
fn a_backing_files_format_is_never_guessed() {
    let images = Images::new();
    // As if a guest had written a qcow2 header to its raw disk.
    images.img("create -f qcow2 base 1M");
    for name in ["stated", "unstated"] {
        images.img(&format!("create -f qcow2 -b base -F raw {name} 1M"));
    }
    // Makes the extension that states the format one of no known kind.
    let header = fs::read(images.path("unstated")).unwrap();
    let at = header
        .windows(4)
        .position(|it| it == [0xe2, 0x79, 0x2a, 0xca]);
    patch(&images.path("unstated"), at.unwrap() as u64, &[1]);
    let host = serve_each(
        &images,
        ["stated", "unstated"].into_iter(),
        &images.keys(""),
    );
    expect_refusal(&host, "unstated", "qemu-img rebase -u -F");
    let sector = host.disk("stated", 0).perform(&Request::read(0, 512));
    assert!(sector.unwrap().starts_with(b"QFI"));
}

/// A deflate stream for 32 KiB, all of which it copies from before its own start.
fn stream_that_looks_back() -> Vec<u8> {
    let mut bits = vec![1, 1, 0];
    let highest_first = |value: u32, len| (0..len).rev().map(move |at| value >> at & 1);
    for _ in 0..=32768 / 258 {
        // A length of 258, and a distance of 32,768.
        bits.extend(
            highest_first(0xc5, 8)
                .chain(highest_first(29, 5))
                .chain([1; 13]),
        );
    }
    bits.extend([0; 7]);
    let byte = |bits: &[u32]| {
        bits.iter()
            .rev()
            .fold(0, |byte, &bit| byte << 1 | u8::from(bit == 1))
    };
    bits.chunks(8).map(byte).collect()
}

#[test]
fn a_crafted_compressed_cluster_shows_nothing_of_the_daemons_memory() {
    let images = Images::new();
    images.img("create -f qcow2 -o cluster_size=32k crafted 8M");
    images.io("crafted", &["write -c -P 1 0 32k"]);
    let crafted = images.path("crafted");
    let entry = pointer(&crafted, pointer(&crafted, 40));
    patch(
        &crafted,
        pointer(&crafted, entry),
        &stream_that_looks_back(),
    );
    images.img("create -f qcow2 other 8M");
    let host = serve_each(
        &images,
        ["crafted", "other"].into_iter(),
        "format = 'qcow2'",
    );
    write_and_verify(&mut host.disk("other", 0), 20);
    let mut disk = host.disk("crafted", 0);
    // New clusters pass through the thread's heap.
    for at in 1..24 {
        disk.perform(&Request::write(at << 8, &[7; 65536])).unwrap();
        for sector in [16, 32, 60] {
            assert_eq!(disk.perform(&Request::read(sector, 512)).unwrap(), [0; 512]);
        }
    }
    disk.perform(&Request::write(0, &[0; 512])).unwrap();
    assert!(disk.perform(&Request::read(0, 32768)).unwrap() == [0; 32768]);
}

#[test]
fn zeroes_that_must_be_written_out_come_in_short_requests() {
    let images = Images::chain("compat=0.10");
    let host = images.serve("");
    let mut disk = host.disk("d", ALL_REQUESTS);
    let most = disk.geometry().unwrap().max_write_zeroes;
    assert_eq!(most, 4096);
    disk.perform(&Request::write_zeroes(0, most, 0)).unwrap();
    let longer = disk.run(&Request::write_zeroes(0, most + 1, 0));
    assert_eq!(longer.unwrap().status, Status::IoError);
}

#[test]
fn a_chain_of_32_files_is_served_and_a_longer_one_is_not() {
    let images = Images::new();
    fs::write(images.path("1"), [7; 65536]).unwrap();
    for link in 2..=33 {
        let format = if link == 2 { "raw" } else { "qcow2" };
        images.img(&format!(
            "create -f qcow2 -u -b {} -F {format} {link} 1M",
            link - 1
        ));
    }
    let host = serve_each(&images, ["32", "33"].into_iter(), &images.keys(""));
    expect_refusal(&host, "33", "limited to 32 files");
    let mut disk = host.disk("32", 0);
    for _ in 0..2 {
        assert_eq!(disk.perform(&Request::read(0, 512)).unwrap(), [7; 512]);
    }
}

#[test]
fn what_cannot_be_served_is_refused_with_its_cure_and_left_untouched() {
    let images = Images::new();
    let secret = "--object secret,id=s,data=x -o encrypt.format=aes,encrypt.key-secret=s";
    images.img("create -f vmdk other.vmdk 1M");
    fs::create_dir(images.path("folder")).unwrap();
    let made = [
        ("encrypted", secret, "is encrypted"),
        ("external", "-o data_file=data", "external data file"),
        ("zstd", "-o compression_type=zstd", "zstd; copy it"),
        ("subclusters", "-o extended_l2=on", "extended L2"),
        ("orphan", "-u -b gone -F raw", "qemu-img rebase -u"),
        (
            "on-vmdk",
            "-b other.vmdk -F vmdk",
            "\"vmdk\", not raw or qcow2",
        ),
        ("on-folder", "-u -b folder -F raw", "neither a file nor"),
        ("hen", "-u -b egg -F qcow2", "break the loop"),
        ("egg", "-u -b hen -F qcow2", "break the loop"),
        ("bitmap", "-q", "qemu-img bitmap --remove"),
    ];
    let patched = [
        ("raw", 0, 0, "is not qcow2"),
        ("version", 7, 1, "version 1"),
        ("cluster", 23, 30, "cluster size"),
        ("huge", 24, 0x7f, "L1 table is too short"),
        ("long-l1", 36, 0x7f, "too long"),
        ("dirty", 79, 1, "qemu-img check -r all"),
        ("corrupt", 79, 2, "marked as corrupt"),
        ("future", 72, 1, "does not know"),
        // A table of feature names that ends one byte into an entry.
        ("names", 119, 0x81, "cut short"),
    ];
    for (name, options, _) in made {
        images.img(&format!("create -f qcow2 {options} {name} 1M"));
    }
    images.img("bitmap --add bitmap backup");
    for (name, offset, byte, _) in patched {
        images.img(&format!("create -f qcow2 {name} 1M"));
        patch(&images.path(name), offset, &[byte]);
    }
    let cases = made
        .map(|it| (it.0, it.2))
        .into_iter()
        .chain(patched.map(|it| (it.0, it.3)));
    let host = serve_each(&images, cases.clone().map(|it| it.0), &images.keys(""));
    for (name, words) in cases {
        let before = fs::read(images.path(name)).unwrap();
        expect_refusal(&host, name, words);
        assert!(fs::read(images.path(name)).unwrap() == before, "{name}");
    }
}

#[test]
fn damaged_tables_fail_requests_and_never_let_data_overwrite_metadata() {
    let images = Images::new();
    images.img("create -f qcow2 sound 8M");
    images.io("sound", &["write -P 7 0 128k"]);
    let sound = images.path("sound");
    let (l1, refcounts) = (pointer(&sound, 40), pointer(&sound, pointer(&sound, 48)));
    let l2 = pointer(&sound, l1);
    let entry = |offset: u64| (1 << 63 | offset).to_be_bytes().to_vec();
    let (read, overwrite) = (Request::read(0, 512), Request::write(0, &[1; 512]));
    let allocate = Request::write(1024, &[1; 512]);
    let cases = [
        ("data-on-l1", l2, entry(l1), &overwrite),
        ("data-on-l2", l2, entry(l2), &read),
        ("data-far-away", l2, entry(1 << 40), &overwrite),
        ("data-misaligned", l2, entry(l2 + 512), &read),
        ("l2-far-away", l1, entry(1 << 40), &read),
        (
            "not-deflate",
            l2,
            (1 << 62 | pointer(&sound, l2)).to_be_bytes().to_vec(),
            &read,
        ),
        ("header-is-free", refcounts, vec![0; 2], &allocate),
        (
            "l2-is-free",
            refcounts + 2 * (l2 >> 16),
            vec![0; 2],
            &allocate,
        ),
        ("truncated", 0, Vec::new(), &Request::read(128, 512)),
    ];
    for (name, offset, bytes, _) in &cases {
        fs::copy(&sound, images.path(name)).unwrap();
        patch(&images.path(name), *offset, bytes);
    }
    let truncated = File::options().write(true).open(images.path("truncated"));
    truncated.unwrap().set_len(pointer(&sound, l2 + 8)).unwrap();
    let host = serve_each(&images, cases.iter().map(|it| it.0), "format = 'qcow2'");
    for (name, _, _, request) in cases {
        let before = fs::read(images.path(name)).unwrap();
        let mut disk = host.disk(name, 0);
        assert_eq!(disk.run(request).unwrap().status, Status::IoError, "{name}");
        assert!(fs::read(images.path(name)).unwrap() == before, "{name}");
        assert!(host.log().contains(&format!("{name}: a request failed")));
    }
}

#[test]
fn no_random_damage_to_metadata_ends_or_stalls_the_daemon() {
    let images = Images::new();
    images.img("create -f qcow2 -o cluster_size=512 top 256k");
    images.io(
        "top",
        &["write -P 1 0 2k", "write -c -P 2 4k 2k", "write -z 8k 1k"],
    );
    images.img("snapshot -c before top");
    images.io("top", &["write -P 3 32k 1k"]);
    let (top, sound) = (images.path("top"), fs::read(images.path("top")).unwrap());
    let setup = Setup::new().cached_disk("other");
    let host = setup
        .disk_at("d", &top, "format = 'qcow2'\ndirect = false")
        .start();
    let mut disk = host.disk("d", ALL_REQUESTS);
    let (mut failed, mut served) = (0, 0);
    for seed in 0..150 {
        disk.connection.stop().unwrap();
        patch(&top, 0, &sound);
        // The start of each cluster has its table's entries. The header has tests of its own.
        for dice in random(seed, 6, 1 << 30) {
            let cluster = 1 + dice % (sound.len() as u64 / 512 - 1);
            let byte = [0, 1, 2, 4, 6, 8, 0x40, 0x80][dice.to_le_bytes()[3] as usize % 8];
            patch(&top, cluster * 512 + (dice >> 12) % 32, &[byte]);
        }
        disk.connection.start().unwrap();
        if host.device("d").unwrap().virtqueues == 0 {
            host.expect_failure("d", "qemu-img check");
            continue;
        }
        for request in [
            Request::read(0, 64 << 10),
            Request::write(1, &[9; 6144]),
            Request::write_zeroes(60, 8, 0),
            Request::discard(0, 128, 0),
            Request::write(200, &[9; 4096]),
        ] {
            match disk.run(&request).unwrap().status {
                Status::Ok => served += 1,
                _ => failed += 1,
            }
        }
        assert!(fs::read(&top).unwrap()[..48] == sound[..48], "seed {seed}");
    }
    assert!(
        failed > 0 && served > 0,
        "{failed} failed, {served} were served"
    );
    write_and_verify(&mut host.disk("other", 0), 4);
}

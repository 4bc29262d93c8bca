//! Sound images hold what their guests wrote, in QEMU's eyes too.

use std::fs;
use std::os::unix::fs::MetadataExt;

use skvm_rig::front::Options;
use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::feature::{BLK_MQ, DISCARD, FLUSH, INDIRECT, WRITE_ZEROES};
use skvm_rig::front::frame::pattern;

use super::images::{CHAIN_LEN, Images};
use super::model::{Kind, Model, Operation, read};
use crate::disk::{ALL_REQUESTS, use_every_request};
use crate::host::{MODES, Setup};
use crate::root::{freeze, isolate, mount, run};
use crate::traffic::{stream, write_and_verify};
use crate::worker::Worker;

#[test]
fn a_random_workload_on_a_chain_matches_its_model_and_spares_snapshots_and_backing_files() {
    let cases = [
        ("cluster_size=64k", "direct = true", 512, FLUSH),
        ("cluster_size=64k", "direct = false", 512, FLUSH),
        (
            "cluster_size=512,refcount_bits=64",
            "direct = false",
            4096,
            FLUSH,
        ),
        ("refcount_bits=1,cluster_size=4k", "", 512, 0),
        ("refcount_bits=4,cluster_size=256k", "", 4096, FLUSH),
        ("compat=0.10,cluster_size=8k", "", 512, FLUSH),
    ];
    for (seed, (options, keys, block, flush)) in (0..).zip(cases) {
        let images = Images::chain(options);
        let has_snapshot = images.can("convert -l before top copy");
        let others = || {
            let snapshot = has_snapshot.then(|| images.content("-l before top"));
            (
                snapshot,
                ["base", "middle"].map(|it| fs::read(images.path(it)).unwrap()),
            )
        };
        let before = others();
        let mut model = Model::new(images.content("top"), block, seed);
        let host = images.serve(&format!("{keys}\nblock_size = {block}"));
        let features = Options::with(DISCARD | WRITE_ZEROES | INDIRECT | BLK_MQ | flush);
        let mut disk = host.disk_with(
            "d",
            &Options {
                queues: 2,
                ..features
            },
        );
        model.expect(&read(&mut disk, 0..CHAIN_LEN), options);
        for _ in 0..40 {
            let round = model.round();
            model.run(&mut disk, &round);
        }
        model.expect(&read(&mut disk, 0..CHAIN_LEN), options);
        disk.connection.stop().unwrap();
        images.img("check top");
        model.expect(&images.content("top"), options);
        assert!(others() == before, "{options}");
    }
}

#[test]
fn discards_give_space_back_and_leave_an_empty_disk_empty() {
    for (cores, options) in MODES.into_iter().zip(["compat=1.1", "compat=0.10"]) {
        let images = Images::new();
        images.img(&format!("create -f qcow2 -o {options} top 64G"));
        let setup = Setup::with_cores(cores, "");
        let host = setup
            .disk_at("d", &images.path("top"), "format = 'QCOW2'")
            .start();
        let mut disk = host.disk("d", ALL_REQUESTS);
        assert_eq!(disk.geometry().unwrap().sectors, 64 << 21);
        let expected = use_every_request(&mut disk);
        assert!(read(&mut disk, 0..expected.len()) == expected);
        let file = || fs::metadata(images.path("top")).unwrap();
        let before = file();
        for gib in 0..64 {
            disk.perform(&Request::discard(gib << 21, 1 << 21, 0))
                .unwrap();
        }
        assert!(file().blocks() + 800 < before.blocks(), "{options}");
        disk.perform(&Request::write(4096, &expected)).unwrap();
        assert_eq!(file().len(), before.len(), "freed clusters are used again");
        disk.connection.stop().unwrap();
        images.img("check top");
    }
}

#[test]
fn requests_to_known_clusters_do_not_wait_for_metadata() {
    let images = Images::chain("cluster_size=64k");
    let host = images.serve("");
    let mut disk = host.disk("d", 0);
    let mut pass = || {
        for sector in (0..512).step_by(8) {
            disk.perform(&Request::write(sector, &[7; 4096])).unwrap();
        }
        // Its own clusters, both backing files', and zeroes.
        for kib in [0, 512, 1000, 1536, 3800] {
            read(&mut disk, kib << 10..(kib + 200) << 10);
        }
        host.counter("d", "metadata_waits")
    };
    assert_eq!([pass(), pass()], [4, 4], "one for each new cluster");
}

#[test]
fn a_guest_that_discards_clusters_while_it_writes_them_spoils_no_others() {
    let images = Images::new();
    images.img("create -f qcow2 -o cluster_size=4k top 8M");
    let host = images.serve("");
    let features = Options::with(ALL_REQUESTS | INDIRECT | BLK_MQ);
    let mut disk = host.disk_with(
        "d",
        &Options {
            queues: 2,
            ..features
        },
    );
    let contested = Request::write(0, &pattern(1, 1 << 20));
    let mut model = Model::new(vec![0; 8 << 20], 512, 0);
    for round in 0..60 {
        disk.perform(&contested).unwrap();
        let start = (1 << 20) + round * (64 << 10);
        let range = start..start + (64 << 10);
        let elsewhere = Operation {
            kind: Kind::Write(1),
            range,
        };
        for _ in 0..4 {
            disk.submit(0, &contested).unwrap();
        }
        disk.submit(1, &Request::discard(0, 2048, 0)).unwrap();
        disk.submit(1, &elsewhere.request()).unwrap();
        for _ in 0..6 {
            assert_eq!(disk.complete().unwrap().status, Status::Ok);
        }
        model.acknowledge(&elsewhere, &[]);
    }
    disk.perform(&Request::discard(0, 2048, 0)).unwrap();
    disk.connection.stop().unwrap();
    images.img("check top");
    model.expect(&images.content("top"), "at the end");
}

#[test]
fn an_image_whose_metadata_is_stalled_holds_up_no_other_device_on_its_core() {
    if !isolate() {
        return;
    }
    let images = Images::new();
    let medium = images.path("medium");
    run("mke2fs -q -t ext4 -b 4096", &[&medium, "16M".as_ref()]);
    let volume = mount("-o loop", &medium, images.path("volume"));
    images.img("create -f qcow2 volume/top 8M");
    let setup = Setup::new().nets(&["a", "b"]).disk("other", "");
    let host = setup
        .disk_at("slow", &volume.path.join("top"), "format = 'qcow2'")
        .start();
    let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
    let (mut slow, mut other) = (host.disk("slow", 0), host.disk("other", 0));
    slow.perform(&Request::write(0, &[4; 4096])).unwrap();
    let frozen = freeze(&volume);
    slow.submit(0, &Request::write(1024, &[5; 4096])).unwrap();
    stream(&mut a, &mut b, 1000);
    write_and_verify(&mut other, 10);
    Worker::of(&host).expect_rest();
    // Even its own mapped clusters can be read meanwhile.
    assert_eq!(slow.perform(&Request::read(0, 4096)).unwrap(), [4; 4096]);
    drop(frozen);
    assert_eq!(slow.complete().unwrap().status, Status::Ok);
}

//! Images that QEMU's tools make, change and judge.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use skvm_rig::front::frame::pattern;
use tempfile::TempDir;

use crate::host::{Host, Setup, scratch};

/// The size of the disk in [`Images::chain`]. It ends inside a cluster.
pub const CHAIN_LEN: usize = (4 << 20) + 4096;

pub struct Images(TempDir);

impl Images {
    pub fn new() -> Self {
        Self(scratch())
    }

    /// `top`, with these creation options, has a cluster of every kind: its own, shared with the
    /// snapshot `before`, compressed, zero, and in `middle` or `base`. That is raw, shorter than the
    /// disk, and ends inside a sector.
    pub fn chain(options: &str) -> Self {
        let images = Self::new();
        fs::write(images.path("base"), pattern(1, (3 << 20) + 700)).unwrap();
        images.img("create -f qcow2 -o cluster_size=16k -b base -F raw middle 3584k");
        images.io(
            "middle",
            &[
                "write -c -P 2 0 256k",
                "write -P 3 520k 200k",
                "write -z 1M 64k",
            ],
        );
        images.img(&format!(
            "create -f qcow2 -o {options} -b middle -F qcow2 top {CHAIN_LEN}"
        ));
        images.io("top", &["write -P 4 1536k 300k"]);
        if !options.contains("refcount_bits=1,") {
            images.img("snapshot -c before top");
        }
        images.io(
            "top",
            &[
                "write -c -P 5 2M 256k",
                "write -P 6 2560k 100k",
                "write -z 2560k 64k",
            ],
        );
        images
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A daemon whose disk `d` is the image `top`, with any backing file in this folder.
    pub fn serve(&self, keys: &str) -> Host {
        Setup::new()
            .disk_at("d", &self.path("top"), &self.keys(keys))
            .start()
    }

    pub fn keys(&self, more: &str) -> String {
        format!(
            "format = 'qcow2'\nallowed_backing = {:?}\n{more}",
            self.0.path()
        )
    }

    #[track_caller]
    fn run<'a>(&self, program: &str, words: impl IntoIterator<Item = &'a str>) -> Output {
        let output = Command::new(program)
            .current_dir(&self.0)
            .args(words)
            .output();
        output.unwrap_or_else(|why| panic!("{program}: {why}; install qemu-utils"))
    }

    /// Whether `qemu-img` succeeds.
    pub fn can(&self, words: &str) -> bool {
        self.run("qemu-img", words.split(' ')).status.success()
    }

    #[track_caller]
    pub fn img(&self, words: &str) {
        let output = self.run("qemu-img", words.split(' '));
        assert!(output.status.success(), "{words}: {output:?}");
    }

    #[track_caller]
    pub fn io(&self, image: &str, commands: &[&str]) {
        let commands = commands.iter().flat_map(|command| ["-c", command]);
        let output = self.run("qemu-io", commands.chain(["-f", "qcow2", image]));
        assert!(output.status.success(), "{output:?}");
    }

    /// Fails if the image has errors. Leaks are allowed.
    #[track_caller]
    pub fn expect_sound(&self, image: &str, when: &str) {
        let output = self.run("qemu-img", ["check", "-f", "qcow2", image]);
        assert!(
            matches!(output.status.code(), Some(0 | 3)),
            "{when}: {output:?}"
        );
    }

    /// The disk, as QEMU reads it. `words` end in the image's name.
    #[track_caller]
    pub fn content(&self, words: &str) -> Vec<u8> {
        self.img(&format!("convert -f qcow2 -O raw {words} content"));
        let content = fs::read(self.path("content")).unwrap();
        fs::remove_file(self.path("content")).unwrap();
        content
    }
}

/// The big-endian word at `offset` of a file, less any flags of a table entry.
pub fn pointer(file: &Path, offset: u64) -> u64 {
    let mut word = [0; 8];
    File::open(file)
        .unwrap()
        .read_exact_at(&mut word, offset)
        .unwrap();
    u64::from_be_bytes(word) & 0x00ff_ffff_ffff_fe00
}

pub fn patch(file: &Path, offset: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(file).unwrap();
    file.write_all_at(bytes, offset).unwrap();
}

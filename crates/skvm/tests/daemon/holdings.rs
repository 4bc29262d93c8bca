//! What a process holds, of each thing that could leak.

use std::fs;

use crate::worker::descriptors;

/// What is counted, and how far it may rise. The C library keeps some stacks and heaps of threads
/// that have ended. A leak of one mapping or of 2 KiB in each round is past these bounds.
pub const HOLDINGS: [(&str, usize); 5] = [
    ("descriptors", 0),
    ("threads", 0),
    ("mappings", 64),
    ("KiB of heap and stacks", 1536),
    ("KiB of the board", 8),
];

pub fn holdings(pid: u32) -> [usize; 5] {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let kib = |text: &str, key| {
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        value
            .unwrap()
            .trim_end_matches("kB")
            .trim()
            .parse()
            .unwrap()
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let names = threads.filter_map(|it| fs::read_to_string(it.path().join("comm")).ok());
    // The kernel's helpers for io_uring come and go as they like.
    let threads = names.filter(|name| !name.starts_with("iou-")).count();
    let mappings = read("maps").lines().count();
    [
        descriptors(pid),
        threads,
        mappings,
        kib(&read("status"), "RssAnon:"),
        (read("smaps").split_once("skvm-board")).map_or(0, |it| kib(it.1, "Rss:")),
    ]
}

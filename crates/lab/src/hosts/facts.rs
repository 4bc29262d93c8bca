//! The audit's facts of a host that has no skvm: its files are fetched, and read here.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path};

use skvm_host::facts::Facts;
use skvm_host::tree::Tree;

/// Prints what [`of_listing`] reads.
pub(super) const SCRIPT: &str = include_str!("facts.sh");
const MAX_FILES: usize = 50_000;

/// The facts below `root`, without the VMs, which are none of a benchmark's business.
pub(super) fn of_root(root: &Path) -> Facts {
    let facts = Tree::open(root)
        .map(|tree| Facts::read(&tree))
        .unwrap_or_default();
    Facts {
        guests: Vec::new(),
        problems: Vec::new(),
        ..facts
    }
}

pub(super) fn of_listing(listing: &str) -> std::io::Result<Facts> {
    let mut files = BTreeMap::<_, String>::new();
    for (path, line) in listing
        .lines()
        .filter_map(|line| line.strip_prefix('/')?.split_once(':'))
    {
        let stays_inside = Path::new(path)
            .components()
            .all(|it| matches!(it, Component::Normal(_)));
        if stays_inside
            && (path.starts_with("sys/") || path.starts_with("proc/"))
            && files.len() < MAX_FILES
        {
            files.entry(path).or_default().extend([line, "\n"]);
        }
    }
    let root = tempfile::tempdir()?;
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap_or(root.path()))?;
        fs::write(path, text)?;
    }
    Ok(of_root(root.path()))
}

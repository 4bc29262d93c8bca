//! Plays every kept input: a sample of what each fuzzer has reached, and all that found a fault.

use std::fs;
use std::path::{Path, PathBuf};

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// One test for all, since `vhost_user` counts the descriptors of the process.
#[test]
fn every_kept_input_passes() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    for target in skvm_fuzz::TARGETS {
        let inputs = entries(&corpus.join(target.name));
        assert!(!inputs.is_empty(), "{} has no inputs", target.name);
        for input in inputs {
            println!("{}", input.display());
            target.run(&fs::read(input).unwrap());
        }
    }
}

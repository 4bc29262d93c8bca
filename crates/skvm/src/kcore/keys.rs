//! The signer's key, and the keys that a machine's firmware hands to the core.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::rand::SystemRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::failure::Failure;

pub const SIGNING_FILE: &str = "signing.key";
pub const MACHINE_FILE: &str = "machine.keys";

const SIGNING_MAGIC: &[u8] = b"KCORE-SIGNING-1\n";
const MACHINE_MAGIC: &[u8] = b"KCORE-MACHINE-1\n";

pub fn generate(folder: &Path) -> Result<(), Failure> {
    let paths = [SIGNING_FILE, MACHINE_FILE].map(|name| folder.join(name));
    if let Some(path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Failure::usage(format!(
            "{} exists, and images or snapshots may depend on it; choose another folder",
            path.display()
        )));
    }
    let seed = random()?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(Failure::failed)?;
    let contents = [
        [SIGNING_MAGIC, &seed].concat(),
        [MACHINE_MAGIC, pair.public_key().as_ref(), &random()?].concat(),
    ];
    for (path, bytes) in paths.iter().zip(contents) {
        fs::create_dir_all(folder)
            .and_then(|()| {
                OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path)
            })
            .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()))
            .map_err(|error| {
                Failure::failed(format!("cannot write {}: {error}", path.display()))
            })?;
    }
    Ok(())
}

pub fn parse_signing(path: &Path, bytes: &[u8]) -> Result<Ed25519KeyPair, Failure> {
    bytes
        .strip_prefix(SIGNING_MAGIC)
        .and_then(|seed| Ed25519KeyPair::from_seed_unchecked(seed).ok())
        .ok_or_else(|| {
            Failure::usage(format!(
                "{} is not a signing key; give the {SIGNING_FILE} from `skvm kcore keygen`",
                path.display()
            ))
        })
}

pub fn is_key_file(path: &Path) -> bool {
    let mut magic = [0; SIGNING_MAGIC.len()];
    // Opening a pipe would wait for a writer.
    path.is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && [SIGNING_MAGIC, MACHINE_MAGIC].contains(&magic.as_slice())
}

fn random() -> Result<[u8; 32], Failure> {
    ring::rand::generate(&SystemRandom::new())
        .map(ring::rand::Random::expose)
        .map_err(|_| Failure::failed("the system gave no random bytes"))
}

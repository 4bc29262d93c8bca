//! `skvm kcore`: keys and signed images for KCore. `docs/kcore-formats.md` gives the formats.

mod image;
mod keys;
mod tree;

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use skvm_control::args::MemorySize;

use crate::failure::Failure;
use crate::output::Receipt;

/// Make keys and sign guests for KCore
///
/// KCore is a small core for Arm that keeps Linux guests secret from their own host. It boots only
/// what its signer has signed.
#[derive(clap::Subcommand)]
pub enum Command {
    Keygen(Keygen),
    Sign(Sign),
}

/// Make a signing key, and the keys of the machines that trust it
///
/// `signing.key` stays with whoever signs guests. `machine.keys` is for the firmware, which hands
/// it to the core. A host that could read either could read the guests, so keep both from it.
#[derive(clap::Args)]
pub struct Keygen {
    /// The folder for the two files
    folder: PathBuf,
    #[command(flatten)]
    receipt: Receipt,
}

/// Pack a kernel, an initramfs and a command line into a signed image
///
/// The signature also covers every other option. An image is not encrypted: the host can read it.
#[derive(clap::Args)]
pub struct Sign {
    /// The `signing.key` from `skvm kcore keygen`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// An arm64 Linux Image, not compressed
    #[arg(long, value_name = "FILE")]
    kernel: PathBuf,
    /// The initramfs
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// The kernel's command line
    #[arg(long, value_name = "TEXT", default_value = "console=ttyS0")]
    cmdline: String,
    /// The guest's memory, such as 512M or 2G: an even number of MiB, up to 3G
    #[arg(long, value_name = "SIZE", default_value = "256M")]
    memory: MemorySize,
    /// The guest's vCPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4))]
    vcpus: u32,
    /// Let the host take the running guest out of the core, encrypted
    #[arg(long, value_name = "POLICY")]
    export: Option<image::Export>,
    /// Give the guest a disk key, the same for every image that is signed with this name
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    identity: Option<String>,
    /// Where to write the image
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    receipt: Receipt,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Keygen(Keygen { folder, receipt }) => {
                keys::generate(&folder)?;
                let [signing, machine] = [keys::SIGNING_FILE, keys::MACHINE_FILE]
                    .map(|it| folder.join(it).to_string_lossy().into_owned());
                receipt.give(
                    json!({ "signing_key": signing, "machine_keys": machine }),
                    Some(format!(
                        "Wrote {} and {} in {}. Keep both from the host.",
                        keys::SIGNING_FILE,
                        keys::MACHINE_FILE,
                        folder.display()
                    )),
                )
            }
            Self::Sign(sign) => sign.run(),
        }
    }
}

impl Sign {
    fn run(self) -> Result<(), Failure> {
        if self.memory.mib > 3072 || self.memory.mib % 2 == 1 {
            return Err(Failure::usage(
                "--memory must be an even number of MiB, from 2M to 3G",
            ));
        }
        let memory = u64::from(self.memory.mib) << 20;
        let key = keys::parse_signing(&self.key, &read(&self.key, 4096)?)?;
        let guest = image::Guest {
            kernel: read(&self.kernel, memory)?,
            initrd: self
                .initrd
                .as_deref()
                .map(|path| read(path, memory))
                .transpose()?
                .unwrap_or_default(),
            cmdline: self.cmdline,
            memory,
            vcpus: self.vcpus,
            export: self.export,
            identity: self.identity,
        };
        let image = image::sign(guest, &key).map_err(Failure::usage)?;
        let inputs = [Some(&self.key), Some(&self.kernel), self.initrd.as_ref()];
        if let Ok(output) = self.output.canonicalize()
            && inputs
                .into_iter()
                .flatten()
                .any(|input| input.canonicalize().is_ok_and(|input| input == output))
        {
            return Err(Failure::usage(
                "--output names one of the inputs; choose another file",
            ));
        }
        if keys::is_key_file(&self.output) {
            return Err(Failure::usage(
                "--output names a key file, which cannot be made again; choose another file",
            ));
        }
        replace(&self.output, &image).map_err(|error| {
            Failure::failed(format!("cannot write {}: {error}", self.output.display()))
        })?;
        self.receipt.give(
            json!({ "path": self.output.to_string_lossy(), "bytes": image.len() }),
            None,
        )
    }
}

/// Reads one byte past `limit` at most, which is enough for the caller to refuse the file.
fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes)
}

fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mut draft = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}

//! Lays a guest out in its memory, measures it as the core will, and signs that.

use ring::digest::{SHA512, digest};
use ring::signature::Ed25519KeyPair;

use super::tree;

pub const MEMORY_AT: u64 = 0x4000_0000;
const PAGE: usize = 4096;
/// Linux's boot protocol counts a kernel's place from such a boundary.
const BLOCK: u64 = 2 << 20;
/// What arm64 Linux keeps of a command line, without its final NUL.
const MAX_CMDLINE: usize = 2047;

/// How a guest may leave the core. The numbers are the signed policy, which is 0 for not at all.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Export {
    /// The host may restore any snapshot as often as it likes, and so roll the guest back or fork it
    Snapshot = 1,
    /// Each export opens once, on one machine, and the guest never runs again where it was
    Move = 2,
}

pub struct Guest {
    pub kernel: Vec<u8>,
    pub initrd: Vec<u8>,
    pub cmdline: String,
    pub memory: u64,
    pub vcpus: u32,
    pub export: Option<Export>,
    pub identity: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel is not an arm64 Image; if it is compressed, unpack it first")]
    NotAKernel,
    #[error("the kernel and the initramfs do not fit in the guest's memory; raise --memory")]
    TooLarge,
    #[error("the command line is longer than the {MAX_CMDLINE} bytes that Linux reads")]
    LongCmdline,
    #[error("cannot build the device tree: {0}")]
    Tree(#[from] vm_fdt::Error),
}

/// Whole pages, from a frame of the guest's memory on.
struct Segment {
    frame: u64,
    bytes: Vec<u8>,
}

impl Segment {
    fn new(address: u64, mut bytes: Vec<u8>) -> Self {
        bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
        Self {
            frame: address / PAGE as u64,
            bytes,
        }
    }
}

pub fn sign(guest: Guest, key: &Ed25519KeyPair) -> Result<Vec<u8>, Error> {
    if guest.cmdline.len() > MAX_CMDLINE {
        return Err(Error::LongCmdline);
    }
    let (offset, size) = kernel_extent(&guest.kernel).ok_or(Error::NotAKernel)?;
    let entry = MEMORY_AT + BLOCK + offset;
    let initrd_at = (entry + size.min(guest.memory)).next_multiple_of(BLOCK);
    let initrd = initrd_at..initrd_at + guest.initrd.len() as u64;
    if initrd.end > MEMORY_AT + guest.memory {
        return Err(Error::TooLarge);
    }
    let mut segments = vec![
        Segment::new(MEMORY_AT, tree::build(&guest, initrd)?),
        Segment::new(entry, guest.kernel),
        Segment::new(initrd_at, guest.initrd),
    ];
    segments.retain(|segment| !segment.bytes.is_empty());
    let identity = guest.identity.as_deref().map_or(0, number_of);
    let policy = guest.export.map_or(0, |export| export as u64);
    let start = words([entry, MEMORY_AT, policy, identity]);
    let message = [
        b"KCORE-BOOT-1\0\0\0\0".as_slice(),
        &measure(&segments),
        &start,
    ]
    .concat();

    let mut image = [
        b"KCORE-IMAGE-1\n\0\0".as_slice(),
        &start,
        key.sign(&message).as_ref(),
    ]
    .concat();
    image.extend(words([
        guest.memory / PAGE as u64,
        guest.vcpus.into(),
        segments.len() as u64,
    ]));
    for segment in &segments {
        image.extend(words([segment.frame, (segment.bytes.len() / PAGE) as u64]));
    }
    image.resize(PAGE, 0);
    for segment in &segments {
        image.extend(&segment.bytes);
    }
    Ok(image)
}

/// The kernel's offset from a 2 MiB boundary, and the bytes that it takes from there.
fn kernel_extent(kernel: &[u8]) -> Option<(u64, u64)> {
    let word = |at: usize| Some(u64::from_le_bytes(*kernel.get(at..)?.first_chunk()?));
    let (offset, size) = (word(8)?, word(16)?);
    (kernel.get(56..60)? == b"ARM\x64" && offset < BLOCK && offset.is_multiple_of(PAGE as u64))
        .then_some((offset, size.max(kernel.len() as u64)))
}

/// Never 0, which means that the guest has no identity.
fn number_of(identity: &str) -> u64 {
    let mut bytes = [0; 8];
    bytes.copy_from_slice(&digest(&SHA512, identity.as_bytes()).as_ref()[..8]);
    u64::from_le_bytes(bytes) | 1
}

fn measure(segments: &[Segment]) -> Vec<u8> {
    let mut measurement = vec![0; SHA512.output_len()];
    for segment in segments {
        for (frame, page) in (segment.frame..).zip(segment.bytes.chunks(PAGE)) {
            let link = [
                &measurement,
                digest(&SHA512, page).as_ref(),
                &frame.to_le_bytes(),
            ]
            .concat();
            measurement = digest(&SHA512, &link).as_ref().to_vec();
        }
    }
    measurement
}

fn words<const N: usize>(values: [u64; N]) -> Vec<u8> {
    values.into_iter().flat_map(u64::to_le_bytes).collect()
}

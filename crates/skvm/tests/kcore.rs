//! `skvm kcore`. That the core boots what it signs is tested in `kcore/rig`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ring::digest::{SHA512, digest};
use ring::signature::{ED25519, UnparsedPublicKey};
use tempfile::TempDir;

const SIGN: &str = "sign --key keys/signing.key --kernel Image -o image";

struct Folder(TempDir);

impl Folder {
    fn with_keys_and_kernel() -> Self {
        let folder = Self(TempDir::new().unwrap());
        let mut kernel = vec![0; 5000];
        kernel[56..60].copy_from_slice(b"ARM\x64");
        folder.write("Image", &kernel);
        folder.write("initrd", b"the initramfs");
        folder.kcore("keygen keys", 0);
        folder
    }

    #[track_caller]
    fn kcore(&self, arguments: &str, status: i32) -> String {
        let mut skvm = Command::new(env!("CARGO_BIN_EXE_skvm"));
        skvm.arg("kcore").args(arguments.split(' '));
        let output = skvm.current_dir(self.0.path()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        text
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }
}

/// The check that `docs/kcore-formats.md` describes.
fn verifies(image: &[u8], machine_keys: &[u8]) -> bool {
    let word = |index: u64| {
        let at = usize::try_from(index * 8).unwrap();
        u64::from_le_bytes(image[at..at + 8].try_into().unwrap())
    };
    let frames = (0..word(16)).flat_map(|segment| {
        let first = word(17 + 2 * segment);
        first..first + word(18 + 2 * segment)
    });
    let mut measurement = vec![0; 64];
    for (frame, page) in frames.zip(image[4096..].chunks(4096)) {
        let page = digest(&SHA512, page);
        let link = [&measurement, page.as_ref(), &frame.to_le_bytes()].concat();
        measurement = digest(&SHA512, &link).as_ref().to_vec();
    }
    let message = [b"KCORE-BOOT-1\0\0\0\0", &measurement[..], &image[16..48]].concat();
    UnparsedPublicKey::new(&ED25519, &machine_keys[16..48])
        .verify(&message, &image[48..112])
        .is_ok()
}

#[test]
fn the_signature_covers_kernel_initramfs_command_line_policy_and_identity() {
    let folder = Folder::with_keys_and_kernel();
    folder.kcore(
        &format!("{SIGN} --initrd initrd --cmdline root=/dev/vda --identity db"),
        0,
    );
    let (image, keys) = (folder.read("image"), folder.read("keys/machine.keys"));
    assert!(verifies(&image, &keys));

    let find = |text: &[u8]| {
        image
            .windows(text.len())
            .position(|bytes| bytes == text)
            .unwrap()
    };
    for at in [
        find(b"ARM\x64"),
        find(b"the initramfs"),
        find(b"root=/dev/vda"),
        32,
        40,
    ] {
        let mut changed = image.clone();
        changed[at] ^= 1;
        assert!(!verifies(&changed, &keys), "byte {at}");
    }
}

#[test]
fn each_export_policy_is_signed_as_the_number_that_the_core_knows() {
    let folder = Folder::with_keys_and_kernel();
    for (option, policy) in [("", 0), (" --export snapshot", 1), (" --export move", 2)] {
        folder.kcore(&format!("{SIGN}{option}"), 0);
        let image = folder.read("image");
        assert_eq!(image[32..40], u64::to_le_bytes(policy));
        assert!(verifies(&image, &folder.read("keys/machine.keys")));
    }
}

#[test]
fn keys_are_private_fresh_and_never_overwritten() {
    let folder = Folder::with_keys_and_kernel();
    folder.kcore("keygen others", 0);
    for name in ["signing.key", "machine.keys"] {
        let path = format!("keys/{name}");
        let before = folder.read(&path);
        assert!(folder.kcore("keygen keys", 2).contains("exists"));
        assert_eq!(folder.read(&path), before);
        assert_ne!(folder.read(&format!("others/{name}"))[32..], before[32..]);
        let mode = folder
            .0
            .path()
            .join(path)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o077, 0);
    }
}

#[test]
fn bad_input_is_named_and_leaves_the_files_as_they_were() {
    let folder = Folder::with_keys_and_kernel();
    let key = folder.read("keys/signing.key");
    folder.write("image", b"an earlier image");
    for (arguments, cause) in [
        (
            SIGN.replace("signing.key", "machine.keys"),
            "not a signing key",
        ),
        (SIGN.replace("Image", "initrd"), "not an arm64 Image"),
        (SIGN.replace("Image", "absent"), "cannot read absent"),
        (
            SIGN.replace("-o image", "-o keys/signing.key"),
            "one of the inputs",
        ),
        (
            SIGN.replace("-o image", "-o keys/machine.keys"),
            "names a key file",
        ),
        (format!("{SIGN} --memory 2"), "raise --memory"),
        (
            format!("{SIGN} --memory 4 --initrd /dev/zero"),
            "raise --memory",
        ),
        (format!("{SIGN} --memory 255"), "even number"),
        (format!("{SIGN} --export both"), "snapshot, move"),
        (format!("{SIGN} --vcpus 5"), "1..=4"),
        (
            format!("{SIGN} --cmdline {}", "x".repeat(2048)),
            "2047 bytes",
        ),
    ] {
        let text = folder.kcore(&arguments, 2);
        assert!(text.contains(cause), "{text}");
    }
    assert_eq!(folder.read("image"), b"an earlier image");
    assert_eq!(folder.read("keys/signing.key"), key);
}

//! The secret's file.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use skvm_fabric::Secret;

const TEXT: &str = "3q2+7wABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhs=";

fn read(bytes: impl AsRef<[u8]>, mode: u32) -> Result<Secret, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
    Secret::read(file.path()).map_err(|error| error.to_string())
}

#[test]
fn it_does_not_matter_how_an_editor_has_saved_it() {
    let (plain, marked) = (read(TEXT, 0o400), format!("\u{feff}{TEXT}\r\n"));
    assert!(plain.is_ok());
    let wide: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("{TEXT}\n").into_bytes(), marked.into_bytes(), wide] {
        assert!(read(bytes, 0o600) == plain);
    }
    assert!(read(TEXT.to_lowercase(), 0o600) != plain);
}

#[test]
fn one_that_is_weak_or_exposed_is_refused_with_the_cure() {
    let of = |path: &str| Secret::read(path.as_ref()).map_err(|error| error.to_string());
    for (outcome, words) in [
        (read(TEXT, 0o640), "chmod 600"),
        (read(TEXT, 0o604), "chmod 600"),
        (read("", 0o600), "too short"),
        (read(format!("{}\n", &TEXT[..31]), 0o600), "/dev/urandom"),
        (read([0x80; 64], 0o600), "not text"),
        (read(TEXT.repeat(100), 0o600), "larger than 4096"),
        (of("/nonexistent"), "No such file"),
        (of("/dev/zero"), "not a plain file"),
    ] {
        let why = outcome.err().unwrap();
        assert!(why.contains(words), "no {words:?} in {why:?}");
    }
}

//! The plans that ship inside skvm. They are ordinary plans, which users can copy and change.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

macro_rules! embed {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../../plans/", $path)))),+]
    };
}

/// `NAME.toml` is a plan, and the folder `NAME` has its files.
const FILES: &[(&str, &str)] = embed![
    "guest-apps.toml",
    "guests/disk.fio",
    "guests/echo.sh",
    "guests/load.sh",
    "guests/memcaslap.cnf",
    "guests/mqtt.conf",
    "guests/mqtt.sh",
    "guests/oltp.sh",
    "guests/serve.sh",
    "guests/sources.sh",
    "guests/unit.c",
    "guests/units.mk",
    "guests/web.conf",
    "io-cores.toml",
    "mitigation-cost.toml",
    "mitigation-cost/cpus.sh",
    "mitigation-cost/cyclictest.sh",
    "mitigation-cost/jailhouse.sh",
    "mitigation-cost/place.sh",
    "mitigation-cost/probe.sh",
    "mitigation-cost/smt.sh",
    "mitigation-cost/stress.sh",
    "tls-offload.toml",
    "tls-offload/agreement.sh",
    "tls-offload/certificates.sh",
    "tls-offload/handshake.sh",
    "tls-offload/mtu.sh",
    "tls-offload/nginx.conf",
    "tls-offload/nginx.sh",
    "tls-offload/offload.sh",
    "tls-offload/openssl.cnf",
    "tls-offload/vectors.sh",
    "tls-offload/vectors.cnf",
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FILES
        .iter()
        .filter_map(|file| file.0.strip_suffix(".toml"))
        .filter(|name| !name.contains('/'))
}

pub(super) fn plan(name: &str) -> Option<&'static str> {
    names()
        .find(|it| *it == name)
        .and_then(|name| file(&format!("{name}.toml")))
}

pub(super) fn file(path: &str) -> Option<&'static str> {
    FILES.iter().find(|file| file.0 == path).map(|file| file.1)
}

/// Writes a built-in plan and its files into `folder`, and gives their paths. It replaces no file.
pub fn copy_out(name: &str, folder: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(text) = plan(name) else {
        let names = names().collect::<Vec<_>>().join(", ");
        return Err(io::Error::other(format!(
            "no such plan is built in; choose from {names}"
        )));
    };
    let document = super::decode(text).map_err(io::Error::other)?;
    let mut files = vec![(folder.join(format!("{name}.toml")), text)];
    files.extend(
        document
            .file
            .iter()
            .filter_map(|it| Some((folder.join(&it.from), file(&it.from)?))),
    );
    // Two plans may share a file.
    files.retain(|(path, text)| fs::read(path).ok().as_deref() != Some(text.as_bytes()));
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        let why = format!(
            "{} exists; move it away, or choose another folder",
            path.display()
        );
        return Err(io::Error::other(why));
    }
    for (path, text) in &files {
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        File::create_new(path)?.write_all(text.as_bytes())?;
    }
    Ok(files.into_iter().map(|file| file.0).collect())
}

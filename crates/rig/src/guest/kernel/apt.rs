//! Downloads and unpacks a kernel or its headers, without root and without installing them.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::guest::error::{At, Error};
use crate::guest::tool::output;

/// Debian's, then Ubuntu's. Debian's cloud kernel is packed with LZ4, which an emulated CPU
/// unpacks seconds sooner than the xz of the general one.
pub(super) const METAPACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];

/// Of all that a metapackage depends on, these hold the image and its modules.
const KERNEL_PARTS: [&str; 3] = ["linux-image-", "linux-binary-", "linux-modules-"];
/// And these what a module is built with.
const HEADER_PARTS: [&str; 2] = ["linux-headers-", "linux-kbuild-"];

/// Unpacks the current kernel of whichever of the `metapackages` exists into `root`.
pub(super) fn unpack_kernel(root: &Path, metapackages: &[&str]) -> Result<(), Error> {
    unpack(root, metapackages, &KERNEL_PARTS, &[])
}

/// Unpacks the headers and build scripts of one kernel into `root`.
pub(super) fn unpack_headers(root: &Path, release: &str) -> Result<(), Error> {
    let package = format!("linux-headers-{release}");
    unpack(root, &[&package], &HEADER_PARTS, &[&package])
}

/// Unpacks the packages `also`, and all that those `above` depend on and that have one of the
/// `prefixes`.
fn unpack(root: &Path, above: &[&str], prefixes: &[&str], also: &[&str]) -> Result<(), Error> {
    let download = |folder: &Path, options: &[String]| {
        let packages = dependencies(options, above, prefixes)?;
        let mut get = Command::new("apt-get");
        get.current_dir(folder).args(options).arg("download");
        output(get.args(packages).args(also))
    };
    let work = root.join("download");
    let lists = work.join("lists");
    fs::create_dir_all(&lists).at(&lists)?;

    if download(&work, &[]).is_err() {
        // The system's package lists may be stale or gone, and only root can renew those.
        let own_lists = [
            format!("-oDir::State::Lists={}", lists.display()),
            format!("-oDir::Cache={}", work.display()),
        ];
        output(Command::new("apt-get").args(&own_lists).arg("update"))?;
        download(&work, &own_lists)?;
    }
    for entry in fs::read_dir(&work).at(&work)? {
        let path = entry.at(&work)?.path();
        if path.extension().is_some_and(|ending| ending == "deb") {
            output(Command::new("dpkg-deb").arg("-x").arg(path).arg(root))?;
        }
    }
    fs::remove_dir_all(&work).at(&work)
}

fn dependencies(
    options: &[String],
    above: &[&str],
    prefixes: &[&str],
) -> Result<Vec<String>, Error> {
    let mut packages = Vec::new();
    let mut unread: Vec<String> = above.iter().map(ToString::to_string).collect();
    while !unread.is_empty() {
        let mut depends = Command::new("apt-cache");
        let listing = output(depends.args(options).arg("depends").args(&unread))?;
        unread = parts(&String::from_utf8_lossy(&listing), prefixes);
        unread.retain(|part| !packages.contains(part));
        packages.extend_from_slice(&unread);
    }
    Ok(packages)
}

/// The kernel's parts among the dependencies that `apt-cache depends` lists.
fn parts(listing: &str, prefixes: &[&str]) -> Vec<String> {
    (listing.lines())
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .filter(|package| prefixes.iter().any(|part| package.starts_with(part)))
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_kernels_dependencies_only_its_own_parts_are_fetched() {
        let listing = "linux-image-6.8.0-31-generic\n  Depends: kmod\n  Depends: linux-base\n  \
                       Depends: linux-modules-6.8.0-31-generic\n  \
                       Conflicts: linux-image-unsigned-6.8.0-31-generic\n  \
                       Suggests: linux-modules-extra-6.8.0-31-generic\n";
        assert_eq!(
            parts(listing, &KERNEL_PARTS),
            ["linux-modules-6.8.0-31-generic"]
        );
    }
}

//! Builds a module from outside the kernel's tree, against headers that need not be installed.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use super::{Kernel, apt, cache};
use crate::guest::error::{At, Error};
use crate::guest::tool::{GCC, MAKE, STRIP, output};

impl Kernel {
    /// The folder that `make -C` builds its modules in. It is downloaded once, unless installed.
    pub fn headers(&self) -> Result<PathBuf, Error> {
        let installed = self.modules.join("build");
        if installed.is_dir() {
            return Ok(installed);
        }
        let name = format!("linux-headers-{}", self.release);
        let fill = |root: &Path| {
            apt::unpack_headers(root, &self.release)?;
            relocate(&root.join("usr/src").join(&name).join("Makefile"))
        };
        let root = cache::get_or_fill(&name, fill).map_err(|cause| Error::NoHeaders {
            release: self.release.clone(),
            cause: cause.to_string(),
        })?;
        Ok(root.join("usr/src").join(name))
    }

    /// Builds `name.ko` from `sources`, which are files' names and texts, with `settings` for
    /// make. It is kept until any of these changes.
    pub fn build_module(
        &self,
        name: &str,
        sources: &[(&str, &str)],
        settings: &[&str],
    ) -> Result<PathBuf, Error> {
        let headers = self.headers()?;
        let mut hash = DefaultHasher::new();
        (sources, settings, &headers).hash(&mut hash);
        let file = format!("{name}.ko");
        let fill = |folder: &Path| {
            GCC.path()?;
            let work = folder.join("build");
            fs::create_dir(&work).at(&work)?;
            for (source, text) in sources {
                fs::write(work.join(source), text).at(work.join(source))?;
            }
            let mut make = MAKE.command()?;
            make.env_remove("MAKEFLAGS")
                .args(["-s", "-j2", "-C"])
                .arg(&headers);
            // Type information would need pahole, and the kernel's own.
            make.arg(format!("M={}", work.display()))
                .arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
            output(make.args(settings).arg("modules"))?;
            let mut strip = STRIP.command()?;
            strip.args(["--strip-debug", "-o"]).arg(folder.join(&file));
            output(strip.arg(work.join(&file)))?;
            fs::remove_dir_all(&work).at(&work)
        };
        let entry = format!("{name}-{}-{:016x}", self.release, hash.finish());
        Ok(cache::get_or_fill(&entry, fill)?.join(file))
    }
}

/// Debian's `makefile` includes the common one by its installed path.
fn relocate(makefile: &Path) -> Result<(), Error> {
    let text = fs::read_to_string(makefile).at(makefile)?;
    match text.strip_prefix("include /usr/src/") {
        Some(rest) => fs::write(makefile, format!("include $(CURDIR)/../{rest}")).at(makefile),
        None => Ok(()),
    }
}

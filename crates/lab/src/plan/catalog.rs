//! The plans that there are to choose from.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;

use super::{Choices, Plan, builtin};

/// A plan that is built in, or lies in the plans folder.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// Its file's name, without `.toml`.
    pub name: String,
    /// What it says of itself.
    pub title: String,
    /// Its file; none if it is built in.
    pub path: Option<PathBuf>,
    /// Why it cannot be loaded.
    pub error: Option<String>,
}

/// The plans in `folder` by name, and then the built-in ones that none of those replaces.
pub fn catalog(folder: Option<&Path>) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for file in folder.map(fs::read_dir).transpose()?.into_iter().flatten() {
        let path = file?.path();
        if path
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("toml"))
            && path.is_file()
        {
            let loaded = Plan::load(&path.to_string_lossy(), &Choices::default());
            entries.push(Entry {
                name: path
                    .file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned(),
                title: loaded
                    .as_ref()
                    .map(|plan| plan.document.title.clone())
                    .unwrap_or_default(),
                error: loaded.err().map(|error| error.1),
                path: Some(path),
            });
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    for name in builtin::names() {
        if entries.iter().all(|entry| entry.name != name) {
            let document = builtin::plan(name).and_then(|text| super::decode(text).ok());
            entries.push(Entry {
                name: name.to_owned(),
                title: document.unwrap_or_default().title,
                path: None,
                error: None,
            });
        }
    }
    Ok(entries)
}

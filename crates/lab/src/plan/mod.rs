//! Plans: what to measure, on which hosts, under which variants.

mod builtin;
mod cases;
mod catalog;
mod check;
mod overrides;
pub(crate) mod recipe;
pub(crate) mod schema;
mod scope;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use skvm_host::text::tidy;

pub use self::builtin::copy_out;
pub use self::cases::Case;
pub use self::catalog::{Entry, catalog};
pub use self::overrides::Choices;
use self::schema::Document;
pub use self::schema::Settings;
use crate::store::{Outline, digest};

/// The version of the format that this skvm reads.
const VERSION: u32 = 1;
/// The most bytes of a plan, or of a file that it names.
const MAX_FILE_LEN: u64 = 4 << 20;

/// Why a plan was not loaded: the plan, then the place, the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}: {1}")]
pub struct Error(String, String);

/// A plan that has been checked, with all its cases.
pub struct Plan {
    /// Its own name, or that of its file.
    pub name: String,
    /// Its text.
    pub source: String,
    /// Those of one point are neighbours.
    pub cases: Vec<Case>,
    pub(crate) document: Document,
    /// Each `[[file]]`'s text, by its `from`.
    files: BTreeMap<String, String>,
    choices: Choices,
}

impl Plan {
    /// Loads a file, or else the built-in plan of that name.
    pub fn load(plan: &str, choices: &Choices) -> Result<Self, Error> {
        let path = Path::new(plan);
        let loaded = match builtin::plan(plan) {
            Some(text) if !path.is_file() => Self::parse(plan, text.to_owned(), choices, |from| {
                builtin::file(from)
                    .map(str::to_owned)
                    .ok_or_else(|| "it is not built in".to_owned())
            }),
            _ if !path.exists() => Err(format!(
                "there is no such file; name one, or a built-in plan: {}",
                builtin::names().collect::<Vec<_>>().join(", ")
            )),
            _ => read(path).and_then(|text| {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                Self::parse(&stem, text, choices, |from| {
                    read(&path.with_file_name("").join(from))
                })
            }),
        };
        loaded.map_err(|why| Error(plan.to_owned(), why))
    }

    fn parse(
        stem: &str,
        source: String,
        choices: &Choices,
        read: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Self, String> {
        let mut document = decode(&source)?;
        check::complete(&mut document)?;
        choices.apply(&mut document)?;
        check::settings(&document)?;
        let mut files = BTreeMap::new();
        for file in &document.file {
            let text = read(&file.from).map_err(|why| format!("file `{}`: {why}", file.from))?;
            files.insert(file.from.clone(), text);
        }
        let plan = Self {
            name: document.name.clone().unwrap_or_else(|| stem.to_owned()),
            cases: cases::expand(&document, choices.remote)?,
            choices: choices.clone(),
            source,
            document,
            files,
        };
        recipe::rehearse(&plan)?;
        Ok(plan)
    }

    /// How long and how often it measures.
    pub fn settings(&self) -> Settings {
        self.document.run
    }

    /// What an analysis must know of it.
    pub fn outline(&self) -> Outline {
        let document = &self.document;
        let has_cases = |name: &&String| self.cases.iter().any(|it| it.key.variant == **name);
        let variants = document.variant.iter().map(|variant| &variant.name);
        let values = document.values.iter();
        Outline {
            title: document.title.clone(),
            baseline: (document
                .baseline
                .iter()
                .chain(variants)
                .find(has_cases)
                .cloned())
            .unwrap_or_default(),
            scale: document.scale.clone(),
            quick: self.choices.quick,
            verdict: document.verdict.then(|| {
                let variants = document.variant.iter();
                (variants.filter_map(|it| Some((it.name.clone(), it.against.clone()?)))).collect()
            }),
            values: values
                .map(|(name, value)| (name.clone(), value.to_string()))
                .collect(),
        }
    }

    /// Of all that decides what it measures. A campaign resumes only under the same digest.
    pub fn digest(&self) -> String {
        let Choices {
            quick,
            sets,
            remote,
        } = &self.choices;
        // The cases too, which a later skvm might list in another order.
        let cases: Vec<_> = self.cases.iter().map(|case| &case.key).collect();
        let all = serde_json::json!([self.source, self.files, quick, sets, remote, cases]);
        digest(all.to_string().as_bytes())
    }
}

fn decode(source: &str) -> Result<Document, String> {
    let explain = |error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        let before = source
            .bytes()
            .take(start)
            .filter(|&byte| byte == b'\n')
            .count();
        let line = source.lines().nth(before).unwrap_or_default().trim();
        let line: String = line.chars().take(100).collect();
        format!("line {}: {line}: {}", before + 1, error.message().trim())
    };
    // A later version's keys are no mistakes.
    let table: toml::Table = toml::from_str(source).map_err(explain)?;
    match table.get("version").and_then(toml::Value::as_integer) {
        Some(version) if version > VERSION.into() => Err(format!(
            "it has version {version}, but this skvm reads plans of version {VERSION}; upgrade skvm"
        )),
        _ => toml::from_str(source).map_err(explain),
    }
}

fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > MAX_FILE_LEN {
        return Err(format!(
            "it is over {} MiB; is it the right file?",
            MAX_FILE_LEN >> 20
        ));
    }
    match tidy(&bytes) {
        text if text.contains('\0') => {
            Err("it is not text; have a [[prepare]] step make or fetch other files".to_owned())
        }
        text => Ok(text),
    }
}

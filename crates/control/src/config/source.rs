//! The config file as text, and places in it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};
use skvm_host::text::decode;

use super::{Error, MAX_FILE_LEN, Problem};

/// The most characters of the file that a message repeats.
const MAX_QUOTE: usize = 300;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Source {
    /// As the operator gave it, for messages.
    pub path: PathBuf,
    /// Where relative paths start; absolute.
    pub folder: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|error| Error::Read(path.to_owned(), error))?;
        Self::read_from(path, &file)
    }

    /// Reads `file`, which was opened by `path`.
    pub fn read_from(path: &Path, file: &File) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        file.take(MAX_FILE_LEN as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| Error::Read(path.to_owned(), error))?;
        if bytes.len() > MAX_FILE_LEN {
            return Err(Error::TooLarge(path.to_owned()));
        }
        Self::new(path, &bytes)
    }

    pub fn new(path: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let mut folder =
            path::absolute(path).map_err(|error| Error::Read(path.to_owned(), error))?;
        folder.pop();
        let (text, complete) = decode(bytes);
        let source = Self {
            path: path.to_owned(),
            folder,
            text: text
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n")
                .replace('\r', "\n"),
        };
        if !complete {
            return Err(source.mistake_on_line(source.text.len(), Problem::Encoding));
        }
        Ok(source)
    }

    /// The line of the byte at `offset`. This scans the file, so it is for errors only.
    pub fn line(&self, offset: usize) -> usize {
        let before = self.text.bytes().take(offset);
        before.filter(|&byte| byte == b'\n').count() + 1
    }

    /// A stretch of the file, made short and safe for one line of a terminal.
    pub fn quote(&self, span: Range<usize>) -> String {
        let mut chars = self.text.get(span).unwrap_or_default().trim().chars();
        let mut quote = String::new();
        for c in chars.by_ref().take(MAX_QUOTE) {
            match c {
                '\n' | '\t' => quote.push(' '),
                '"' | '\'' | '\\' => quote.push(c),
                _ => quote.extend(c.escape_debug()),
            }
        }
        if chars.next().is_some() {
            quote.push_str("...");
        }
        quote
    }

    pub fn mistake(&self, offset: usize, subject: String, problem: Problem) -> Error {
        Error::Mistake {
            path: self.path.clone(),
            line: self.line(offset),
            subject,
            problem: Box::new(problem),
        }
    }

    /// A mistake that quotes the whole line around `offset`.
    pub fn mistake_on_line(&self, offset: usize, problem: Problem) -> Error {
        let (before, after) = self.text.as_bytes().split_at(offset.min(self.text.len()));
        let in_line = |byte: &&u8| **byte != b'\n';
        let start = before.len() - before.iter().rev().take_while(in_line).count();
        let end = before.len() + after.iter().take_while(in_line).count();
        self.mistake(offset, self.quote(start..end), problem)
    }
}

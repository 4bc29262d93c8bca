//! A program to run on a host, and how that is said to a shell.

use std::collections::BTreeMap;

/// A program, its arguments and its environment.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The program, then its arguments.
    pub words: Vec<String>,
    /// Variables to set, or to unset. Their names are plain.
    pub env: BTreeMap<String, Option<String>>,
}

impl Job {
    /// A program and its arguments.
    pub fn program(words: Vec<String>) -> Self {
        Self {
            words,
            ..Self::default()
        }
    }

    /// A shell script that stops at a command that fails, or at a variable that is not set.
    /// Further words are its `$1` and so on.
    pub fn script(script: &str) -> Self {
        Self::program(["sh", "-euc", script, "sh"].map(str::to_owned).into())
    }

    /// Shell code that becomes this job, in the folder `dir`.
    pub(super) fn code(&self, dir: &str) -> String {
        let mut code = format!("cd {} || exit\n", quote(dir));
        for (name, value) in &self.env {
            code += &match value {
                Some(value) => format!("export {name}={}\n", quote(value)),
                None => format!("unset {name}\n"),
            };
        }
        let words: Vec<_> = self.words.iter().map(|word| quote(word)).collect();
        code + "exec " + &words.join(" ")
    }
}

/// `text` as one word of a POSIX shell, which cannot hold a zero byte.
pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\0', "").replace('\'', r"'\''"))
}

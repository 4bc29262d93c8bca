//! The values that a case's templates, conditions and scripts see.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};

use super::schema::{Scalar, Values};

/// The names that the lab sets.
pub(super) const GIVEN: [&str; 12] = [
    "workload",
    "variant",
    "seconds",
    "host",
    "address",
    "interface",
    "dir",
    "cpus",
    "cpu_count",
    "skvm",
    "warmup",
    "remote",
];

static JINJA: LazyLock<Environment> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    // Jinja's own are `True` and `False`, and a script sees these.
    jinja.set_formatter(|out, state, value| match value.kind() {
        minijinja::value::ValueKind::Bool => Ok(write!(out, "{}", value.is_true())?),
        _ => minijinja::escape_formatter(out, state, value),
    });
    jinja
});

/// Values by name. A value is never itself read as a template.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    pub values: Values,
    /// Each host's address.
    pub addresses: BTreeMap<String, String>,
}

impl Scope {
    pub fn set(&mut self, name: &str, text: impl Into<String>) {
        self.values
            .insert(name.to_owned(), Scalar::Text(text.into()));
    }

    fn context(&self) -> Value {
        let plain = self.values.iter().map(|(name, value)| {
            let value = match value {
                Scalar::Flag(flag) => Value::from(*flag),
                Scalar::Whole(number) => Value::from(*number),
                Scalar::Real(number) => Value::from(*number),
                Scalar::Text(text) => Value::from(text.as_str()),
            };
            (name.clone(), value)
        });
        let addresses = ("address".to_owned(), Value::from(self.addresses.clone()));
        Value::from(plain.chain([addresses]).collect::<BTreeMap<_, _>>())
    }

    pub fn render(&self, template: &str) -> Result<String, String> {
        if !template.contains('{') {
            return Ok(template.to_owned());
        }
        // Jinja drops the last newline.
        let end = if template.ends_with('\n') { "\n" } else { "" };
        let text = JINJA.render_str(template, self.context());
        text.map(|text| text + end)
            .map_err(|error| self.explain(template, &error))
    }

    /// One argument for each template, even an empty one, unless an `{% if %}` leaves it out.
    pub fn arguments(&self, templates: &[Scalar]) -> Result<Vec<String>, String> {
        let mut words = Vec::new();
        for template in templates.iter().map(Scalar::to_string) {
            let word = self.render(&template)?;
            words.extend((!word.is_empty() || !template.starts_with("{%")).then_some(word));
        }
        Ok(words)
    }

    /// The texts that are not empty.
    pub fn render_all(&self, templates: &[impl ToString]) -> Result<Vec<String>, String> {
        let texts = templates.iter().map(|it| self.render(&it.to_string()));
        texts
            .filter(|it| !it.as_ref().is_ok_and(String::is_empty))
            .collect()
    }

    /// Whether a `when` is absent or true.
    pub fn holds(&self, when: Option<&str>) -> Result<bool, String> {
        let Some(when) = when else { return Ok(true) };
        // Inside `if`, a name that is misspelt is an error and not false.
        let text = JINJA.render_str(
            &format!("{{% if {when} %}}yes{{% endif %}}"),
            self.context(),
        );
        text.map(|text| !text.is_empty())
            .map_err(|error| self.explain(when, &error))
    }

    /// As a script gets them.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let plain = self
            .values
            .iter()
            .map(|(name, value)| (name.clone(), value.to_string()));
        plain.chain(
            self.addresses
                .iter()
                .map(|(host, it)| (format!("address_{host}"), it.clone())),
        )
    }

    fn explain(&self, template: &str, error: &minijinja::Error) -> String {
        let line = template
            .lines()
            .nth(error.line().unwrap_or(1).saturating_sub(1));
        let line = line.unwrap_or(template).trim();
        if error.kind() != ErrorKind::UndefinedError {
            return format!(
                "`{line}`: {}: {}",
                error.kind(),
                error.detail().unwrap_or("check it")
            );
        }
        let addresses = self.addresses.keys().map(|host| format!("address.{host}"));
        let names: Vec<_> = self.values.keys().cloned().chain(addresses).collect();
        format!(
            "`{line}` uses a name that has no value here; there are {}",
            names.join(", ")
        )
    }
}

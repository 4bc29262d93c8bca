//! Picks numbers, labelled lines and JSON out of a tool's output.

use serde_json::Value as Json;

use super::Fault;

/// The text without a terminal's escape sequences, and with a web page's spaces as plain ones.
pub fn plain(text: &str) -> String {
    let mut parts = text.split('\x1b');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let sequence = part.strip_prefix('[');
        let rest = sequence.and_then(|it| it.split_once(|c| ('@'..='~').contains(&c)));
        plain.push_str(rest.map_or(part, |(_, rest)| rest));
    }
    plain
        .replace(['\u{a0}', '\u{202f}'], " ")
        .replace(['\0', '\u{feff}'], "")
}

/// The start of `text`, in a form that is safe to print.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(60).collect::<String>())
}

/// The words of a line.
pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// A finite number, with a decimal point or a decimal comma.
pub fn number(word: &str) -> Option<f64> {
    let word = word.trim();
    let parsed = word.parse().or_else(|_| word.replacen(',', ".", 1).parse());
    parsed.ok().filter(|number: &f64| number.is_finite())
}

/// A number that the tool prints with `places` decimals, unless some are cut off.
pub fn fixed(word: &str, places: usize) -> Option<f64> {
    let (_, decimals) = word.rsplit_once(['.', ','])?;
    number(word).filter(|_| decimals.len() >= places)
}

/// A number and what follows it, as in `12.5ms`.
pub fn suffixed(word: &str) -> Option<(f64, &str)> {
    let end = word.rfind(|c: char| c.is_ascii_digit())? + 1;
    Some((number(&word[..end])?, word[end..].trim()))
}

/// `value` without the noise that scaling a decimal leaves, as in 0.1 × 3.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.13e}").parse().unwrap_or(value)
}

/// What follows `label` on the first line that starts with it.
pub fn labelled<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    (text.lines()).find_map(|line| Some(line.trim_start().strip_prefix(label)?.trim()))
}

/// The first word after the first `label`, wherever that is.
pub fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let word = text.split_once(label)?.1.split_whitespace().next()?;
    Some(word.trim_end_matches([',', ';', ')']))
}

/// The number after the first `label`.
pub fn number_after(text: &str, label: &str) -> Option<f64> {
    number(word_after(text, label)?)
}

/// The parts of `text` that each begin with a line that `starts`.
pub fn sections(text: &str, starts: impl Fn(&str) -> bool) -> Vec<&str> {
    let (mut offsets, mut offset) = (Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        if starts(line.trim()) {
            offsets.push(offset);
        }
        offset += line.len();
    }
    offsets.push(text.len());
    offsets.windows(2).map(|it| &text[it[0]..it[1]]).collect()
}

/// The JSON objects that begin a line, whatever is around them, if `text` has the key `key`.
pub fn documents(text: &str, key: &str) -> Result<Vec<Json>, Fault> {
    let (mut documents, mut rest) = (Vec::new(), text);
    if !text.contains(&format!("\"{key}\"")) {
        return Ok(documents);
    }
    while !rest.is_empty() {
        rest = rest.trim_start();
        let inside = rest.strip_prefix('{').map(str::trim_start);
        if !inside.is_some_and(|it| it.is_empty() || it.starts_with('"')) {
            rest = rest.split_once('\n').map_or("", |(_, next)| next);
            continue;
        }
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Json>();
        match stream.next() {
            Some(Ok(document)) => documents.push(document),
            Some(Err(error)) if !error.is_eof() => {
                return Err(Fault::edited(format!("its JSON is damaged ({error})")));
            }
            _ => return Err(Fault::lacks("the end of its JSON")),
        }
        rest = &rest[stream.byte_offset()..];
    }
    Ok(documents)
}

/// The number that a document must have under `key`.
pub fn field(document: &Json, key: &str) -> Result<f64, Fault> {
    (document[key].as_f64()).ok_or_else(|| Fault::edited(format!("its JSON has no number {key:?}")))
}

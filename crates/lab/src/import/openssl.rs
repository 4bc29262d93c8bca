//! `openssl speed`, as tables or with `-mr`.

use super::Fault;
use super::scan::{fixed, number, rounded, words};
use crate::reading::Reading;

/// The curves that `-mr` numbers alike in every version.
const CURVES: [&str; 6] = ["p160", "p192", "p224", "p256", "p384", "p521"];

/// The heading that the next rows are under.
enum Table<'a> {
    /// Of ciphers and digests, by the size of a block.
    Blocks(Vec<&'a str>),
    /// Of public keys: a time for each operation, and then a rate for each.
    Operations(Vec<&'a str>),
}

/// The metrics of one algorithm, with its headline first.
type Row = Vec<(String, f64)>;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut runs = Runs::default();
    let (mut table, mut sizes) = (None, Vec::new());
    // What has been announced, and has no row yet.
    let mut awaited = false;
    for line in text.lines().map(str::trim).filter(|it| !it.is_empty()) {
        // With -multi, each child's figures come before their sum.
        let record = line
            .strip_prefix("Got: ")
            .and_then(|it| it.split(' ').next());
        if let Some(list) = record.unwrap_or(line).strip_prefix("+H:") {
            (sizes, awaited) = (list.split(':').collect(), true);
        } else if line.starts_with("+F") && line.contains(':') {
            runs.add(machine_row(line, &sizes).ok_or_else(|| cut(line))?, false);
            awaited = false;
        } else if let Some(heading) = heading(line) {
            (table, awaited) = (Some(heading), true);
        } else if announces(line) {
            (table, awaited, runs.same_process) = (None, true, false);
        } else if let Some(heading) = &table {
            match row(line, heading) {
                Some(row) => {
                    let again = matches!(heading, Table::Operations(it) if it[0] == "keygen");
                    runs.add(row, again);
                }
                None if awaited || looks_like_a_row(line) => return Err(cut(line)),
                None => table = None,
            }
            awaited = false;
        }
    }
    match awaited {
        true => Err(Fault::lacks("the table of results")),
        false => Ok(runs.readings),
    }
}

fn cut(line: &str) -> Fault {
    Fault::lacks(&format!("a figure of {}", super::scan::quoted(line)))
}

fn announces(line: &str) -> bool {
    let doing =
        line.starts_with("Doing ") && (line.contains(" size blocks") || line.contains(" bits "));
    doing
        || [
            "+DT:",
            "+DTP:",
            "options:bn(",
            "options: bn(",
            "The 'numbers' are in",
        ]
        .iter()
        .any(|it| line.starts_with(it))
}

fn looks_like_a_row(line: &str) -> bool {
    let figure = |word: &str| fixed(word.trim_end_matches(['k', 's']), 2).is_some();
    line.split_whitespace().skip(1).any(figure) && !line.contains(':')
}

fn heading(line: &str) -> Option<Table<'_>> {
    if line.starts_with("type ") && line.contains(" bytes") {
        let sizes = line.split_whitespace().filter(|it| number(it).is_some());
        return Some(Table::Blocks(sizes.collect()));
    }
    let first = line.split_whitespace().next()?;
    if !["sign", "op", "keygen"].contains(&first) || !line.ends_with("/s") {
        return None;
    }
    let rates = line
        .split_whitespace()
        .filter_map(|it| it.strip_suffix("/s"));
    let names = rates.map(|name| match name {
        "encr." => "encrypt",
        "decr." => "decrypt",
        "keygens" => "keygen",
        name => name,
    });
    Some(Table::Operations(names.collect()))
}

fn row(line: &str, table: &Table) -> Option<Row> {
    let words = words(line);
    let split = |figures: usize| {
        Some(words.split_at(words.len().checked_sub(figures).filter(|it| *it > 0)?))
    };
    match table {
        Table::Blocks(sizes) => {
            let (name, rates) = split(sizes.len())?;
            // Only a rate of up to 10,000 is printed without its k.
            let rates = rates.iter().map(|word| match word.strip_suffix('k') {
                Some(thousands) => Some(rounded(number(thousands)? * 1e3)),
                None => fixed(word, 2).filter(|it| *it <= 1e4),
            });
            Some(blocks(
                &name.join("-"),
                sizes,
                rates.collect::<Option<_>>()?,
            ))
        }
        Table::Operations(names) => {
            let (name, figures) = split(2 * names.len())?;
            let (times, rates) = figures.split_at(names.len());
            let is_time = |it: &&str| {
                it.strip_suffix('s')
                    .is_some_and(|it| it.parse::<f64>().is_ok())
            };
            let rates = rates.iter().map(|it| fixed(it, 1)).collect::<Option<_>>()?;
            (times.iter().all(is_time)).then(|| operations(&algorithm(name), names, rates))
        }
    }
}

/// The name that `openssl speed` takes for the algorithm of a row.
fn algorithm(words: &[&str]) -> String {
    match *words {
        [bits, "bits" | "bit", "ffdh"] => format!("ffdh{bits}"),
        [_, "bits" | "bit", kind, curve] => {
            let curve = curve.trim_matches(['(', ')']).replace("nist", "");
            match kind {
                "ecdsa" | "ecdh" => kind.to_owned() + &curve.replace("secp160r1", "p160"),
                _ => curve,
            }
        }
        [kind, bits, "bits"] => format!("{kind}{bits}"),
        _ => words.join("-"),
    }
}

fn machine_row(line: &str, sizes: &[&str]) -> Option<Row> {
    const SIGNS: [&str; 4] = ["sign", "verify", "encrypt", "decrypt"];
    let fields: Vec<_> = line.split(':').collect();
    let curve =
        |index: &str, bits: &str| match index.parse().ok().and_then(|it: usize| CURVES.get(it)) {
            Some(name) => (*name).to_owned(),
            None if bits == "253" => "x25519".to_owned(),
            None if bits == "448" => "x448".to_owned(),
            None => format!("{bits}-{index}"),
        };
    let (name, names, rates) = match fields[..] {
        ["+F", _, name, ref rates @ ..] => {
            let rates: Vec<_> = rates.iter().map(|it| fixed(it, 2)).collect::<Option<_>>()?;
            return (!rates.is_empty() && rates.len() == sizes.len())
                .then(|| blocks(&name.replace(' ', "-"), sizes, rates));
        }
        ["+F2", _, bits, ref rates @ ..] => (format!("rsa{bits}"), &SIGNS[..], rates),
        ["+F3", _, bits, ref rates @ ..] => (format!("dsa{bits}"), &SIGNS[..], rates),
        ["+F4", index, bits, ref rates @ ..] => {
            (format!("ecdsa{}", curve(index, bits)), &SIGNS[..], rates)
        }
        ["+F5", index, bits, ref rates @ ..] => {
            (format!("ecdh{}", curve(index, bits)), &["op"][..], rates)
        }
        ["+F6" | "+F7", _, _, name, ref rates @ ..] => (name.to_owned(), &SIGNS[..], rates),
        ["+F8", _, bits, ref rates @ ..] => (format!("ffdh{bits}"), &["op"][..], rates),
        ["+F9", index, ref rates @ ..] => (
            format!("kem{index}"),
            &["keygen", "encaps", "decaps"][..],
            rates,
        ),
        ["+F10", index, ref rates @ ..] => (
            format!("signature{index}"),
            &["keygen", "sign", "verify"][..],
            rates,
        ),
        _ => return None,
    };
    let rates: Vec<_> = rates.iter().map(|it| fixed(it, 6)).collect::<Option<_>>()?;
    (rates.len() >= 2).then(|| operations(&name, names, rates))
}

fn blocks(name: &str, sizes: &[&str], rates: Vec<f64>) -> Row {
    let name = name.to_lowercase();
    let names = sizes.iter().map(|size| format!("{name}[{size}]"));
    names.zip(rates).rev().collect()
}

fn operations(name: &str, names: &[&str], rates: Vec<f64>) -> Row {
    let name = name.to_lowercase();
    let names = names.iter().map(|it| format!("{name}_{it}_per_s"));
    names.zip(rates).collect()
}

/// Different algorithms make up one run, and an algorithm that comes again starts the next.
#[derive(Default)]
struct Runs {
    readings: Vec<Reading>,
    same_process: bool,
}

impl Runs {
    /// OpenSSL 3.2 and later time RSA `again` in their tables of encapsulations and of signatures.
    fn add(&mut self, row: Row, again: bool) {
        let Some((headline, _)) = row.first() else {
            return;
        };
        let repeats = (self.readings.last()).is_none_or(|last| {
            last.metrics.contains_key(headline) && !(again && self.same_process)
        });
        if repeats {
            self.readings.push(Reading::default());
        }
        self.same_process = true;
        let Some(reading) = self.readings.last_mut() else {
            return;
        };
        reading.headline.get_or_insert_with(|| headline.clone());
        for (name, rate) in row {
            if !reading.metrics.contains_key(&name) {
                let unit = if name.ends_with(']') { "byte/s" } else { "1/s" };
                reading.set(name, rate, unit);
            }
        }
    }
}

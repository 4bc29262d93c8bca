//! Says which cases are meant, in fewer words than a list of them.

use std::collections::{BTreeMap, HashSet};

/// The most values of one parameter that are named.
const MAX_VALUES: usize = 6;

/// What tells a case from others, by name.
pub(super) type Traits<'a> = Vec<(&'a str, &'a str)>;

pub(super) fn traits(parameters: &BTreeMap<String, String>) -> Traits<'_> {
    parameters
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .collect()
}

/// As `cipher=AES128-SHA cores=4`.
pub fn label<N: AsRef<str>, V: AsRef<str>>(parameters: impl IntoIterator<Item = (N, V)>) -> String {
    let pair = |(name, value): (N, V)| format!("{}={}", name.as_ref(), value.as_ref());
    Vec::from_iter(parameters.into_iter().map(pair)).join(" ")
}

/// A condition such as `cipher is A or B and cores is 1`, which of `all` just those at the places
/// `chosen` meet. It is empty if all are chosen.
pub(super) fn condition(all: &[Traits], chosen: &[usize]) -> Option<String> {
    let value = |at: usize, name: &str| all[at].iter().find(|it| it.0 == name).map(|it| it.1);
    let mut terms = Vec::from_iter(all[*chosen.first()?].iter().filter_map(|&(name, _)| {
        let mut values: Vec<_> = chosen
            .iter()
            .map(|&at| value(at, name))
            .collect::<Option<_>>()?;
        let mut seen = HashSet::new();
        values.retain(|it| seen.insert(*it));
        (values.len() <= MAX_VALUES).then_some((name, values))
    }));
    let is_exact = |terms: &[(&str, Vec<&str>)]| {
        let meets = |&at: &usize| {
            terms
                .iter()
                .all(|(name, values)| value(at, name).is_some_and(|it| values.contains(&it)))
        };
        (0..all.len()).filter(meets).take(chosen.len() + 1).count() == chosen.len()
    };
    if !is_exact(&terms) {
        return None;
    }
    // Try to do without each term, the longest first.
    terms.sort_by_key(|it| it.1.len());
    for at in (0..terms.len()).rev() {
        let term = terms.remove(at);
        if !is_exact(&terms) {
            terms.insert(at, term);
        }
    }
    let terms = terms.iter().map(|(name, values)| match &values[..] {
        [most @ .., last] if !most.is_empty() => format!("{name} is {} or {last}", most.join(", ")),
        _ => format!("{name} is {}", values.concat()),
    });
    Some(Vec::from_iter(terms).join(" and "))
}

/// The same as a phrase with a leading space, or nothing where there is only one case.
pub(super) fn phrase(all: &[Traits], chosen: &[usize], noun: &str) -> String {
    let share = format!("{} of {} {noun}s", chosen.len(), all.len());
    match all.len() {
        1 => String::new(),
        2 if chosen.len() == 2 => format!(" in both {noun}s"),
        len if chosen.len() == len => format!(" in all {len} {noun}s"),
        _ => match condition(all, chosen) {
            Some(condition) => format!(" where {condition} ({share})"),
            None => format!(
                " in {share}, such as {}",
                label(all[chosen[0]].iter().copied())
            ),
        },
    }
}

//! The links to other hosts, for a reader.

use skvm_control::fabric::{Link, Report, State};

use crate::table::Table;
use crate::text::{count, printable};

/// A table of the links, and below it the reasons.
pub fn text(report: &Report) -> String {
    let mut table = Table::new(["PEER", "STATE", "TRANSPORT"]);
    let mut notes = Vec::new();
    for link in &report.links {
        table.row([&printable(&link.peer), &link.state, &transport(link)]);
        let prefix = match link.state {
            State::Up => "not by verbs: ",
            _ => "",
        };
        let note = |why| printable(&format!("{}: {prefix}{why}", link.peer));
        notes.extend(link.reason.as_ref().map(note));
    }
    if report.refused > 0 {
        let refused = count(
            report.refused.try_into().unwrap_or(usize::MAX),
            "connection",
        );
        notes.push(format!("The fabric's port has refused {refused}."));
    }
    let mut parts = vec![match report.links.is_empty() {
        true => "The fabric has no peers.".to_owned(),
        false => table.to_string(),
    }];
    parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
    parts.join("\n\n")
}

fn transport(link: &Link) -> String {
    match (link.transport, &link.device) {
        (Some(transport), Some(device)) => printable(&format!("{transport} ({device})")),
        (Some(transport), None) => transport.to_string(),
        (None, _) => "-".into(),
    }
}

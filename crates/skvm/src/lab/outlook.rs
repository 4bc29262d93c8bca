//! What `skvm lab run --dry-run` prints.

use serde::Serialize;
use skvm_display::table::Table;
use skvm_display::text::{count, printable};
use skvm_lab::report::words::duration;
use skvm_lab::run::Outlook;

use crate::failure::Failure;
use crate::output;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    #[serde(flatten)]
    outlook: &'a Outlook,
}

pub fn print(outlook: &Outlook, json: bool) -> Result<(), Failure> {
    if json {
        return output::print_json(&Document { schema: 1, outlook });
    }
    let mut table = Table::new(["WORKLOAD", "PARAMETERS", "VARIANT", "ONE RUN"]);
    for case in &outlook.cases {
        let parameters: Vec<_> = case
            .parameters
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let run = case
            .skipped
            .as_ref()
            .map_or_else(|| duration(case.seconds), |why| format!("skipped: {why}"));
        let [a, b, c, d] =
            [&case.workload, &parameters.join(" "), &case.variant, &run].map(|it| printable(it));
        table.row([&a, &b, &c, &d]);
    }
    let skipped = outlook
        .cases
        .iter()
        .filter(|case| case.skipped.is_some())
        .count();
    let groups = match &outlook.sites[..] {
        [] => String::new(),
        names => format!(" on {}", printable(&names.join(" and "))),
    };
    let span = |least: String, most: String| match least == most {
        true => least,
        false => format!("{least} to {most}"),
    };
    output::print(format_args!(
        "{table}\n\n{} to run{groups}, and {skipped} to skip. With {} of each, that takes {}.",
        count(outlook.cases.len() - skipped, "case"),
        span(
            outlook.min_repeats.to_string(),
            outlook.max_repeats.to_string()
        ) + if outlook.max_repeats == 1 {
            " run"
        } else {
            " runs"
        },
        span(duration(outlook.min_seconds), duration(outlook.max_seconds)),
    ))
}

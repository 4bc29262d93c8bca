//! CSV in which no text becomes a formula.

use std::collections::BTreeSet;
use std::io::{self, Write};

use csv::{QuoteStyle, WriterBuilder};
use skvm_display::text::disarmed;

use crate::analysis::{Analysis, Comparison};
use crate::stats::ratio::Estimate;

/// Writes rows. Every cell but a number is quoted, so a spreadsheet that splits at `;` splits none.
pub(super) struct Writer<W: Write>(csv::Writer<W>);

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self(
            WriterBuilder::new()
                .quote_style(QuoteStyle::NonNumeric)
                .from_writer(out),
        )
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        let written = self
            .0
            .write_record(cells.into_iter().map(|it| inert(it.as_ref())));
        written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// An apostrophe makes a spreadsheet take what follows for text.
fn inert(cell: &str) -> String {
    let is_number = cell.parse().is_ok_and(f64::is_finite);
    let is_formula = cell
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    match is_formula && !is_number {
        true => format!("'{}", disarmed(cell)),
        false => disarmed(cell),
    }
}

/// Nothing is an empty cell.
pub(super) fn cell(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

/// A row for each case that has figures, or stands beside one that does.
pub fn csv(analysis: &Analysis) -> io::Result<Vec<u8>> {
    let groups = &analysis.groups;
    let names = BTreeSet::from_iter(groups.iter().flat_map(|it| it.parameters.keys()));
    let cpus = groups
        .iter()
        .flat_map(|it| &it.results)
        .flat_map(|it| &it.cpu);
    let hosts = BTreeSet::from_iter(cpus.map(|it| &it.host));
    let fixed = "campaign name case workload variant state hardware runs metric unit mean mean_low \
        mean_high against ratio ratio_low ratio_high p_value difference survives client_bound work cost \
        cost_low cost_high";
    let header = (fixed.split(' ').map(str::to_owned))
        .chain(names.iter().map(|it| format!("parameter[{it}]")))
        .chain(hosts.iter().map(|it| format!("cpu[{it}]")));
    let three = |it: Option<Estimate>| {
        [
            it.map(|it| it.value),
            it.and_then(|it| it.low),
            it.and_then(|it| it.high),
        ]
        .map(cell)
    };
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes);
    writer.row(header)?;
    for group in groups {
        for result in &group.results {
            let mut row = vec![
                analysis.campaign.id.to_string(),
                analysis.campaign.name.clone(),
                result.case.to_string(),
                group.workload.clone(),
                result.variant.clone(),
                result.state.word().to_owned(),
                cell(result.hardware.map(|it| it.word())),
                result.runs.to_string(),
                cell(group.metric.as_ref()),
                cell(group.unit.as_ref()),
            ];
            row.extend(three(result.mean));
            row.push(cell(result.against.as_ref()));
            row.extend(three(result.comparison.map(|it| it.ratio)));
            row.extend(judgement(result.comparison));
            row.extend([result.client_bound.to_string(), cell(group.work.as_ref())]);
            row.extend(three(result.cost));
            row.extend(names.iter().map(|it| cell(group.parameters.get(*it))));
            let cpu = |host: &&String| result.cpu.iter().find(|it| it.host == **host);
            row.extend(hosts.iter().map(|host| cell(cpu(host).map(|it| it.cores))));
            writer.row(row)?;
        }
    }
    writer.finish()?;
    Ok(bytes)
}

fn judgement(comparison: Option<Comparison>) -> [String; 3] {
    let tested = comparison.and_then(|it| Some((it.p_value?, it.difference?, it.survives)));
    tested.map_or_else(Default::default, |(p_value, difference, survives)| {
        let word = serde_json::json!(difference);
        [
            format!("{p_value:.3e}"),
            cell(word.as_str()),
            survives.to_string(),
        ]
    })
}

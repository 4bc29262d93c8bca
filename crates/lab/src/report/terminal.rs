//! An analysis, and a list of campaigns, as text.

use std::fmt::{self, Display};

use skvm_display::table::{Table, align};
use skvm_display::text::{count, printable, wrap};

use super::sheet::{Sheet, workloads};
use super::words;
use crate::analysis::Analysis;
use crate::store::Listed;

const WIDTH: usize = 100;
/// The most items of each list below the tables.
const MAX_ITEMS: usize = 40;

impl Display for Analysis {
    /// The findings come last, where a terminal leaves them in sight. No newline follows.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let campaign = &self.campaign;
        let head = [
            &format!("Campaign {}: {}", campaign.id, campaign.name),
            &campaign.outline.title,
            &words::summary(self),
        ];
        let head = head
            .iter()
            .filter(|it| !it.is_empty())
            .flat_map(|it| wrap(it, WIDTH));
        let mut blocks = vec![Vec::from_iter(head).join("\n")];
        blocks.extend(workloads(&self.groups).map(|it| table(&Sheet::of(it))));
        let means = self
            .groups
            .iter()
            .flat_map(|it| &it.results)
            .filter_map(|it| it.mean);
        if means.count() > 0 {
            blocks.push(wrap(&words::method(self), WIDTH).join("\n"));
        } else if !self.metrics.is_empty() {
            let choice = format!("Choose a metric with --metric: {}", self.metrics.join(", "));
            blocks.push(wrap(&choice, WIDTH).join("\n"));
        }
        let hosts = self
            .hosts
            .iter()
            .map(|it| format!("{}: {}", words::hosts(self, it), it.summary));
        let unmeasured = self.unmeasured.iter().map(|it| {
            let (cases, state) = (count(it.cases.len(), "case"), it.state.word());
            format!("{cases} {state} ({}): {}", it.which, it.reason)
        });
        blocks.extend(items("Hosts", hosts));
        blocks.extend(items("Notes", self.notes.iter().cloned()));
        blocks.extend(items("Not measured", unmeasured));
        blocks.extend(items(
            "Findings",
            self.findings.iter().map(|it| it.text.clone()),
        ));
        blocks.extend(self.verdict.iter().map(|it| format!("Verdict\n{it}")));
        blocks.extend(words::hardware(self).map(str::to_owned));
        f.write_str(&blocks.join("\n\n"))
    }
}

fn table(sheet: &Sheet) -> String {
    let header = sheet
        .columns
        .iter()
        .map(|it| match it.title.starts_with("CPU") {
            // A host's name or a unit follows, whose letter case matters.
            true => printable(&it.title),
            false => printable(&it.title.to_uppercase()),
        });
    let mut rows = vec![Vec::from_iter(header)];
    rows.extend(
        sheet
            .rows
            .iter()
            .map(|row| row.cells.iter().map(|it| printable(it)).collect()),
    );
    let title = printable(&format!("{}: {}", sheet.workload, sheet.subtitle));
    format!("{title}\n{}", align(&rows))
}

fn items(title: &str, items: impl ExactSizeIterator<Item = String>) -> Option<String> {
    let all = items.len();
    let mut text = title.to_owned();
    for item in items.take(MAX_ITEMS).chain(words::rest(all, MAX_ITEMS)) {
        text += &format!("\n- {}", wrap(&item, WIDTH - 2).join("\n  "));
    }
    (all > 0).then_some(text)
}

/// The table of `skvm lab list`.
pub fn list(campaigns: &[Listed]) -> String {
    let mut table = Table::new([
        "ID", "NAME", "PLAN", "STARTED", "STATE", "CASES", "FAILED", "SKIPPED", "RUNS",
    ]);
    for it in campaigns {
        let campaign = &it.campaign;
        table.row([
            &campaign.id,
            &printable(&campaign.name),
            &printable(campaign.plan.as_deref().unwrap_or("(imported)")),
            &words::moment(campaign.started),
            &words::state(campaign),
            &it.cases,
            &it.failed,
            &it.skipped,
            &it.runs,
        ]);
    }
    table.to_string()
}

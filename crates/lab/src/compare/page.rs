//! A comparison as HTML.

use serde_json::json;

use super::{Comparison, Pair};
use crate::report::Error;
use crate::report::page::{STYLE, render};

/// The most cases whose samples are plotted on a page.
const MAX_PLOTS: usize = 24;

impl Comparison {
    /// One page that holds all it needs.
    pub fn html(&self) -> Result<String, Error> {
        let context = json!({
            "style": STYLE,
            "head": { "name": format!("{} against {}", self.b, self.a), "summary": "" },
            "body": self.body()?,
            "source": null,
        });
        Ok(render(include_str!("../report/report.html"), context)? + "\n")
    }

    /// The findings, tables and plots, for a page that has the report's style.
    pub fn body(&self) -> Result<String, Error> {
        let is_single = self.cases.len() == 1;
        let shown = |pair: &&Pair| is_single || pair.samples.is_some();
        let mut sections = Vec::new();
        for pair in self.cases.iter().filter(shown) {
            let figure = match is_single {
                true => Some(self.figure()),
                false if sections.len() < MAX_PLOTS => pair.figure([&self.a, &self.b]),
                false => None,
            };
            sections.push(json!({
                "name": pair.name,
                "findings": pair.findings,
                "tables": [pair.quantile_rows(), pair.metric_rows()],
                "plot": figure.map(|it| it.svg()).transpose()?,
            }));
        }
        if !is_single {
            let (tables, plot) = ([self.case_rows()], self.figure().svg()?);
            let overview = json!({ "name": "Cases", "is_overview": true, "findings": [], "tables": tables, "plot": plot });
            sections.insert(0, overview);
        }
        let context = json!({
            "heading": self.heading(),
            "ruling": self.ruling(),
            "is_emulated": self.cases.iter().any(|pair| pair.emulated),
            "sections": sections,
            "remarks": self.remarks(),
        });
        render(include_str!("comparison.html"), context)
    }
}

//! The verdict as one table, for the terminal and for pages.

use std::fmt;

use serde_json::json;
use skvm_display::number::quantity;
use skvm_display::table::align;
use skvm_display::text::{printable, wrap};

use super::{Cost, Mitigation, Protection, Verdict};
use crate::report::{self, page};
use crate::stats::shift::{self, Limit, Quantile};
use crate::store::Hardware;

const WIDTH: usize = 100;
const HEADER: [&str; 7] = ["CASE", "MEDIAN", "COST", "TAIL", "COST", "MAX", "DEADLINE"];

impl Verdict {
    fn method(&self) -> String {
        format!(
            "A cost is the shift from the other variant. A ? marks one that is not clear: its \
             interval includes zero, or there are no repeats. A mitigation's intervals hold together at {}%.",
            100.0 * self.confidence
        )
    }

    fn header(&self) -> [String; 7] {
        let mut header = HEADER.map(str::to_owned);
        header[6].extend(
            self.deadline_us
                .map(|it| format!(" of {}", quantity(it, "us"))),
        );
        header
    }

    /// The table and what explains it, as a part of a page.
    pub fn html(&self) -> Result<String, report::Error> {
        let parts = self.mitigations.iter().map(|it| {
            let reasons = it.effect.protects.iter().filter_map(|it| {
                Some(format!(
                    "{} ({}), if left open: {}",
                    it.name,
                    it.severity?,
                    it.reason.as_ref()?
                ))
            });
            let rows = it.costs.iter().map(|cost| {
                let hints = [2, 4].into_iter().zip([&cost.median, &cost.tail]);
                let mut cells = cost
                    .cells()
                    .map(|text| json!({ "text": text, "interval": null, "tone": "" }));
                for (at, point) in hints {
                    cells[at]["interval"] = json!(cost.interval(point));
                    cells[at]["tone"] = json!(if point.is_clear() { "clear" } else { "" });
                }
                cells[6]["tone"] =
                    json!(
                        cost.late
                            .map_or("", |it| if it > 0.0 { "missed" } else { "met" })
                    );
                cells
            });
            json!({
                "title": it.title(),
                "summary": it.summary(),
                "reasons": Vec::from_iter(reasons),
                "rows": Vec::from_iter(rows),
            })
        });
        let context = json!({ "header": self.header(), "parts": Vec::from_iter(parts), "method": self.method() });
        page::render(include_str!("verdict.html"), context)
    }
}

impl fmt::Display for Verdict {
    /// Writes no newline after the last line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let costs = self
            .mitigations
            .iter()
            .flat_map(|it| &it.costs)
            .map(Cost::cells);
        let rows = Vec::from_iter([self.header()].into_iter().chain(costs));
        let table = align(&rows);
        let mut rows = table.lines().map(|row| format!("  {row}"));
        let mut lines = Vec::from_iter(rows.next());
        for it in &self.mitigations {
            lines.push(format!("\n{}", wrap(&it.title(), WIDTH).join("\n")));
            lines.push(format!("  {}", wrap(&it.summary(), WIDTH - 2).join("\n  ")));
            lines.extend(rows.by_ref().take(it.costs.len()));
        }
        lines.push(String::new());
        lines.extend(wrap(&self.method(), WIDTH));
        f.write_str(&lines.join("\n"))
    }
}

impl Mitigation {
    fn title(&self) -> String {
        let against = self.against.as_ref().map(|it| format!(" against {it}"));
        let place = match (self.hardware, &self.host) {
            (Hardware::Emulated, _) => ", emulated: this says nothing about hardware".to_owned(),
            (_, Some(host)) => format!(", on the machine {host}"),
            (_, None) => String::new(),
        };
        printable(&format!(
            "{}{}{place}",
            self.variant,
            against.unwrap_or_default()
        ))
    }

    fn summary(&self) -> String {
        let effect = &self.effect;
        if let Some(reason) = &self.reason {
            return printable(&format!("Not measured: {reason}"));
        }
        if effect.changes_nothing {
            return "Changes nothing on this CPU that the audit can see.".to_owned();
        }
        let protects = Vec::from_iter(effect.protects.iter().map(Protection::words));
        let open = if self.against.is_none() {
            &effect.vulnerable[..]
        } else {
            &[]
        };
        let lists = [
            ("Protects from", &protects[..]),
            ("Protects less from", &effect.exposes),
            ("Changes", &effect.changes),
            ("Vulnerable to", open),
        ];
        let lists = lists.into_iter().filter(|it| !it.1.is_empty());
        let sentences =
            Vec::from_iter(lists.map(|(verb, items)| format!("{verb} {}.", items.join("; "))));
        match sentences.is_empty() {
            true if self.against.is_some() => "What it protects from is not known.".to_owned(),
            true => "Measured by itself.".to_owned(),
            false => printable(&sentences.join(" ")),
        }
    }
}

impl Protection {
    fn words(&self) -> String {
        let limits = [
            (self.partial, "in part"),
            (self.per_process, "these processes only"),
        ];
        let limits = limits
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1.to_owned());
        let details = Vec::from_iter(
            self.severity
                .map(|it| it.to_string())
                .into_iter()
                .chain(limits),
        );
        match details.is_empty() {
            true => self.name.clone(),
            false => format!("{} ({})", self.name, details.join(", ")),
        }
    }
}

impl Cost {
    fn cells(&self) -> [String; 7] {
        let parameters = self
            .parameters
            .iter()
            .map(|(name, value)| match name.as_str() {
                "platform" | "load" | "device" => format!(" {value}"),
                _ => format!(" {name}={value}"),
            });
        let level = |point: &Quantile| match (point.b, point.limit) {
            (Some(value), _) => quantity(value, &self.unit),
            (None, Some(Limit::AmongOverflows)) => "overflows".to_owned(),
            (None, _) => "too few".to_owned(),
        };
        let cost = |point: &Quantile| match point.diff {
            None => "-".to_owned(),
            Some(_) if point.low == Some(0.0) && point.high == Some(0.0) => "0".to_owned(),
            Some(diff) => self.signed(diff) + if point.is_clear() { "" } else { " ?" },
        };
        let deadline = match self.late.zip(self.late_at_most) {
            None => "-".to_owned(),
            Some((0.0, _)) => "met".to_owned(),
            Some((late, most)) if late == most => format!("missed {late} of {}", self.samples),
            Some((late, most)) => format!("missed {late} to {most} of {}", self.samples),
        };
        [
            format!("{}{}", self.workload, String::from_iter(parameters)),
            level(&self.median),
            cost(&self.median),
            format!("{} {}", shift::name(self.tail.q), level(&self.tail)),
            cost(&self.tail),
            quantity(self.max, &self.unit),
            deadline,
        ]
        .map(|cell| printable(&cell))
    }

    fn interval(&self, point: &Quantile) -> Option<String> {
        Some(format!(
            "{} to {}",
            self.signed(point.low?),
            self.signed(point.high?)
        ))
    }

    fn signed(&self, diff: f64) -> String {
        // The estimate between two tied bins can differ by a trace.
        let diff = (diff * 1e3).round() / 1e3 + 0.0;
        format!(
            "{}{}",
            if diff > 0.0 { "+" } else { "" },
            quantity(diff, &self.unit)
        )
    }
}

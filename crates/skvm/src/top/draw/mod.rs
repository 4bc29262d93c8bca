//! Lays the view out on a terminal of any size.

use ratatui::Frame;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use skvm_control::status::{IoCore, State, Status};

use super::columns::{self, Column};
use super::view::{Page, View};
use crate::audit::glance::Glance;
use crate::status::row::{Row, state_name};
use crate::status::words;
use crate::text::{count, printable, wrap};

type Lines = Vec<Line<'static>>;

/// One core's gauge, and the gap after it. Three fit 80 columns.
const CORE_WIDTH: usize = 26;
const BAR_WIDTH: u8 = 6;
/// What the chosen device's troubles may take up.
const DETAIL_LINES: usize = 2;
/// An age, and the gap after it.
const AGE_WIDTH: usize = 10;
/// Longer names are cut, so that the figures stay near them.
const MAX_NAME_WIDTH: usize = 48;

pub(super) fn all(frame: &mut Frame<'_>, view: &mut View) {
    let area = frame.area();
    let (width, height) = (usize::from(area.width), usize::from(area.height));
    let outage = view.outage();
    let mut lines = match view.has_daemon {
        true => head(view, width, height),
        false => vec![
            "skvm: a guard runs, but no daemon".bold().into(),
            safety(view),
        ],
    };
    // The last line is the keys'.
    let room = height.saturating_sub(lines.len() + 1);
    lines.extend(match view.shown() {
        Page::Devices => overview(view, area.width, room),
        Page::Decisions => {
            let decisions = decisions(&view.status, width);
            page(view, "Decisions", decisions, width, room)
        }
        Page::Guard => {
            let guard = guard(&view.status, width);
            page(view, "Guard", guard, width, room)
        }
        Page::Audit => {
            let findings = findings(view.audit.as_ref(), width);
            page(view, "Open findings", findings, width, room)
        }
        Page::Help => {
            let help = include_str!("help.txt").lines().map(Line::from);
            page(view, "Help", help.collect(), width, room)
        }
    });
    lines.resize(height.saturating_sub(1), Line::default());
    if let Some((outage, first)) = outage.zip(lines.first_mut()) {
        *first = Line::from(printable(&outage)).red().bold().reversed();
        for line in &mut lines[1..] {
            line.style = line.style.dim();
        }
    }
    lines.push(keys(view));
    frame.render_widget(Paragraph::new(lines), area);
}

/// The manager and the cores. The cores get at most a sixth of the height.
fn head(view: &View, width: usize, height: usize) -> Lines {
    let status = &view.status;
    let (manager, vcpus) = (words::manager(status), words::vcpus(status));
    let mut lines = vec![Line::from(vec![format!("skvm: {manager}").bold()])];
    if lines[0].width() + 4 + vcpus.len() <= width {
        lines[0].push_span(format!("    {vcpus}"));
    } else {
        lines.push(vcpus.into());
    }
    lines.push(safety(view));
    lines.extend(
        words::alarms(status)
            .into_iter()
            .map(|it| Line::from(it).red().bold()),
    );
    if status.io_cores.is_empty() {
        lines.push(words::no_cores(status).into());
    }
    let across = ((width + 1) / CORE_WIDTH).max(1);
    let room = across * (height / 6).max(1);
    let mut cores: Vec<_> = status.io_cores.iter().collect();
    let mut more = None;
    if cores.len() > room {
        cores.sort_by(|a, b| b.busy.total_cmp(&a.busy));
        more = Some(format!("and {} less busy", cores.len() + 1 - room).into());
        cores.truncate(room - 1);
    }
    cores.sort_by_key(|core| core.cpu);
    let rows = Row::all(status);
    let gauges: Vec<_> = cores
        .iter()
        .map(|core| gauge(core, &rows))
        .chain(more)
        .collect();
    lines.extend(
        gauges
            .chunks(across)
            .map(|gauges| Line::from(gauges.to_vec())),
    );
    lines
}

fn safety(view: &View) -> Line<'static> {
    let line = Line::from(words::safety(&view.status, view.audit.as_ref()));
    match view.audit.as_ref().is_some_and(Glance::is_grave) {
        true => line.yellow(),
        false => line,
    }
}

fn gauge(core: &IoCore, rows: &[Row<'_>]) -> Span<'static> {
    let is_lit = |step| f64::from(step) + 0.5 <= core.busy * f64::from(BAR_WIDTH);
    let bar: String = (0..BAR_WIDTH)
        .map(|step| if is_lit(step) { '|' } else { ' ' })
        .collect();
    let devices = rows
        .iter()
        .filter(|row| row.cpus.contains(&core.cpu))
        .count();
    let text = format!(
        "CPU{:<2}[{bar}{:>4}] {devices} dev",
        core.cpu.0,
        words::percent(core.busy)
    );
    let text = Span::from(format!("{text:CORE_WIDTH$}"));
    if core.busy < 0.9 {
        text.green()
    } else {
        text.yellow()
    }
}

fn rule(title: &str, width: usize) -> Line<'static> {
    Line::from(format!("{:─<width$}", format!("── {title} "))).cyan()
}

/// The devices, and below them as many decisions as they leave room for, but at least a few.
fn overview(view: &mut View, columns: u16, height: usize) -> Lines {
    let width = usize::from(columns);
    let mut decisions = decisions(&view.status, width);
    let (shown, name_room) = columns::fitting(columns);
    let (rows, chosen) = view.rows();
    // Two rules and the header.
    let room = height.saturating_sub(3 + DETAIL_LINES);
    let page_len = rows.len().min(room - decisions.len().min(room / 3)).max(1);
    let first = view
        .first_row
        .clamp((chosen + 1).saturating_sub(page_len), chosen);
    let first = first.min(rows.len().saturating_sub(page_len));

    let longest = rows.iter().map(|row| Span::from(row.name).width()).max();
    let name_width = longest
        .unwrap_or(0)
        .clamp(Column::Name.title().len() + 1, MAX_NAME_WIDTH);
    let name_width = name_width.min(name_room.into());
    let line = |cell: &dyn Fn(Column) -> String| {
        let cells = shown.iter().map(|&column| match column {
            Column::Name => fit(&cell(column), name_width, true),
            _ => fit(&cell(column), column.width().into(), column.is_words()),
        });
        Line::from(cells.collect::<Vec<_>>().join(" "))
    };
    let title = |column: Column| match (column == view.sort, column.is_words() == view.is_reversed)
    {
        (false, _) => column.title().to_owned(),
        (true, true) => format!("{}▼", column.title()),
        (true, false) => format!("{}▲", column.title()),
    };
    let mut lines = vec![
        rule(&census(&rows, first, page_len), width),
        line(&title).bold(),
    ];
    for (position, row) in rows.iter().enumerate().skip(first).take(page_len) {
        let line = line(&|column| column.cell(row)).style(colour(row));
        lines.push(if position == chosen {
            line.reversed()
        } else {
            line
        });
    }
    let detail = match rows.get(chosen).map(|row| (row.name, row.troubles())) {
        Some((name, troubles)) if troubles.is_empty() => format!("{name}: nothing lost"),
        Some((name, troubles)) => format!("{name}: {}", troubles.join("; ")),
        None if view.filter.is_empty() => words::NO_DEVICES.to_owned(),
        None => "No device has such a name. Esc shows all.".to_owned(),
    };
    lines.extend(wrap(&detail, width).into_iter().map(Line::from));
    lines.resize(2 + page_len + DETAIL_LINES, Line::default());
    lines.push(rule("Decisions", width));
    lines.append(&mut decisions);
    (view.columns, view.page_len, view.first_row) = (shown, page_len, first);
    lines
}

/// `Devices 1-12 of 1000: 2 running, 998 waiting`.
fn census(rows: &[Row<'_>], first: usize, page_len: usize) -> String {
    let states = [
        State::Failed,
        State::Paused,
        State::Running,
        State::Connected,
        State::Waiting,
    ];
    let counts = states.into_iter().filter_map(|state| {
        let count = rows.iter().filter(|row| row.state == state).count();
        (count > 0).then(|| format!("{count} {}", state_name(state)))
    });
    let counts = counts.collect::<Vec<_>>().join(", ");
    match rows.len() {
        0 => "Devices".to_owned(),
        all if all <= page_len => format!("{}: {counts}", count(all, "device")),
        all => format!(
            "Devices {}-{} of {all}: {counts}",
            first + 1,
            first + page_len
        ),
    }
}

fn colour(row: &Row<'_>) -> Style {
    match row.state {
        State::Failed | State::Paused => Style::new().red(),
        _ if row.loss_rate() > 0.0 => Style::new().yellow(),
        _ => Style::new(),
    }
}

/// `text` in exactly `width` cells. It is cut in the middle, since names often differ at the end.
fn fit(text: &str, width: usize, is_left: bool) -> String {
    let cells = |text: &str| Span::from(text).width();
    let (mut fitted, chars) = (text.to_owned(), Vec::from_iter(text.chars()));
    let mut kept = width.min(chars.len());
    while cells(&fitted) > width && kept > 0 {
        kept -= 1;
        let (start, end) = (&chars[..kept / 2], &chars[chars.len() - kept.div_ceil(2)..]);
        fitted = start.iter().chain(&['…']).chain(end).collect();
    }
    let padding = " ".repeat(width.saturating_sub(cells(&fitted)));
    if is_left {
        fitted + &padding
    } else {
        padding + &fitted
    }
}

/// Newest first, each with its whole reason.
fn decisions(status: &Status, width: usize) -> Lines {
    let mut lines = Lines::new();
    for decision in status.manager.decisions.iter().rev() {
        let mut age = words::age(decision);
        for part in wrap(&words::decision(decision), width.saturating_sub(AGE_WIDTH)) {
            let age = format!("{:>1$}  ", std::mem::take(&mut age), AGE_WIDTH - 2);
            lines.push(Line::from(vec![age.dim(), part.into()]));
        }
    }
    if lines.is_empty() {
        lines.push("None yet.".into());
    }
    lines
}

/// What it watches and does, and all its events, newest first.
fn guard(status: &Status, width: usize) -> Lines {
    let Some(report) = &status.guard else {
        return vec!["No guard runs; `skvm guard run` starts one.".into()];
    };
    as_lines(&crate::guard::status::text_with(report, usize::MAX), width)
}

fn findings(audit: Option<&Glance>, width: usize) -> Lines {
    let text = match audit.map(|it| it.text(usize::MAX)) {
        None => "The host has not been audited.".to_owned(),
        Some(text) if text.is_empty() => "None.".to_owned(),
        Some(text) => text,
    };
    as_lines(&text, width)
}

/// Lines that fit stay as they are, so that tables keep their columns.
fn as_lines(text: &str, width: usize) -> Lines {
    let parts = |line: &str| match Span::from(line).width() <= width {
        true => vec![line.to_owned()],
        false => wrap(line, width),
    };
    text.lines().flat_map(parts).map(Line::from).collect()
}

/// A page of text that scrolls.
fn page(view: &mut View, title: &str, text: Lines, width: usize, height: usize) -> Lines {
    view.page_len = height.saturating_sub(1).max(1);
    view.first_line = view
        .first_line
        .min(text.len().saturating_sub(view.page_len));
    let text = text.into_iter().skip(view.first_line);
    [rule(title, width)].into_iter().chain(text).collect()
}

fn keys(view: &View) -> Line<'static> {
    let filter = printable(&view.filter);
    if view.is_typing {
        return format!("Names with: {filter}_    Enter keep  Esc clear")
            .reversed()
            .into();
    }
    let mut line = Line::default();
    if view.is_paused {
        line.extend(["PAUSED".yellow().reversed(), "  ".into()]);
    }
    if !filter.is_empty() {
        line.extend([format!("/{filter}").yellow().reversed(), "  ".into()]);
    }
    let keys: &[_] = match view.shown() {
        Page::Guard if !view.has_daemon => &[
            ("q", "quit"),
            ("↑↓", "scroll"),
            ("a", "audit"),
            ("Space", "pause"),
        ],
        Page::Devices => &[
            ("q", "quit"),
            ("?", "help"),
            ("↑↓", "choose"),
            ("←→", "sort"),
            ("/", "find"),
            ("d", "decisions"),
            ("e", "guard"),
            ("a", "audit"),
        ],
        Page::Decisions | Page::Guard | Page::Audit | Page::Help => {
            &[("q", "quit"), ("Esc", "back"), ("↑↓", "scroll")]
        }
    };
    for &(key, action) in keys {
        line.extend([key.bold(), format!(" {action}  ").into()]);
    }
    line
}

#[cfg(test)]
mod tests;

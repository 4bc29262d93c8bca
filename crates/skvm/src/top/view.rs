//! What is on show, and what the keys do to that.

use std::time::{Duration, Instant};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use skvm_control::client;
use skvm_control::guard::Report;
use skvm_control::status::Status;

use super::columns::Column;
use crate::audit::glance::Glance;
use crate::status::row::Row;

/// How much later than due an answer is called late.
const GRACE: Duration = Duration::from_secs(2);
const MAX_FILTER_LEN: usize = 40;

/// Who has answered. A daemon's status has its guard's report too.
pub(super) enum Answer {
    Daemon(Box<Status>),
    Guard(Box<Report>),
}

/// What the main loop does after some news.
pub(super) enum Next {
    Draw,
    Suspend,
    Quit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Page {
    Devices,
    Decisions,
    Guard,
    Audit,
    Help,
}

pub(super) struct View {
    /// Without a daemon, it holds only the guard's report.
    pub status: Status,
    pub has_daemon: bool,
    pub audit: Option<Glance>,
    pub page: Page,
    /// The columns and the number of lines that were last drawn, for the keys to step through.
    pub columns: &'static [Column],
    pub page_len: usize,
    pub sort: Column,
    pub is_reversed: bool,
    pub filter: String,
    pub is_typing: bool,
    pub is_paused: bool,
    /// The first line on show, of the devices and of the other pages.
    pub first_row: usize,
    pub first_line: usize,
    /// The kind and name of the chosen device. Without one, the top row is.
    chosen: Option<(&'static str, String)>,
    answered: Instant,
    interval: Duration,
    error: Option<client::Error>,
}

impl View {
    pub fn new(answer: Answer, interval: Duration) -> Self {
        let mut view = Self {
            status: Status::default(),
            has_daemon: false,
            audit: None,
            page: Page::Devices,
            columns: &[Column::Name],
            page_len: 1,
            sort: Column::Busy,
            is_reversed: false,
            filter: String::new(),
            is_typing: false,
            is_paused: false,
            first_row: 0,
            first_line: 0,
            chosen: None,
            answered: Instant::now(),
            interval,
            error: None,
        };
        view.update(Ok(answer));
        view
    }

    pub fn update(&mut self, answer: Result<Answer, client::Error>) -> Next {
        match answer {
            Ok(answer) => {
                (self.answered, self.error) = (Instant::now(), None);
                if !self.is_paused {
                    (self.has_daemon, self.status) = match answer {
                        Answer::Daemon(status) => (true, *status),
                        Answer::Guard(report) => (
                            false,
                            Status {
                                guard: Some(*report),
                                ..Status::default()
                            },
                        ),
                    };
                }
            }
            Err(error) => self.error = Some(error),
        }
        Next::Draw
    }

    /// The page on show. A guard alone has no devices, and no decisions.
    pub fn shown(&self) -> Page {
        match self.page {
            Page::Devices | Page::Decisions if !self.has_daemon => Page::Guard,
            page => page,
        }
    }

    /// Why the figures are old, if they are.
    pub fn outage(&self) -> Option<String> {
        let age = self.answered.elapsed();
        let why = match &self.error {
            Some(client::Error::NotRunning(_)) if !self.has_daemon => {
                "The guard has stopped; waiting for it".to_owned()
            }
            Some(client::Error::NotRunning(_)) => {
                "The daemon has stopped; waiting for it".to_owned()
            }
            Some(error) => format!("No status: {error}"),
            None if age > self.interval + GRACE => "The daemon does not answer".to_owned(),
            None => return None,
        };
        Some(format!("{why}. These figures are {}s old.", age.as_secs()))
    }

    /// The devices that pass the filter, in order, and the position of the chosen one.
    pub fn rows(&self) -> (Vec<Row<'_>>, usize) {
        let filter = self.filter.to_lowercase();
        let mut rows = Row::all(&self.status);
        rows.retain(|row| row.name.to_lowercase().contains(&filter));
        rows.sort_by(|a, b| self.sort.compare(a, b));
        if self.is_reversed {
            rows.reverse();
        }
        let chosen = self.chosen.as_ref().map(|(kind, name)| (*kind, &**name));
        let position = rows
            .iter()
            .position(|row| Some((row.kind, row.name)) == chosen);
        (rows, position.unwrap_or(0))
    }

    pub fn press(&mut self, key: KeyEvent) -> Next {
        use KeyCode::{
            BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right,
            Tab, Up,
        };
        let page = isize::try_from(self.page_len).unwrap_or(1);
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            Char('c') if has_control => return Next::Quit,
            Char('z') if has_control => return Next::Suspend,
            Char(_) if has_control => {}
            Char(c) if self.is_typing => {
                self.filter
                    .extend((self.filter.len() < MAX_FILTER_LEN).then_some(c));
            }
            Backspace if self.is_typing => drop(self.filter.pop()),
            Enter => self.is_typing = false,
            Esc if self.page != Page::Devices => self.page = Page::Devices,
            Esc => (self.filter, self.is_typing) = (String::new(), false),
            Char('q' | 'Q') => return Next::Quit,
            Char('/') if self.has_daemon => (self.page, self.is_typing) = (Page::Devices, true),
            Char('?' | 'h') | KeyCode::F(1) => self.toggle(Page::Help),
            Char('d') => self.toggle(Page::Decisions),
            Char('a') => self.toggle(Page::Audit),
            Char('e') => self.toggle(Page::Guard),
            Char(' ' | 'p') => self.is_paused ^= true,
            Char('r') => (self.is_reversed, self.chosen) = (!self.is_reversed, None),
            Right | Tab | Char('>' | 's') => self.sort_by_next(1),
            Left | BackTab | Char('<' | 'S') => self.sort_by_next(self.columns.len() - 1),
            Down | Char('j') => self.scroll(1),
            Up | Char('k') => self.scroll(-1),
            PageDown => self.scroll(page),
            PageUp => self.scroll(-page),
            End | Char('G') => self.scroll(isize::MAX),
            Home | Char('g') => self.scroll(isize::MIN),
            _ => {}
        }
        Next::Draw
    }

    fn toggle(&mut self, page: Page) {
        self.page = if self.page == page {
            Page::Devices
        } else {
            page
        };
        self.first_line = 0;
    }

    fn sort_by_next(&mut self, step: usize) {
        let position = self.columns.iter().position(|&it| it == self.sort);
        self.sort = self.columns[position.map_or(0, |it| (it + step) % self.columns.len())];
        (self.is_reversed, self.chosen) = (false, None);
    }

    fn scroll(&mut self, lines: isize) {
        if self.shown() != Page::Devices {
            self.first_line = self.first_line.saturating_add_signed(lines);
            return;
        }
        let (rows, position) = self.rows();
        let position = position.saturating_add_signed(lines);
        let row = rows.get(position).or(rows.last()).filter(|_| position > 0);
        self.chosen = row.map(|row| (row.kind, row.name.to_owned()));
    }
}

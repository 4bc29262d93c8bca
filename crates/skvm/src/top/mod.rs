//! `skvm top`: the status, live, on a whole terminal.

mod columns;
mod draw;
mod screen;
mod view;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{env, thread};

use ratatui::crossterm::event::{self, Event, KeyEvent};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use skvm_control::client;
use skvm_control::guard::Report;

use self::screen::Screen;
use self::view::{Answer, Next, View};
use crate::audit::glance::Glance;
use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::{output, status};

/// The screen is drawn this often even without news, so that ages go on.
const REDRAW: Duration = Duration::from_secs(1);
/// The time between two audits.
const AUDIT: Duration = Duration::from_secs(10);

/// Watch the I/O cores, the devices, the manager, the guard and the open findings, live
///
/// It shows each device's rates, losses and queueing delay over the last second, and why the
/// manager did what it did. Press ? for the keys and the columns, and q to quit. If the daemon
/// stops, it waits for the next one. Where only `skvm guard run` runs, it shows that. Without a
/// terminal it prints what `skvm status` does, once.
#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    config: ConfigFile,
    /// The time between two updates, from 0.1 to 3600
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// Do not audit the host for open findings
    #[arg(long)]
    no_audit: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.1..=3600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number of seconds from 0.1 to 3600, such as 0.5"),
    }
}

/// What the main loop wakes for.
enum News {
    Answer(Box<Result<Answer, client::Error>>),
    Audit(Glance),
    Key(KeyEvent),
    Resize,
    Signal(i32),
}

impl Command {
    /// Shows the status until the operator quits.
    pub fn run(self) -> Result<(), Failure> {
        let control = self.config.control_socket()?;
        let answer = ask(&control)?;
        let audited = (!self.no_audit).then_some(self.config.path);
        if !io::stdout().is_terminal() || env::var_os("TERM").is_some_and(|it| it == "dumb") {
            let audit = audited.as_deref().map(Glance::take);
            return output::print(match &answer {
                Answer::Daemon(status) => status::text(status, audit.as_ref()),
                Answer::Guard(report) => status::text_without_daemon(report, audit.as_ref()),
            });
        }
        watch(
            View::new(answer, self.interval),
            control,
            audited,
            self.interval,
        )
        .map_err(|error| {
            Failure::failed(format!(
                "cannot use the terminal: {error}; try `skvm status`"
            ))
        })
    }
}

fn ask(control: &Path) -> Result<Answer, client::Error> {
    match client::status(control) {
        Err(error @ client::Error::NotRunning(_)) => control
            .parent()
            .and_then(Report::read)
            .map(|it| Answer::Guard(it.into()))
            .ok_or(error),
        outcome => outcome.map(|it| Answer::Daemon(it.into())),
    }
}

/// `audited` is the config, if the host is to be audited.
fn watch(
    mut view: View,
    control: PathBuf,
    audited: Option<PathBuf>,
    interval: Duration,
) -> io::Result<()> {
    // Each source has a thread, so that a daemon that hangs cannot hold up the keys.
    let (sender, news) = mpsc::sync_channel(1);
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    let mut screen = Screen::enter()?;
    feed(&sender, move || signals.forever().next().map(News::Signal))?;
    feed(&sender, move || {
        thread::sleep(interval);
        Some(News::Answer(ask(&control).into()))
    })?;
    let mut pause = Duration::ZERO;
    feed(&sender, move || {
        thread::sleep(std::mem::replace(&mut pause, AUDIT));
        Some(News::Audit(Glance::take(audited.as_ref()?)))
    })?;
    feed(&sender, || match event::read() {
        Ok(Event::Key(key)) => Some(News::Key(key)),
        Ok(_) => Some(News::Resize),
        Err(_) => Some(News::Signal(SIGHUP)),
    })?;
    loop {
        screen.draw(|frame| draw::all(frame, &mut view))?;
        let next = match news.recv_timeout(REDRAW) {
            Ok(News::Answer(answer)) => view.update(*answer),
            Ok(News::Audit(audit)) => {
                view.audit = Some(audit);
                Next::Draw
            }
            Ok(News::Key(key)) => view.press(key),
            Ok(News::Signal(SIGTSTP)) => Next::Suspend,
            Ok(News::Signal(_)) => Next::Quit,
            Ok(News::Resize) | Err(_) => Next::Draw,
        };
        match next {
            Next::Draw => {}
            Next::Quit => return Ok(()),
            Next::Suspend => {
                drop(screen);
                signal_hook::low_level::raise(SIGSTOP)?;
                screen = Screen::enter()?;
            }
        }
    }
}

/// Sends what `next` gives, again and again, from a thread of its own.
fn feed(
    sender: &SyncSender<News>,
    mut next: impl FnMut() -> Option<News> + Send + 'static,
) -> io::Result<()> {
    let sender = sender.clone();
    let work = move || while next().is_some_and(|news| sender.send(news).is_ok()) {};
    thread::Builder::new().spawn(work).map(drop)
}

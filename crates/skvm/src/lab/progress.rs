//! How far a campaign has come, on standard error: a bar on a terminal, plain lines elsewhere.

use indicatif::{ProgressBar, ProgressStyle};
use skvm_display::text::{count, printable};
use skvm_lab::report::words;
use skvm_lab::run::Event;

use crate::output;

const STEPS: u32 = 100;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "{bar:24.cyan/dim} {percent:>3}% {prefix}  {wide_msg:.dim}",
        );
        Self(ProgressBar::new(STEPS.into()).with_style(style.expect("the template is valid")))
    }

    pub fn show(&self, event: Event) {
        match event {
            Event::Begun {
                campaign,
                resumed: None,
            } => self.say(&format!("Campaign {campaign} begins")),
            Event::Begun {
                campaign,
                resumed: Some(runs),
            } => {
                self.say(&format!(
                    "Campaign {campaign} resumes, with {} stored; --fresh would start anew",
                    count(runs, "run")
                ));
            }
            Event::Progress {
                share,
                left,
                activity,
            } => {
                let percent = (0..STEPS)
                    .take_while(|&step| f64::from(step + 1) <= share * f64::from(STEPS))
                    .count();
                let left = format!("about {} left", words::duration(left.as_secs_f64()));
                if self.0.is_hidden() {
                    self.say(&format!("{percent:>3}%, {left}: {activity}"));
                }
                self.0.set_prefix(left);
                self.0.set_position(percent as u64);
                self.0.set_message(printable(activity));
            }
            Event::Remark(text) => self.say(text),
        }
    }

    fn say(&self, text: &str) {
        self.0.suspend(|| output::tell(printable(text)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

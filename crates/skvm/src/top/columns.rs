//! The columns of the table of devices: what each shows, how it sorts, and when it fits.

use std::cmp::Ordering;

use skvm_control::status::State as Health;

use crate::status::row::{Row, state_name};
use crate::status::words::{amount, delay, percent};

/// The least room that names get before a column is left out.
const MIN_NAME_WIDTH: u16 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Name,
    Kind,
    State,
    Cpu,
    Rings,
    Rx,
    Tx,
    Bytes,
    RxBytes,
    TxBytes,
    LossRate,
    Lost,
    Busy,
    Delay,
}

use Column::*;

/// Each choice of columns, the widest first.
const CHOICES: [&[Column]; 5] = [
    &[
        Name, Kind, State, Cpu, Rings, Rx, Tx, RxBytes, TxBytes, LossRate, Lost, Busy, Delay,
    ],
    &[Name, Kind, State, Cpu, Rx, Tx, Bytes, LossRate, Busy, Delay],
    &[Name, State, Rx, Tx, LossRate, Delay],
    &[Name, Rx, Tx, LossRate, Delay],
    &[Name, Rx, Tx],
];

/// The columns for a terminal of `width`, and the room that they leave for names.
pub(super) fn fitting(width: u16) -> (&'static [Column], u16) {
    let choices = CHOICES.map(|columns| {
        let others: u16 = columns[1..].iter().map(|column| column.width() + 1).sum();
        (columns, width.saturating_sub(others))
    });
    let fit = choices.iter().find(|(_, rest)| *rest >= MIN_NAME_WIDTH);
    *fit.unwrap_or(&choices[CHOICES.len() - 1])
}

impl Column {
    pub fn title(self) -> &'static str {
        self.layout().0
    }

    /// Its width, with room for the mark of the sorted column. Names get what is left.
    pub fn width(self) -> u16 {
        self.layout().1
    }

    fn layout(self) -> (&'static str, u16) {
        match self {
            Name => ("DEVICE", 0),
            Kind => ("KIND", 6),
            State => ("STATE", 9),
            Cpu => ("CPU", 6),
            Rings => ("RINGS", 9),
            Rx => ("RX/s", 5),
            Tx => ("TX/s", 5),
            Bytes => ("B/s", 5),
            RxBytes => ("RX B/s", 7),
            TxBytes => ("TX B/s", 7),
            LossRate => ("LOST/s", 7),
            Lost => ("LOST", 5),
            Busy => ("BUSY", 5),
            Delay => ("DELAY", 6),
        }
    }

    /// Words go to the left, and sort upwards. Figures go to the right, and sort downwards.
    pub fn is_words(self) -> bool {
        matches!(self, Name | Kind | State | Cpu | Rings)
    }

    pub fn cell(self, row: &Row<'_>) -> String {
        match self {
            Name => crate::text::printable(row.name),
            Kind => row.kind.to_owned(),
            State if row.service.limited && row.state == Health::Running => "limited".to_owned(),
            State => state_name(row.state).to_owned(),
            Cpu => row.place(),
            Rings => row.rings(),
            Busy => percent(row.service.busy),
            Delay => delay(row.service.delay_us),
            _ => amount(self.figure(row)),
        }
    }

    fn figure(self, row: &Row<'_>) -> f64 {
        match self {
            Rx => row.rates()[0],
            Tx => row.rates()[1],
            Bytes => row.byte_rates().iter().sum(),
            RxBytes => row.byte_rates()[0],
            TxBytes => row.byte_rates()[1],
            LossRate => row.loss_rate(),
            Lost => row.lost() as f64,
            Busy => row.service.busy,
            Delay => row.service.delay_us.unwrap_or(-1.0),
            Name | Kind | State | Cpu | Rings => 0.0,
        }
    }

    /// Equal rows go by their state, so that what has failed is not lost among idle devices.
    pub fn compare(self, a: &Row<'_>, b: &Row<'_>) -> Ordering {
        let urgency = |row: &Row<'_>| match row.state {
            Health::Failed | Health::Paused => 0,
            Health::Running => 1,
            Health::Connected => 2,
            Health::Waiting => 3,
        };
        let own = match self {
            Name => a.name.cmp(b.name),
            Kind => a.kind.cmp(b.kind),
            Cpu => (a.cpus.is_empty(), a.cpus).cmp(&(b.cpus.is_empty(), b.cpus)),
            Rings => b.rings().cmp(&a.rings()),
            _ => self.figure(b).total_cmp(&self.figure(a)),
        };
        own.then(urgency(a).cmp(&urgency(b)))
    }
}

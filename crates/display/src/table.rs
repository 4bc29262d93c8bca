//! Text in aligned columns.

use std::fmt::{self, Display};

/// A header and rows. A column whose cells are all numbers is aligned to the right.
pub struct Table<const COLUMNS: usize> {
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    /// A table with no rows yet.
    pub fn new(header: [&str; COLUMNS]) -> Self {
        Self {
            rows: vec![header.map(str::to_owned)],
        }
    }

    /// Adds a row. A cell with no value is `-`.
    pub fn row(&mut self, cells: [&dyn Display; COLUMNS]) {
        self.rows.push(cells.map(ToString::to_string));
    }
}

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    /// Writes no newline after the last row.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&align(&self.rows))
    }
}

/// The same for a header and rows whose length, the same for all, is not known beforehand.
pub fn align(rows: &[impl AsRef<[String]>]) -> String {
    let columns = rows.first().map_or(0, |header| header.as_ref().len());
    let layout = Vec::from_iter((0..columns).map(|column| {
        let cells = rows.iter().map(|row| &row.as_ref()[column]);
        let width = cells.clone().map(|cell| cell.chars().count()).max();
        let mut values = cells.skip(1).filter(|cell| *cell != "-").peekable();
        let numbers = values.peek().is_some() && values.all(|cell| is_number(cell));
        (width.unwrap_or(0), numbers)
    }));
    let lines = rows.iter().map(|row| {
        let cells = row.as_ref().iter().zip(&layout);
        let cells = cells.map(|(cell, layout)| match *layout {
            (width, true) => format!("{cell:>width$}  "),
            (width, false) => format!("{cell:<width$}  "),
        });
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// An IP address is none.
fn is_number(cell: &str) -> bool {
    let cell = cell.strip_prefix(['+', '-']).unwrap_or(cell);
    cell.starts_with(|c: char| c.is_ascii_digit()) && cell.matches('.').count() < 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_align_right_and_words_left() {
        let mut table = Table::new(["NAME", "N", "STATE"]);
        table.row([&"é", &1000, &"up"]);
        table.row([&"longer", &"-", &"down"]);
        let lines = [
            "NAME       N  STATE",
            "é       1000  up",
            "longer     -  down",
        ];
        assert_eq!(table.to_string(), lines.join("\n"));
    }
}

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
        let layout: [_; COLUMNS] = std::array::from_fn(|column| {
            let cells = self.rows.iter().map(|row| &row[column]);
            let width = cells.clone().map(|cell| cell.chars().count()).max();
            let mut values = cells.skip(1).filter(|cell| *cell != "-").peekable();
            let numbers = values.peek().is_some()
                && values.all(|cell| is_number(cell));
            (width.unwrap_or(0), numbers)
        });
        let lines = self.rows.iter().map(|row| {
            let cells = row.iter().zip(layout).map(|(cell, layout)| match layout {
                (width, true) => format!("{cell:>width$}  "),
                (width, false) => format!("{cell:<width$}  "),
            });
            cells.collect::<String>().trim_end().to_owned()
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

/// An IP address is none.
fn is_number(cell: &str) -> bool {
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

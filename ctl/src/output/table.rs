//! Columns as kubectl prints them: no rules, so that `grep` and `awk` work.

use std::fmt::{self, Display};

use super::style::{Tone, printable};

const GAP: usize = 3;

pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self { rows: vec![headings.iter().map(|heading| Tone::Strong.paint(heading)).collect()] }
    }

    /// An empty cell is shown as `-`.
    pub fn row(&mut self, cells: &[&dyn Display]) {
        let text = |cell: &&dyn Display| Some(cell.to_string().replace('\n', "\\n")).filter(|text| !text.is_empty());
        self.rows.push(cells.iter().map(|cell| text(cell).unwrap_or_else(|| "-".to_owned())).collect());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |cell: &String| printable(cell, false).chars().count();
        let widest = |column| self.rows.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.rows[0].len()).map(widest).collect();
        for row in &self.rows {
            let mut padding = 0;
            for (cell, widest) in row.iter().zip(&widths) {
                write!(f, "{}{cell}", " ".repeat(padding))?;
                padding = widest - width(cell) + GAP;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let mut table = Table::new(&["NAME", "N"]);
        table.row(&[&Tone::Bad.paint("é"), &1]);
        table.row(&[&"a\nb\t", &""]);
        assert_eq!(printable(&table, false), "NAME     N\né        1\na\\nb\\t   -\n");
    }
}

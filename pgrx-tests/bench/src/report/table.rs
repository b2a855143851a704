//! A Markdown table under a title, padded so that it reads well in a terminal too.

use std::fmt;
use std::iter::once;

pub struct Table {
    title: String,
    /// The first row is the header, and the first column the labels.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, columns: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self {
            title: title.to_owned(),
            rows: Vec::new(),
        };
        table.row("", columns);
        table
    }

    pub fn row(&mut self, label: &str, cells: impl IntoIterator<Item = impl ToString>) {
        let cells = cells.into_iter().map(|cell| cell.to_string());
        self.rows
            .push(once(label.to_owned()).chain(cells).collect());
    }

    /// The table without its title.
    pub fn grid(&self) -> String {
        let widths = Vec::from_iter((0..self.rows[0].len()).map(|column| self.width(column)));
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        let line = |row: &Vec<String>| {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("| {cell:width$} "));
            String::from_iter(cells) + "|\n"
        };
        let rows = [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]);
        rows.map(line).collect()
    }

    fn width(&self, column: usize) -> usize {
        self.rows
            .iter()
            .map(|row| row[column].chars().count())
            .fold(3, usize::max)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "**{}**\n\n{}", self.title, self.grid())
    }
}

//! A query's rows as an aligned table.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::words;
use crate::database::{Database, Error};
use crate::visible;

/// A column's heading, and the SQL expression for its cells.
pub enum Column {
    Text(&'static str, &'static str),
    /// A `timestamptz`, said from the server's present.
    Moment(&'static str, &'static str),
    /// An `interval`.
    Span(&'static str, &'static str),
    /// An error of many lines.
    Gist(&'static str, &'static str),
}

impl Column {
    fn heading(&self) -> &str {
        let (Self::Text(it, _) | Self::Moment(it, _) | Self::Span(it, _) | Self::Gist(it, _)) =
            self;
        it
    }

    fn sql(&self) -> String {
        match self {
            Self::Text(_, it) | Self::Gist(_, it) => format!("({it})::text"),
            // Infinite moments cannot be subtracted.
            Self::Moment(_, it) => {
                format!("(extract(epoch FROM {it}) - extract(epoch FROM now()))::text")
            }
            Self::Span(_, it) => format!("extract(epoch FROM {it})::text"),
        }
    }

    fn cell(&self, value: &str) -> String {
        visible::text(&match (self, value.parse()) {
            (Self::Moment(..), Ok(seconds)) => words::moment(seconds),
            (Self::Span(..), Ok(seconds)) => words::span(seconds),
            (Self::Gist(..), _) => words::gist(value),
            _ => value.into(),
        })
    }
}

/// The table of `SELECT columns FROM rest`, less its empty columns. None if there are no rows.
pub fn query(
    database: &mut Database,
    columns: &[Column],
    rest: &str,
    arguments: &[Option<String>],
) -> Result<Option<String>, Error> {
    let cells = Vec::from_iter(columns.iter().map(Column::sql)).join(", ");
    let sql = format!("SELECT to_json(ARRAY(SELECT json_build_array({cells}) FROM {rest}))");
    let rows: Value = database.call(&sql, arguments)?.get(0).unwrap_or_default();
    let Some(rows) = rows.as_array().filter(|rows| !rows.is_empty()) else {
        return Ok(None);
    };
    let mut lines = vec![Vec::new(); rows.len() + 1];
    for (index, column) in columns.iter().enumerate() {
        if rows.iter().all(|row| row[index].is_null()) {
            continue;
        }
        let cells = rows.iter().map(|row| row[index].as_str());
        let cells = cells.map(|value| value.map_or("-".into(), |it| column.cell(it)));
        let cells = [column.heading().to_owned()].into_iter().chain(cells);
        for (line, cell) in lines.iter_mut().zip(cells) {
            line.push(cell);
        }
    }
    Ok(Some(align(&lines)))
}

/// The text of rows that have the same number of cells.
pub fn align(rows: &[Vec<String>]) -> String {
    let mut lines = vec![String::new(); rows.len()];
    for index in 0..rows.first().map_or(0, Vec::len) {
        let cells = rows.iter().map(|row| &row[index]);
        let width = cells.clone().map(|it| it.width()).max().unwrap_or_default();
        for (line, cell) in lines.iter_mut().zip(cells) {
            line.extend([cell.as_str(), &" ".repeat(width - cell.width() + 2)]);
        }
    }
    lines.iter().flat_map(|it| [it.trim_end(), "\n"]).collect()
}

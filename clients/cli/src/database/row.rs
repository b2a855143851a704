//! What a call returns.

use std::str::FromStr;

/// The values of a row, as text.
pub struct Row(pub(super) Vec<Option<String>>);

impl Row {
    /// None for NULL.
    pub fn get<T: FromStr>(&self, column: usize) -> Option<T> {
        self.0.get(column)?.as_ref()?.parse().ok()
    }

    pub fn is_true(&self, column: usize) -> bool {
        self.get(column) == Some('t')
    }
}

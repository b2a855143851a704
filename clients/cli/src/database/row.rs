//! What a call returns.

use std::str::FromStr;

use crate::clock::Moment;

pub struct Row {
    pub(super) values: Vec<Option<String>>,
    /// When the call was sent. A lease that it granted or renewed began later.
    pub sent: Moment,
}

impl Row {
    /// The rows that the first column holds, as a JSON array of arrays.
    pub fn unnest(&self) -> Vec<Self> {
        let rows = serde_json::from_str(&self.get::<String>(0).unwrap_or_default());
        let rows: Vec<Vec<Option<String>>> = rows.unwrap_or_default();
        let sent = self.sent;
        Vec::from_iter(rows.into_iter().map(|values| Self { values, sent }))
    }

    /// None for NULL.
    pub fn get<T: FromStr>(&self, column: usize) -> Option<T> {
        self.values.get(column)?.as_ref()?.parse().ok()
    }

    pub fn is_true(&self, column: usize) -> bool {
        self.get(column) == Some('t')
    }
}

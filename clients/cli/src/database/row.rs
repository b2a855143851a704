//! What a call returns.

use std::str::FromStr;

use crate::clock::Moment;

pub struct Row {
    pub(super) values: Vec<Option<String>>,
    /// When the call was sent. A lease that it granted or renewed began later.
    pub sent: Moment,
}

impl Row {
    /// None for NULL.
    pub fn get<T: FromStr>(&self, column: usize) -> Option<T> {
        self.values.get(column)?.as_ref()?.parse().ok()
    }

    pub fn is_true(&self, column: usize) -> bool {
        self.get(column) == Some('t')
    }
}

//! The table behind `beehive_history`.
//!
//! Rows are numbered in turn, so that keeping the latest few needs no count. A rollback may leave a
//! gap, which counts as a row. The numbering and every deletion happen under the table's one mutex.

use beehive_rules::inspection::past::PastHold;
use beehive_rules::{Micros, RowId};

use super::columns::columns;
use super::table_wait;
use crate::pg::catalog::Definition;
use crate::pg::columns::Columns;
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::row::Row;
use crate::pg::scan::{Key, View};
use crate::pg::table::{Access, Table};
use crate::pg::value::{Type, Value};

columns! {
    Place: Int8,
    Token: Int8,
    AcquiredAt: Timestamp,
    EndedAt: Timestamp,
    Waited: Interval,
    Name: Text,
    Node: Text,
    Thread: Text,
    Mode: Text,
    Outcome: Text,
    Description: Text,
}

static TABLE: Definition = Definition::new(c"past_holds", TYPES)
    .storing_plainly(&[Column::Name as usize])
    .indexed_by(&[&BY_PLACE]);
/// Each row's place is one below that of the row before it, so the latest comes first.
static BY_PLACE: Definition =
    Definition::new(c"past_holds_by_place", &[Type::Int8]).on(&[Column::Place as usize]);

/// What the cleanup reads of a row.
pub struct Age {
    pub id: RowId,
    pub place: i64,
    pub ended_at: Micros,
    is_settled: bool,
}

fn age(row: &Row) -> Age {
    Age {
        id: row.id,
        place: get(row, Column::Place),
        ended_at: get(row, Column::EndedAt),
        is_settled: row.uncommitted.is_none(),
    }
}

/// The open table.
pub struct PastHolds(Table);

impl PastHolds {
    pub fn open() -> Self {
        let wait = table_wait::later(Access::Write);
        Self(Table::open(&TABLE, Access::Write, wait))
    }

    /// None if that would have to wait for a maintenance command.
    pub fn open_at_once() -> Option<Self> {
        Table::open_at_once(&TABLE).map(Self)
    }

    /// Adds a row, and deletes the one that it pushes out of the latest `most`. Answers whether there
    /// was such a row.
    pub fn add(&self, name: &str, past: &PastHold, description: Option<&str>, most: i64) -> bool {
        let hold = past.hold;
        let _alone = Mutex::lock(Subject::PastHolds);
        let place = self.latest_place().saturating_sub(1);
        self.0.insert(|columns| {
            let thread = Some(&*hold.holder.thread).filter(|it| !it.is_empty());
            set(columns, Column::Place, place);
            set(columns, Column::Token, hold.token);
            set(columns, Column::AcquiredAt, Value::Timestamp(hold.since));
            set(columns, Column::EndedAt, Value::Timestamp(past.ended_at));
            set(columns, Column::Waited, Value::Duration(past.waited()));
            set(columns, Column::Name, name);
            set(columns, Column::Node, &*hold.holder.node);
            set(columns, Column::Thread, thread);
            set(columns, Column::Mode, hold.mode().word());
            set(columns, Column::Outcome, past.end.word());
            set(columns, Column::Description, description);
        });
        let keys = [Key::Equal(0, place.saturating_add(most).into())];
        let oldest = self.0.search(&BY_PLACE, &keys, View::Dirty, age).next();
        oldest.is_some_and(|row| self.delete(&row))
    }

    /// The place of the latest row. That may be a deleted one, so that the search never has to pass
    /// over the rows that an old snapshot keeps.
    pub fn latest_place(&self) -> i64 {
        let mut rows = self.0.search(&BY_PLACE, &[], View::Recent, age);
        rows.next().map_or(0, |row| row.place)
    }

    pub fn blocks(&self) -> u32 {
        self.0.blocks()
    }

    /// The rows of `count` blocks from `first`.
    pub fn rows_in(&self, first: u32, count: u32) -> impl Iterator<Item = Age> {
        self.0.scan(first, count, View::Dirty, age)
    }

    /// Deletes the row, unless another transaction is changing it, or has the mutex and the caller
    /// may not wait for that.
    pub fn remove(&self, id: RowId, may_wait: bool) -> bool {
        Mutex::lock_or_skip(Subject::PastHolds, may_wait)
            .is_some_and(|_alone| self.0.fetch(id, age).is_some_and(|row| self.delete(&row)))
    }

    fn delete(&self, row: &Age) -> bool {
        if row.is_settled {
            self.0.delete(row.id);
        }
        row.is_settled
    }
}

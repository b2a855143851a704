//! Recording the holds that end, and removing the old records.

use beehive_rules::inspection::describe::Phrasing;
use beehive_rules::inspection::past::{self, Keeping, PastHold};
use beehive_rules::{Counter, Lock, Plan, Quoted, Total};

use crate::board;
use crate::pg::{backend, report, time};
use crate::settings::{HISTORY_MIN_DURATION, HISTORY_ROWS, RETENTION};
use crate::store::past_holds::{Age, PastHolds};
use crate::store::{StoredLock, batches};

fn keeping() -> Keeping {
    Keeping {
        min_duration: HISTORY_MIN_DURATION.duration(),
        rows: HISTORY_ROWS.count(),
        retention: RETENTION.duration(),
    }
}

/// For a plan that is about to be written.
pub(super) fn record_ended<T>(lock: &StoredLock, plan: &Plan<T>) {
    for past in past::ended_by(lock, plan) {
        board::get().add(Total::Held, past.held());
        let keeping = keeping();
        if keeping.records(&past, lock.clock().now.wall) {
            record(lock, &past, keeping.rows);
        }
    }
}

/// A lock must not stay taken until a maintenance command is over, so the server's log stands in for
/// a table that is locked.
#[cold]
fn record(lock: &StoredLock, past: &PastHold, most: i64) {
    let Some(table) = PastHolds::open_at_once() else {
        return report::log_without_statement(format!(
            "beehive_history is locked, and misses a hold: lock {}, holder {}, token {}, from {} to {}, {}",
            Quoted(lock.name),
            past.hold.holder,
            past.hold.token,
            lock.moment(past.hold.since),
            lock.moment(past.ended_at),
            past.end.word(),
        ));
    };
    let description = lock.store.description(past.hold);
    if table.add(lock.name, past, description.as_deref(), most) {
        board::get().count(Counter::RowsCleaned);
    }
}

/// Removes the rows of `count` blocks from `first` that are no longer kept, and counts them.
pub(super) fn clean(table: &PastHolds, first: u32, count: u32, may_wait: bool) -> usize {
    let (keeping, latest, now) = (keeping(), table.latest_place(), time::wall());
    let is_due = |row: &Age| {
        let later_rows = row.place.saturating_sub(latest).max(0);
        !keeping.keeps(later_rows, row.ended_at, now)
    };
    remove(table, table.rows_in(first, count).filter(is_due), may_wait)
}

/// Removes every row that no other transaction is writing.
pub(super) fn remove_all() {
    let table = PastHolds::open();
    for (first, count) in batches(table.blocks()) {
        remove(&table, table.rows_in(first, count), true);
    }
}

fn remove(table: &PastHolds, rows: impl Iterator<Item = Age>, may_wait: bool) -> usize {
    let is_removed = |row: &Age| {
        backend::check_for_interrupts();
        table.remove(row.id, may_wait)
    };
    Vec::from_iter(rows).into_iter().filter(is_removed).count()
}

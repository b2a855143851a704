//! Takeovers, forced unlocks, recalls and evictions: their table, their counters and their log lines.

use std::rc::Rc;

use beehive_rules::time::MILLISECOND;
use beehive_rules::{Counter, Event, Holder, Micros, Quoted, Token};

pub use super::table_wait::Eviction;
use super::{table_wait, tokens};
use crate::pg::catalog::Definition;
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::row::Row;
use crate::pg::scan::View;
use crate::pg::table::{Access, Table};
use crate::pg::value::Type::{Int8, Text, Timestamp};
use crate::pg::value::Value;
use crate::pg::{report, role, time, transaction};
use crate::{board, identity};

/// `id`, then the columns of `beehive_events`.
static TABLE: Definition = Definition::new(
    c"events",
    &[
        Int8, Timestamp, Text, Text, Text, Text, Text, Text, Text, Int8,
    ],
)
.indexed_by(&[&BY_ID]);
static BY_ID: Definition = Definition::new(c"events_pkey", &[Int8]).on(&[0]);

fn open() -> Table {
    Table::open(&TABLE, Access::Write, table_wait::later(Access::Write))
}

/// One holder's loss of a lock to another.
pub struct Loss<'a> {
    pub event: Event,
    pub name: &'a str,
    /// The loser's node.
    pub loser: &'a str,
    /// Empty if the loser has no thread.
    pub thread: &'a str,
    pub token: Option<Token>,
    pub by: &'a Holder,
    pub reason: Option<&'a str>,
}

impl Loss<'_> {
    #[cold]
    pub fn record(&self) {
        self.record_unlogged();
        self.log();
    }

    /// For one of many losses that the caller sums up in one line of the log.
    pub fn record_unlogged(&self) {
        self.insert();
        self.count();
    }

    fn insert(&self) {
        let table = open();
        let values = [
            tokens::row_id().into(),
            Value::Timestamp(time::wall()),
            self.event.word().into(),
            self.name.into(),
            self.loser.into(),
            (*self.by.node).into(),
            role::name_of(self.by.role).into(),
            self.reason.into(),
            Some(self.thread).filter(|it| !it.is_empty()).into(),
            self.token.into(),
        ];
        table.insert(|columns| columns.set_all(&values));
    }

    fn count(&self) {
        board::get().count(match self.event {
            Event::Takeover => Counter::Takeovers,
            Event::ForceUnlock => Counter::ForcedUnlocks,
            Event::Eviction => Counter::Evictions,
            Event::Recall => return,
        });
    }

    fn log(&self) {
        // A takeover is ordinary contention, which leaves the server's log alone.
        if self.event != Event::Takeover {
            let name = Quoted(self.name);
            let loser = Quoted(self.loser);
            let event = self.event.word();
            let role = role::name_of(self.by.role).unwrap_or_default();
            let why = (self.reason).map_or(String::new(), |why| format!(": {}", Quoted(why)));
            report::log(format!(
                "beehive {event} of node {loser} on lock {name} by {} as role {}{why}",
                self.by,
                Quoted(&role)
            ));
        }
    }
}

/// The log's one line for an administrator's release of another role's node.
pub fn log_release_of(node: &str, holds: i64, by: &Holder) {
    let node = Quoted(node);
    let role = role::name_of(by.role).unwrap_or_default();
    let plural = if holds == 1 { "" } else { "s" };
    report::log_without_statement(format!(
        "beehive force_unlock of node {node} on {holds} hold{plural} by {by} as role {}",
        Quoted(&role)
    ));
}

impl Eviction {
    /// For an eviction by a call that has not got as far as knowing its caller.
    pub fn record_for_connection(&self) {
        self.record(&identity::this_connection(), !transaction::is_read_only());
    }

    /// A caller that cannot write leaves only the log line.
    pub fn record(&self, by: &Holder, is_writable: bool) {
        let reason = format!(
            "process {} waited {} ms for its client inside a transaction, past a lease of {} ms",
            self.pid,
            self.stall / MILLISECOND,
            self.allowance / MILLISECOND,
        );
        let loss = Loss {
            event: Event::Eviction,
            name: &self.name,
            loser: &self.node,
            thread: &self.thread,
            token: self.token,
            by,
            reason: Some(&reason),
        };
        if is_writable {
            loss.insert();
        }
        loss.count();
        loss.log();
    }
}

/// Calls `visit` with each row of `beehive_events`, from the oldest.
pub fn for_each(mut visit: impl FnMut(&[Value])) {
    fn decode(row: &Row) -> Vec<Value<'static>> {
        let text = |column| (row.get::<Rc<str>>(column).map(|text| text.to_string())).into();
        let at = row.get(1).map(Value::Timestamp).into();
        let token = row.get::<i64>(9).into();
        let texts = (2..9).map(text);
        [at].into_iter().chain(texts).chain([token]).collect()
    }
    let table = Table::open(&TABLE, Access::Read, table_wait::READING);
    (table.search(&BY_ID, &[], View::Committed, decode)).for_each(|values| visit(&values));
}

/// Removes up to `most` of the oldest events, as far as they are from before `cutoff`, or none if a
/// maintenance command is in the way and the caller may not wait. Answers how many.
pub fn remove_before(cutoff: Micros, most: usize, may_wait: bool) -> usize {
    let Some(table) = Table::open_at_once(&TABLE).or_else(|| may_wait.then(open)) else {
        return 0;
    };
    let Some(_alone) = Mutex::try_lock(Subject::EventCleanup) else {
        return 0;
    };
    let decode = |row: &Row| (row.id, row.uncommitted, row.get(1).unwrap_or(Micros::MAX));
    (table.search(&BY_ID, &[], View::Dirty, decode))
        .take(most)
        .take_while(|(_, _, at)| *at <= cutoff)
        .filter(|(_, uncommitted, _)| uncommitted.is_none())
        .inspect(|(id, ..)| table.delete(*id))
        .count()
}

/// Removes every event that no other transaction is writing.
pub fn remove_all() {
    // The table comes before the mutex in the lock order. A mutex is free to its own holder.
    let _table = open();
    let _alone = Mutex::lock(Subject::EventCleanup);
    remove_before(Micros::MAX, usize::MAX, true);
}

//! The table of takeovers, forced unlocks and evictions.

use std::rc::Rc;

use beehive_rules::{Event, Holder, Micros};

use super::tokens;
use crate::pg::catalog::Relation;
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::row::Row;
use crate::pg::scan::View;
use crate::pg::table::{Access, Table};
use crate::pg::value::Type::{Int8, Moment, Text};
use crate::pg::value::Value;
use crate::pg::{role, time};

/// `id`, then the columns of `beehive_events`.
static TABLE: Relation = Relation::new(
    c"events",
    &[Int8, Moment, Text, Text, Text, Text, Text, Text],
);
static BY_ID: Relation = Relation::new(c"events_pkey", &[Int8]);

pub fn record(event: Event, name: &str, loser: &str, by: &Holder, reason: Option<&str>) {
    let table = Table::open(&TABLE, Access::Write);
    let values = [
        tokens::row_id().into(),
        Value::Moment(time::wall()),
        event.word().into(),
        name.into(),
        loser.into(),
        (*by.node).into(),
        role::name_of(by.role).into(),
        reason.into(),
    ];
    table.insert(|columns| columns.set_all(&values));
}

/// Calls `visit` with each row of `beehive_events`, from the oldest.
pub fn for_each(mut visit: impl FnMut(&[Value])) {
    fn decode(row: &Row) -> Vec<Value<'static>> {
        let text = |column| {
            row.get::<Rc<str>>(column)
                .map(|text| text.to_string())
                .into()
        };
        let at = row.get(1).map(Value::Moment).into();
        [at].into_iter().chain((2..8).map(text)).collect()
    }
    let table = Table::open(&TABLE, Access::Read);
    (table.search(&BY_ID, &[], View::Committed, decode)).for_each(|values| visit(&values));
}

/// Removes up to `most` of the oldest events, as far as they are from before `cutoff`.
pub fn remove_before(cutoff: Micros, most: usize) -> usize {
    let table = Table::open(&TABLE, Access::Write);
    let Some(_alone) = Mutex::try_lock(Subject::EventCleanup) else {
        return 0;
    };
    let decode = |row: &Row| (row.id, row.flight, row.get(1).unwrap_or(Micros::MAX));
    let old = (table.search(&BY_ID, &[], View::Dirty, decode))
        .take(most)
        .take_while(|(_, _, at)| *at <= cutoff)
        .filter_map(|(id, flight, _)| flight.is_none().then_some(id));
    let old = Vec::from_iter(old);
    old.iter().for_each(|id| table.delete(*id));
    old.len()
}

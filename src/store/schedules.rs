//! The table of what jobs' callers have declared: a row for each job.

use std::rc::Rc;

use beehive_rules::jobs::{Announcement, Declaration, Pause, Schedule, Sightings};

use super::columns::columns;
use super::{table_wait, tokens};
use crate::pg::catalog::Definition;
use crate::pg::columns::Columns;
use crate::pg::row::Row;
use crate::pg::scan::{Key, View};
use crate::pg::table::{Access, Table};
use crate::pg::value::{Type, Value};

columns! {
    ClaimedAt: Timestamp,
    Claimant: Int8,
    OtherAt: Timestamp,
    CurrentAt: Timestamp,
    ReplacedAt: Timestamp,
    Id: Int8,
    Allowance: Int8,
    Retired: Bool,
    Announced: Timestamp,
    AnnouncedAt: Timestamp,
    PausedAt: Timestamp,
    Job: Text,
    Schedule: Text,
    TimeZone: Text,
    Replaced: Text,
    Source: Text,
    Reason: Text,
}

static TABLE: Definition = Definition::new(c"schedules", TYPES)
    .overwriting(&[
        Column::ClaimedAt as usize,
        Column::Claimant as usize,
        Column::OtherAt as usize,
        Column::CurrentAt as usize,
        Column::ReplacedAt as usize,
    ])
    .storing_plainly(&[Column::Job as usize])
    .indexed_by(&[&BY_JOB]);
static BY_JOB: Definition = Definition::new(c"schedules_pkey", &[Type::Text, Type::Int8])
    .on(&[Column::Job as usize, Column::Id as usize]);

/// The open table. A job's row is written, and read for a decision, only under its mutex.
pub struct Schedules(Table);

impl Schedules {
    pub fn open(access: Access) -> Self {
        Self(Table::open(&TABLE, access, table_wait::later(access)))
    }

    pub fn open_at_once() -> Option<Self> {
        Table::open_at_once(&TABLE).map(Self)
    }

    pub fn tuples_of(&self, job: &str) -> Vec<Declaration> {
        let keys = [Key::Equal(0, job.into())];
        (self.0.search(&BY_JOB, &keys, View::Dirty, declaration)).collect()
    }

    /// The first job after this one, in byte order, that has or lately had a row.
    pub fn job_after(&self, job: &str) -> Option<Rc<str>> {
        let keys = [Key::Above(0, job.into())];
        let name = |row: &Row| get(row, Column::Job);
        self.0.search(&BY_JOB, &keys, View::Recent, name).next()
    }

    pub fn write(&self, job: &str, old: Option<&Declaration>, new: Option<&Declaration>) {
        match (old, new) {
            (None, Some(new)) => {
                let id = -tokens::row_id();
                self.0.insert(|columns| {
                    set(columns, Column::Job, job);
                    set(columns, Column::Id, id);
                    fill(columns, new);
                });
            }
            (Some(old), Some(new)) => {
                self.0.update(old.id, |columns| fill(columns, new));
            }
            (Some(old), None) => self.0.delete(old.id),
            (None, None) => {}
        }
    }

    pub fn overwrite(&self, declaration: &Declaration, seen: Sightings) {
        self.0.overwrite(declaration.id, &sightings(seen));
    }
}

fn sightings(seen: Sightings) -> [(usize, Value<'static>); 5] {
    [
        (Column::ClaimedAt, Value::Timestamp(seen.claimed_at)),
        (Column::Claimant, seen.claimant.into()),
        (Column::OtherAt, Value::Timestamp(seen.other_at)),
        (Column::CurrentAt, Value::Timestamp(seen.current_at)),
        (Column::ReplacedAt, Value::Timestamp(seen.replaced_at)),
    ]
    .map(|(column, value)| (column as usize, value))
}

fn declaration(row: &Row) -> Declaration {
    let replaced = get::<Rc<str>>(row, Column::Replaced);
    let replaced: Vec<(Option<String>, String)> =
        serde_json::from_str(&replaced).unwrap_or_default();
    let replaced = replaced.into_iter().map(|(text, zone)| Schedule {
        text: text.map(Rc::from),
        zone: zone.into(),
    });
    Declaration {
        id: row.id,
        uncommitted: row.uncommitted,
        schedule: Schedule {
            text: maybe(row, Column::Schedule),
            zone: get(row, Column::TimeZone),
        },
        replaced: replaced.collect(),
        source: maybe(row, Column::Source),
        pause: maybe(row, Column::PausedAt).map(|since| Pause {
            since,
            reason: maybe(row, Column::Reason),
        }),
        is_retired: get(row, Column::Retired),
        announced: maybe(row, Column::Announced).map(|run| Announcement {
            run,
            since: get(row, Column::AnnouncedAt),
        }),
        allowance: get(row, Column::Allowance),
        seen: Sightings {
            claimed_at: get(row, Column::ClaimedAt),
            claimant: get(row, Column::Claimant),
            other_at: get(row, Column::OtherAt),
            current_at: get(row, Column::CurrentAt),
            replaced_at: get(row, Column::ReplacedAt),
        },
    }
}

fn fill(columns: &mut Columns, new: &Declaration) {
    for (column, value) in sightings(new.seen) {
        columns.set(column, value);
    }
    let pause = new.pause.as_ref();
    let paused_at = pause.map(|it| Value::Timestamp(it.since));
    let replaced = new.replaced.iter();
    let replaced = serde_json::Value::from_iter(
        replaced.map(|it| serde_json::json!([it.text.as_deref(), *it.zone])),
    );
    set(columns, Column::Allowance, new.allowance);
    set(columns, Column::Retired, new.is_retired);
    set(
        columns,
        Column::Announced,
        new.announced.map(|it| Value::Timestamp(it.run)),
    );
    set(
        columns,
        Column::AnnouncedAt,
        new.announced.map(|it| Value::Timestamp(it.since)),
    );
    set(columns, Column::PausedAt, paused_at);
    set(columns, Column::Schedule, new.schedule.text.as_deref());
    set(columns, Column::TimeZone, &*new.schedule.zone);
    set(columns, Column::Replaced, &*replaced.to_string());
    set(columns, Column::Source, new.source.as_deref());
    set(
        columns,
        Column::Reason,
        pause.and_then(|it| it.reason.as_deref()),
    );
}

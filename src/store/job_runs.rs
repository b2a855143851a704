//! The table of job histories: a record for each attempt and each missed run.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use beehive_rules::jobs::{Attempt, Record, RecordChange, RecordState, Section};
use beehive_rules::{Micros, RowId};

use super::columns::columns;
use super::{table_wait, tokens};
use crate::pg::catalog::Definition;
use crate::pg::columns::Columns;
use crate::pg::row::Row;
use crate::pg::scan::{Key, View};
use crate::pg::table::{Access, Table};
use crate::pg::value::{Type, Value};

columns! {
    Place: Int8,
    Id: Int8,
    OldestOpen: Timestamp,
    Allowance: Int8,
    ScheduledAt: Timestamp,
    MissedUntil: Timestamp,
    StartedAt: Timestamp,
    EndedAt: Timestamp,
    Token: Int8,
    Attempt: Int4,
    MaxAttempts: Int4,
    EarlierFailures: Int4,
    Section: Int2,
    State: Text,
    Job: Text,
    Name: Text,
    Node: Text,
    Error: Text,
    Interruptions: Int4,
    Deadline: Timestamp,
    Cancelled: Bool,
}

static TABLE: Definition = Definition::new(c"job_runs", TYPES)
    .storing_plainly(&[
        Column::State as usize,
        Column::Job as usize,
        Column::Name as usize,
        Column::Node as usize,
    ])
    .indexed_by(&[&BY_JOB, &BY_SECTION]);
/// Job, section, place and id. The place is minus the record's moment and the id is minus a rising
/// number, so that the latest record comes first.
static BY_JOB: Definition = Definition::new(
    c"job_runs_pkey",
    &[Type::Text, Type::Int2, Type::Int8, Type::Int8],
)
.on(&[
    Column::Job as usize,
    Column::Section as usize,
    Column::Place as usize,
    Column::Id as usize,
]);
static BY_SECTION: Definition =
    Definition::new(c"job_runs_by_section", &[Type::Int2]).on(&[Column::Section as usize]);

/// The open table. A job's records are written, and read for a decision, only under its mutex.
pub struct JobRuns(Table);

impl JobRuns {
    pub fn open(access: Access) -> Self {
        Self(Table::open(&TABLE, access, table_wait::later(access)))
    }

    /// None if opening it for writing would have to wait for a maintenance command.
    pub fn open_at_once() -> Option<Self> {
        Table::open_at_once(&TABLE).map(Self)
    }

    pub fn records<'a>(
        &'a self,
        job: &str,
        section: Section,
        at: RangeInclusive<Micros>,
    ) -> impl Iterator<Item = Record> + use<'a> {
        let keys = [
            Key::Equal(0, job.into()),
            Key::Equal(1, Value::Int2(section as i16)),
            Key::Above(2, place_of(*at.end()).saturating_sub(1).into()),
            Key::Below(2, place_of(*at.start()).saturating_add(1).into()),
        ];
        self.0.search(&BY_JOB, &keys, View::Dirty, record)
    }

    /// The first job after this one, in byte order, that has or lately had a record.
    pub fn job_after(&self, job: &str) -> Option<Rc<str>> {
        let keys = [Key::Above(0, job.into())];
        let name = |row: &Row| get(row, Column::Job);
        self.0.search(&BY_JOB, &keys, View::Recent, name).next()
    }

    /// The jobs that have a committed record in the section.
    pub fn jobs_in(&self, section: Section) -> BTreeSet<Rc<str>> {
        let keys = [Key::Equal(0, Value::Int2(section as i16))];
        let name = |row: &Row| get(row, Column::Job);
        (self.0.search(&BY_SECTION, &keys, View::Committed, name)).collect()
    }

    pub fn blocks(&self) -> u32 {
        self.0.blocks()
    }

    /// The records of `count` blocks from `first`, each with its job.
    pub fn records_in(&self, first: u32, count: u32) -> impl Iterator<Item = (Rc<str>, Record)> {
        let with_job = |row: &Row| (get(row, Column::Job), record(row));
        self.0.scan(first, count, View::Dirty, with_job)
    }

    /// This tuple of a record, unless it has been replaced for good.
    pub fn fetch(&self, id: RowId) -> Option<Record> {
        self.0.fetch(id, record)
    }

    pub fn write(&self, job: &str, change: &RecordChange) {
        match change {
            RecordChange::Insert(new) => {
                let id = -tokens::row_id();
                self.0.insert(|columns| {
                    set(columns, Column::Job, job);
                    set(columns, Column::Id, id);
                    fill(columns, new);
                });
            }
            RecordChange::Update { old, new } => {
                self.0.update(old.id, |columns| fill(columns, new));
            }
            RecordChange::Delete(old) => self.0.delete(old.id),
        }
    }
}

/// The column `place` for a record's moment, and the reverse.
pub fn place_of(at: Micros) -> i64 {
    at.saturating_neg()
}

pub fn section_numbered(number: i16) -> Option<Section> {
    (Section::ALL.into_iter()).find(|section| *section as i16 == number)
}

fn record(row: &Row) -> Record {
    let attempt = |number| Attempt {
        lock: get(row, Column::Name),
        node: get(row, Column::Node),
        token: get(row, Column::Token),
        number,
        limit: get(row, Column::MaxAttempts),
        earlier_failures: get(row, Column::EarlierFailures),
        interruptions: get(row, Column::Interruptions),
        started_at: get(row, Column::StartedAt),
        deadline: maybe(row, Column::Deadline),
    };
    let word: Rc<str> = get(row, Column::State);
    let state = RecordState::ALL
        .into_iter()
        .find(|state| *state.word() == *word);
    let is_gap = maybe::<Micros>(row, Column::MissedUntil).is_some();
    Record {
        id: row.id,
        uncommitted: row.uncommitted,
        section: section_numbered(get(row, Column::Section)).unwrap_or_default(),
        at: place_of(get(row, Column::Place)),
        missed_since: maybe(row, Column::ScheduledAt).filter(|_| is_gap),
        state: state.unwrap_or_default(),
        attempt: maybe(row, Column::Attempt).map(attempt),
        is_cancelled: get(row, Column::Cancelled),
        error: None,
        ended_at: maybe(row, Column::EndedAt),
        oldest_open: get(row, Column::OldestOpen),
        allowance: get(row, Column::Allowance),
    }
}

fn fill(columns: &mut Columns, new: &Record) {
    let attempt = new.attempt.as_ref();
    let scheduled_at = (new.section.is_scheduled()).then(|| new.missed_since.unwrap_or(new.at));
    for (column, moment) in [
        (Column::OldestOpen, Some(new.oldest_open)),
        (Column::ScheduledAt, scheduled_at),
        (Column::MissedUntil, new.missed_since.map(|_| new.at)),
        (Column::StartedAt, attempt.map(|it| it.started_at)),
        (Column::EndedAt, new.ended_at),
        (Column::Deadline, attempt.and_then(|it| it.deadline)),
    ] {
        set(columns, column, moment.map(Value::Timestamp));
    }
    set(columns, Column::Place, place_of(new.at));
    set(columns, Column::Allowance, new.allowance);
    set(columns, Column::Section, new.section as i16);
    set(columns, Column::State, new.state.word());
    set(columns, Column::Token, attempt.map(|it| it.token));
    set(columns, Column::Attempt, attempt.map(|it| it.number));
    set(columns, Column::MaxAttempts, attempt.map(|it| it.limit));
    let failures = attempt.map(|it| it.earlier_failures);
    set(columns, Column::EarlierFailures, failures);
    set(columns, Column::Name, attempt.map(|it| &*it.lock));
    set(columns, Column::Node, attempt.map(|it| &*it.node));
    set(
        columns,
        Column::Interruptions,
        attempt.map(|it| it.interruptions),
    );
    set(columns, Column::Cancelled, new.is_cancelled);
    if new.error.is_some() || new.state == RecordState::Watermark {
        set(columns, Column::Error, new.error.as_deref());
    }
}

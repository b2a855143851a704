//! The history of the world's one scheduled job, and what must be true of it.
//!
//! Its records are rows of the same [`super::table::Table`] as the locks', so that they commit, roll
//! back and get lost together. Each tuple is also copied to a *ledger* in that table, which
//! cleanup never touches.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use beehive_rules::jobs::{
    Backlog, History, Record, RecordChange, RecordState, Section, parse_run_name,
};
use beehive_rules::{
    Clock, Decision, Flush, Lane, Micros, Outcome, Stop, Uncommitted, Xid, invariants,
};

use super::promises::{Broken, Promise};
use super::view::View;
use super::world::{Name, Who, World, xid};

pub const JOB: Name = "j";
const LEDGER: Name = "ledger";

/// It fires six times, from the moment at which a world begins.
pub const SCHEDULE: &str = "*/10 0 0 2 1 *";
/// The locks of a world that has the job. Any other call may use them too.
pub const RUNS: &[Name] = &[
    "j@2000-01-02T00:00:00Z",
    "j@2000-01-02T00:00:10Z",
    "j@2000-01-02T00:00:20Z",
    "j@2000-01-02T00:00:30Z",
    "j@2000-01-02T00:00:40Z",
    "j@2000-01-02T00:00:50Z",
];
pub const MAX_ATTEMPTS: i32 = 3;

pub fn moment_of(run: Name) -> Micros {
    parse_run_name(run).expect("a run's name").1
}

/// The job's history as one client's transaction sees it.
pub struct JobView<'a> {
    world: RefCell<&'a mut World>,
    who: Who,
    clock: Clock,
    flush: Flush,
}

impl<'a> JobView<'a> {
    pub fn new(world: &'a mut World, who: Who, flush: Flush) -> Self {
        Self {
            clock: world.view(who, JOB).clock,
            world: RefCell::new(world),
            who,
            flush,
        }
    }
}

impl History for JobView<'_> {
    type Lock<'a> = View<'a>;

    fn job(&self) -> &str {
        JOB
    }

    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn records(
        &self,
        section: Section,
        at: RangeInclusive<Micros>,
    ) -> impl Iterator<Item = Record> {
        let world = self.world.borrow();
        let own = xid(self.who);
        let rows = (world.table.range(JOB, Lane::Exclusive, Lane::Exclusive)).iter();
        let visible = rows.filter(|row| row.deleter.is_none_or(|by| by.xid != own));
        let mut records = Vec::from_iter(visible.filter_map(|row| {
            let inserter = row.inserter.map(|by| by.xid).filter(|by| *by != own);
            Some(Record {
                id: row.entry.id,
                uncommitted: Uncommitted::of(inserter, row.deleter.map(|by| by.xid)),
                ..row.record.as_deref()?.clone()
            })
        }));
        records.retain(|it| it.section == section && at.contains(&it.at));
        records.retain(|record| !(world.bug.hides_record)(record));
        records.sort_by_key(|record| (record.at, record.attempt.as_ref().map(|it| it.token)));
        records.into_iter().rev()
    }

    fn is_in_progress(&self, _: Xid) -> bool {
        true
    }

    fn write(&self, change: RecordChange) {
        let checked = invariants::check_record(self, &change);
        let mut world = self.world.borrow_mut();
        world.require(checked.is_ok(), Promise::Invariants, || {
            format!("{checked:?}: {change:?}")
        });
        if checked.is_err() {
            return;
        }
        if Backlog::is_spoiled_by(&change) {
            world.backlog = None;
        }
        let new = change.written().cloned();
        let writer = world.writer(self.who, self.flush);
        if self.flush == Flush::Required {
            (world.table).write_record(LEDGER, writer, None, new.clone());
        }
        let state = new.as_ref().map(|record| record.state.word());
        world.happened.extend(state);
        (world.table).write_record(JOB, writer, change.removed().map(|old| old.id), new);
    }

    fn decide<T>(&self, lock: &str, rule: impl Fn(&View) -> Decision<T>) -> Result<T, Stop> {
        let name = RUNS.iter().find(|run| **run == lock).expect("a known run");
        let mut world = self.world.borrow_mut();
        let plan = world.call(self.who, name, rule)?;
        if plan.outcome == Outcome::Granted {
            world.tell(self.who, name, &plan, None);
        }
        Ok(plan.answer)
    }
}

/// The committed outcome so far of each attempt and missed run, by its moment and its token.
fn ledger(world: &World) -> BTreeMap<(Micros, i64), &Record> {
    let rows = (world.table.range(LEDGER, Lane::Exclusive, Lane::Exclusive)).iter();
    let committed = rows.filter(|row| row.inserter.is_none());
    let records = committed.filter_map(|row| row.record.as_deref());
    (records.map(|it| ((it.at, it.attempt.as_ref().map_or(0, |it| it.token)), it))).collect()
}

/// Each run between the job's first record and its latest was missed, or has attempts that are
/// numbered in order, of which only the last may be running or have succeeded. Once the job `is_idle`,
/// every run from the first has ended.
pub fn check(world: &World, is_idle: bool) -> Result<(), Broken> {
    let ledger = ledger(world);
    let Some((first, last)) = ledger.keys().next().zip(ledger.keys().next_back()) else {
        return Ok(());
    };
    let is_covered = |run: &Micros| *run >= first.0 && (is_idle || *run <= last.0);
    for run in RUNS.iter().map(|run| moment_of(run)).filter(is_covered) {
        let records = ledger.range((run, 0)..=(run, i64::MAX));
        let records = Vec::from_iter(records.map(|(_, record)| *record));
        let fail = |promise| Err(Broken::new(promise, format!("run {run} has {records:?}")));
        let Some((last, earlier)) = records.split_last() else {
            return fail(Promise::RunAccountedFor);
        };
        let numbers = records.iter().map(|it| Some(it.attempt.as_ref()?.number));
        let is_numbered = numbers.eq((1..=MAX_ATTEMPTS).map(Some).take(records.len()));
        let has_ended = match last.state {
            RecordState::Failed | RecordState::Abandoned => records.len() == MAX_ATTEMPTS as usize,
            state => state != RecordState::Running,
        };
        if !(earlier.iter())
            .all(|it| matches!(it.state, RecordState::Failed | RecordState::Abandoned))
        {
            return fail(Promise::RunOnce);
        }
        if !(is_numbered || (earlier.is_empty() && last.state == RecordState::Missed))
            || (is_idle && !has_ended)
        {
            return fail(Promise::RunAccountedFor);
        }
    }
    Ok(())
}

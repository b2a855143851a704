//! The history of the world's one scheduled job, and what must be true of it.
//!
//! Its records are rows of the same [`super::table::Table`] as the locks', so that they commit, roll
//! back and get lost together. Each tuple is also copied to a *ledger* in that table, which
//! cleanup never touches.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use beehive_rules::jobs::{
    Backlog, Declaration, History, Record, RecordChange, RecordState, Section, Sightings,
    parse_run_name,
};
use beehive_rules::{
    Clock, Decision, Flush, Lane, Micros, Outcome, Stop, Uncommitted, Xid, invariants,
};

use super::promises::{Broken, Promise};
use super::table::Tuple;
use super::view::View;
use super::world::{Name, Who, World, xid};

pub const JOB: Name = "j";
const LEDGER: Name = "ledger";

/// It fires six times, from the moment at which a world begins.
pub const SCHEDULE: &str = "*/10 0 0 2 1 *";
/// What a deploy changes it to. It fires at every other of those moments.
pub const OTHER_SCHEDULE: &str = "*/20 0 0 2 1 *";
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

    /// What `decode` makes of each of the job's tuples that this transaction sees.
    fn visible<T>(&self, decode: impl Fn(&Tuple, Option<Uncommitted>) -> Option<T>) -> Vec<T> {
        let world = self.world.borrow();
        let own = xid(self.who);
        let rows = (world.table.range(JOB, Lane::Exclusive, Lane::Exclusive)).iter();
        let visible = rows.filter(|row| row.deleter.is_none_or(|by| by.xid != own));
        Vec::from_iter(visible.filter_map(|row| {
            let inserter = row.inserter.map(|by| by.xid).filter(|by| *by != own);
            decode(row, Uncommitted::of(inserter, row.deleter.map(|by| by.xid)))
        }))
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
        let mut records = self.visible(|row, uncommitted| {
            Some(Record {
                id: row.entry.id,
                uncommitted,
                ..row.record.as_deref()?.clone()
            })
        });
        let world = self.world.borrow();
        records.retain(|it| it.section == section && at.contains(&it.at));
        records.retain(|record| !(world.bug.hides_record)(record));
        records.sort_by_key(|record| (record.at, record.attempt.as_ref().map(|it| it.token)));
        records.into_iter().rev()
    }

    fn is_in_progress(&self, _: Xid) -> bool {
        true
    }

    fn utc_offset(&self, _: &str, _: Micros) -> i32 {
        0
    }

    fn declarations(&self) -> Vec<Declaration> {
        let mut tuples = self.visible(|row, uncommitted| {
            Some(Declaration {
                id: row.entry.id,
                uncommitted,
                ..row.declaration.as_deref()?.clone()
            })
        });
        tuples.retain(|job| !(self.world.borrow().bug.hides_declaration)(job));
        tuples
    }

    fn declare(&self, old: Option<&Declaration>, new: Option<&Declaration>) {
        let mut world = self.world.borrow_mut();
        let writer = world.writer(self.who, Flush::Required);
        (world.table).write_declaration(JOB, writer, old.map(|it| it.id), new.cloned());
    }

    fn note_claim(&self, declaration: &Declaration, seen: Sightings) {
        (self.world.borrow_mut().table).overwrite_sightings(declaration.id, seen);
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

/// The committed records of one run: one for each time that it was passed over, and then the
/// outcome so far of each attempt.
fn ledger(world: &World, run: Micros) -> Vec<&Record> {
    let records = committed(world, LEDGER).filter_map(|row| row.record.as_deref());
    let is_its = |it: &&Record| it.at == run && it.section.is_scheduled();
    let mut passed_over = Vec::new();
    let mut attempts = BTreeMap::new();
    for record in records.filter(is_its) {
        match (&record.attempt, record.state) {
            (Some(attempt), _) => drop(attempts.insert(attempt.token, record)),
            (None, RecordState::Missed | RecordState::Skipped) => passed_over.push(record),
            _ => {}
        }
    }
    (passed_over.into_iter().chain(attempts.into_values())).collect()
}

fn committed<'a>(world: &'a World, name: &str) -> impl Iterator<Item = &'a Tuple> + use<'a> {
    let rows = world.table.range(name, Lane::Exclusive, Lane::Exclusive);
    rows.iter().filter(|row| row.inserter.is_none())
}

/// Each run between the job's first record and its latest was passed over once, or has attempts, or
/// both after a trigger. The attempts are numbered in order, and only the last may be running or have
/// succeeded. Once the job `is_idle`, every run from the first has ended.
pub fn check(world: &World, is_idle: bool) -> Result<(), Broken> {
    let records = committed(world, LEDGER).filter_map(|row| row.record.as_deref());
    let moments = Vec::from_iter(
        records
            .filter(|it| it.section.is_scheduled())
            .map(|it| it.at),
    );
    let Some((first, last)) = moments.iter().min().zip(moments.iter().max()) else {
        return Ok(());
    };
    let mut declarations = committed(world, JOB).filter_map(|row| row.declaration.as_deref());
    let has_had_other = declarations
        .any(|it| !it.replaced.is_empty() || it.schedule.text.as_deref() != Some(SCHEDULE));
    for (index, run) in RUNS.iter().map(|run| moment_of(run)).enumerate() {
        let records = ledger(world, run);
        let fail = |promise| Err(Broken::new(promise, format!("run {run} has {records:?}")));
        let Some((latest, earlier)) = records.split_last() else {
            let is_scheduled = index % 2 == 0 || !has_had_other;
            if is_scheduled && run > *first && (is_idle || run <= *last) {
                return fail(Promise::RunAccountedFor);
            }
            continue;
        };
        let is_final =
            |it: &&Record| matches!(it.state, RecordState::Running | RecordState::Succeeded);
        if earlier.iter().any(is_final) {
            return fail(Promise::RunOnce);
        }
        let attempts = &records[usize::from(records[0].attempt.is_none())..];
        let mut numbers = attempts.iter().zip(1..);
        let is_numbered =
            numbers.all(|(it, n)| it.attempt.as_ref().is_some_and(|it| it.number == n));
        let is_one_too_many = |it: &Record| {
            let counted = it.running().map_or(0, |attempt| attempt.counted());
            it.section == Section::Open && counted > MAX_ATTEMPTS
        };
        if !is_numbered || is_one_too_many(latest) || (is_idle && latest.section.is_open()) {
            return fail(Promise::RunAccountedFor);
        }
    }
    Ok(())
}

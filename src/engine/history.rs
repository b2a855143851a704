//! A job's history under its mutex, for the rules of [`beehive_rules::jobs`].

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::jobs::claim::{self, Claim};
use beehive_rules::jobs::control::Denied;
use beehive_rules::jobs::{
    ALL_TIME, Answer, Backlog, Declaration, History, Record, RecordChange, Section, Sightings,
    cleanup,
};
use beehive_rules::leases::cleanup::Policy;
use beehive_rules::{
    BATCH_ROWS, Clock, Counter, Decision, Flush, Holder, Micros, Stop, Uncommitted, Xid, invariants,
};

use super::{Call, transaction};
use crate::board;
use crate::error::{Error, Result};
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::{backend, time};
use crate::settings::DEFAULT_LEASE;
use crate::store::StoredLock;
use crate::store::job_runs::JobRuns;
use crate::store::schedules::Schedules;

/// A shorter backlog is as quickly read again.
const LEAST_BACKLOG: usize = 8;
const MOST_BACKLOGS: usize = 32;

thread_local! {
    /// What this connection's latest claim for each job has left for its next, with the board's
    /// count of changes at that time.
    static BACKLOGS: RefCell<BTreeMap<Rc<str>, (u64, Backlog)>> =
        const { RefCell::new(BTreeMap::new()) };
}

pub(super) struct JobTables {
    pub runs: JobRuns,
    schedules: Schedules,
}

impl JobTables {
    /// None if opening them for writing would have to wait for a maintenance command.
    pub fn open_at_once() -> Option<Self> {
        Some(Self {
            runs: JobRuns::open_at_once()?,
            schedules: Schedules::open_at_once()?,
        })
    }

    /// The first job after this one, in byte order, that has or lately had a row.
    pub fn job_after(&self, job: &str) -> Option<Rc<str>> {
        let with_records = self.runs.job_after(job).into_iter();
        with_records.chain(self.schedules.job_after(job)).min()
    }
}

pub struct StoredHistory<'a> {
    call: &'a Call,
    tables: &'a JobTables,
    job: &'a str,
    /// The holder on whose behalf holds are granted and ended.
    actor: Option<&'a Holder>,
    flush: Flush,
    clock: Clock,
    _mutex: Mutex,
}

impl<'a> StoredHistory<'a> {
    fn new(call: &'a Call, tables: &'a JobTables, job: &'a str, mutex: Mutex) -> Self {
        Self {
            call,
            tables,
            job,
            actor: None,
            flush: Flush::Required,
            clock: board::get().clock(),
            _mutex: mutex,
        }
    }

    fn lock(call: &'a Call, tables: &'a JobTables, job: &'a str) -> Self {
        backend::check_for_interrupts();
        Self::new(call, tables, job, Mutex::lock(subject(job)))
    }

    fn note_write(&self) {
        transaction::note_write(self.flush);
        // A claim or an ending has published the lease of its hold, if it has written one.
        if !board::get().has_open_write() {
            let node = self.actor.map_or("", |actor| &actor.node);
            board::get().publish_open_write(self.job, node, DEFAULT_LEASE.duration(), false);
        }
    }

    /// Deletes each row that no other transaction is changing, a batch at a time.
    pub(super) fn delete_all(&self) {
        for declaration in self
            .declarations()
            .iter()
            .filter(|it| it.uncommitted.is_none())
        {
            self.declare(Some(declaration), None);
        }
        for section in Section::ALL {
            let mut latest = Micros::MAX;
            loop {
                backend::check_for_interrupts();
                let records = self.records(section, *ALL_TIME.start()..=latest);
                let batch = Vec::from_iter(records.filter(Record::is_settled).take(BATCH_ROWS));
                let Some(last) = batch.last() else { break };
                latest = last.at;
                for record in batch {
                    self.write(RecordChange::Delete(record));
                }
            }
        }
    }

    /// An open transaction that is changing one of the rows.
    pub(super) fn writer(&self) -> Option<Uncommitted> {
        let sections = Section::ALL.into_iter();
        let mut records = sections.flat_map(|section| self.records(section, ALL_TIME));
        let declaring = || self.declarations().iter().find_map(|it| it.uncommitted);
        records
            .find_map(|record| record.uncommitted)
            .or_else(declaring)
    }
}

fn subject(job: &str) -> Subject {
    Subject::Job(board::key_of(job))
}

impl History for StoredHistory<'_> {
    type Lock<'a> = StoredLock<'a>;

    fn job(&self) -> &str {
        self.job
    }

    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn records(
        &self,
        section: Section,
        at: RangeInclusive<Micros>,
    ) -> impl Iterator<Item = Record> {
        self.tables.runs.records(self.job, section, at)
    }

    fn is_in_progress(&self, xid: Xid) -> bool {
        backend::check_for_interrupts();
        board::get().is_open(xid)
    }

    fn utc_offset(&self, zone: &str, moment: Micros) -> i32 {
        time::utc_offset(zone, moment)
    }

    fn declarations(&self) -> Vec<Declaration> {
        self.tables.schedules.tuples_of(self.job)
    }

    fn declare(&self, old: Option<&Declaration>, new: Option<&Declaration>) {
        self.note_write();
        self.tables.schedules.write(self.job, old, new);
    }

    fn note_claim(&self, declaration: &Declaration, seen: Sightings) {
        self.tables.schedules.overwrite(declaration, seen);
    }

    fn write(&self, change: RecordChange) {
        if let Err(violation) = invariants::check_record(self, &change) {
            let job = self.job.into();
            Error::HistoryViolation { job, violation }.raise();
        }
        if Backlog::is_spoiled_by(&change) {
            let changes = board::get().backlog_changes(board::key_of(self.job));
            changes.fetch_add(1, SeqCst);
        }
        self.note_write();
        if self.flush == Flush::Required {
            self.call.note_record();
        }
        self.tables.runs.write(self.job, &change);
    }

    fn decide<T>(&self, name: &str, rule: impl Fn(&StoredLock) -> Decision<T>) -> Result<T, Stop> {
        let nobody = Holder::default();
        let actor = self.actor.unwrap_or(&nobody);
        loop {
            let decide = |lock: &StoredLock| rule(lock).map(|it| self.call.apply(lock, actor, it));
            let written = self.call.with_lock(name, decide)?;
            if let Some(answer) = written {
                return Ok(answer);
            }
        }
    }
}

impl Call {
    /// Opens the jobs' tables, and `entries` before them. All are open before any mutex is taken,
    /// since opening one may have to wait.
    pub(super) fn job_tables(&self) -> JobTables {
        let access = self.store().access();
        JobTables {
            runs: JobRuns::open(access),
            schedules: Schedules::open(access),
        }
    }

    pub fn triggered_jobs(&self) -> BTreeSet<Rc<str>> {
        JobRuns::open(self.store().access()).jobs_in(Section::Triggered)
    }

    /// Runs `rule` on the job's history until no open transaction is in its way. Fails if one is
    /// for longer than `wait`.
    pub fn change_history<T>(
        &mut self,
        job: &Rc<str>,
        by: &Holder,
        wait: Micros,
        rule: impl Fn(&StoredHistory) -> Result<T, Denied>,
    ) -> Result<T> {
        self.past_writers(job, by, wait, |call| {
            let tables = call.job_tables();
            let history = StoredHistory {
                actor: Some(by),
                ..StoredHistory::lock(call, &tables, job)
            };
            match rule(&history) {
                Ok(answer) => Ok(Ok(answer)),
                Err(Denied::Bad(bad)) => Ok(Err(bad.into())),
                Err(Denied::Blocked(obstacle)) => Err(obstacle.writer()),
            }
        })?
    }

    /// Runs `work` on the job's history, under its mutex.
    pub fn with_history<T>(&self, job: &str, work: impl FnOnce(&StoredHistory) -> T) -> T {
        work(&StoredHistory::lock(self, &self.job_tables(), job))
    }

    /// Runs `work` on the history of each job, in the order of their names.
    pub fn with_each_history(&self, mut work: impl FnMut(&StoredHistory)) {
        let tables = self.job_tables();
        let mut last = Rc::from("");
        while let Some(job) = tables.job_after(&last) {
            work(&StoredHistory::lock(self, &tables, &job));
            last = job;
        }
    }

    /// Decides a claim under the job's mutex.
    pub(super) fn decide_claim(&self, job: &str, claim: &Claim) -> Answer {
        let tables = self.job_tables();
        let history = StoredHistory {
            actor: Some(&claim.caller),
            ..StoredHistory::lock(self, &tables, job)
        };
        let changes = board::get().backlog_changes(board::key_of(job));
        let changes_before = changes.load(SeqCst);
        let mut backlog = match BACKLOGS.with_borrow_mut(|all| all.remove(job)) {
            Some((changes_seen, backlog)) if changes_seen == changes_before => backlog,
            _ => Backlog::default(),
        };
        let answer = claim::claim(&history, claim, &mut backlog);
        if backlog.reads_saved() >= LEAST_BACKLOG {
            BACKLOGS.with_borrow_mut(|all| {
                if all.len() == MOST_BACKLOGS {
                    all.pop_first();
                }
                all.insert(job.into(), (changes.load(SeqCst), backlog));
            });
        }
        answer
    }
}

/// Removes the records of these blocks that are due, and answers how many. The automatic cleanup at
/// the end of a call skips a job whose mutex is taken, so that it never delays its call.
pub(super) fn clean(
    call: &Call,
    tables: &JobTables,
    (first, blocks): (u32, u32),
    policy: Policy,
) -> usize {
    let now = board::get().now().wall;
    let retention = policy.retention;
    let records = tables.runs.records_in(first, blocks);
    let due = records.filter(|(_, record)| cleanup::may_be_due(record, now, retention));
    let mut removed = 0;
    for (job, seen) in Vec::from_iter(due) {
        backend::check_for_interrupts();
        let Some(mutex) = Mutex::lock_or_skip(subject(&job), policy.is_asked_for) else {
            continue;
        };
        let history = StoredHistory {
            flush: Flush::Optional,
            ..StoredHistory::new(call, tables, &job, mutex)
        };
        let Some(record) = tables.runs.fetch(seen.id) else {
            continue;
        };
        let is_removed = cleanup::remove(&history, record, retention);
        if is_removed {
            board::get().count(Counter::RowsCleaned);
            removed += 1;
        }
    }
    removed
}

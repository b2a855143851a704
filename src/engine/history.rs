//! A job's history under its mutex, for the rules of [`beehive_rules::jobs::schedule`].

use std::ops::RangeInclusive;
use std::rc::Rc;

use beehive_rules::jobs::schedule::claim::{self, Answer, Request};
use beehive_rules::jobs::schedule::{ALL_TIME, History, Record, RecordChange, Section, cleanup};
use beehive_rules::leases::cleanup::Policy;
use beehive_rules::{BATCH_ROWS, Clock, Counter, Decision, Flush, Holder, Micros, Stop, Xid};

use super::evict::{self, Evicted};
use super::{Call, transaction};
use crate::board;
use crate::pg::backend;
use crate::pg::mutex::{Mutex, Subject};
use crate::settings::DEFAULT_LEASE;
use crate::store::StoredLock;
use crate::store::job_runs::JobRuns;

pub struct StoredHistory<'a> {
    call: &'a Call,
    table: &'a JobRuns,
    job: &'a str,
    /// The holder on whose behalf holds are granted and ended.
    actor: Option<&'a Holder>,
    flush: Flush,
    clock: Clock,
    _mutex: Mutex,
}

impl<'a> StoredHistory<'a> {
    fn new(call: &'a Call, table: &'a JobRuns, job: &'a str, mutex: Mutex) -> Self {
        Self {
            call,
            table,
            job,
            actor: None,
            flush: Flush::Required,
            clock: board::get().clock(),
            _mutex: mutex,
        }
    }

    fn lock(call: &'a Call, table: &'a JobRuns, job: &'a str) -> Self {
        backend::check_for_interrupts();
        Self::new(call, table, job, Mutex::lock(subject(job)))
    }

    /// Deletes each record that no other transaction is changing, a batch at a time.
    pub(super) fn delete_all(&self) {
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

    /// An open transaction that is changing one of the records.
    pub(super) fn writer(&self) -> Option<Xid> {
        let sections = Section::ALL.into_iter();
        let mut records = sections.flat_map(|section| self.records(section, ALL_TIME));
        records.find_map(|record| Some(record.uncommitted?.xid))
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
        self.table.records(self.job, section, at)
    }

    fn is_in_progress(&self, xid: Xid) -> bool {
        backend::check_for_interrupts();
        board::get().is_open(xid)
    }

    fn write(&self, change: RecordChange) {
        transaction::note_write(self.flush);
        // A claim or an ending has published the lease of its hold, if it has written one.
        if !board::get().has_open_write() {
            let node = self.actor.map_or("", |actor| &actor.node);
            board::get().publish_open_write(self.job, node, DEFAULT_LEASE.duration(), false);
        }
        if self.flush == Flush::Required {
            self.call.note_record();
        }
        (self.table).write(self.job, &change, self.call.error.as_deref());
    }

    fn decide<T>(&self, name: &str, rule: impl Fn(&StoredLock) -> Decision<T>) -> Result<T, Stop> {
        let nobody = Holder::default();
        let actor = self.actor.unwrap_or(&nobody);
        loop {
            let decide = |lock: &StoredLock| rule(lock).map(|it| self.call.apply(lock, actor, it));
            if let Some(answer) = self.call.with_lock(name, decide)? {
                return Ok(answer);
            }
        }
    }
}

impl Call {
    /// Opens `job_runs`, and `entries` before it. Both tables are open before any mutex is taken,
    /// since opening one may have to wait.
    pub(super) fn job_runs(&self) -> JobRuns {
        JobRuns::open(self.store().access())
    }

    /// Runs `work` on the job's history, under its mutex.
    pub fn with_history<T>(&self, job: &str, work: impl FnOnce(&StoredHistory) -> T) -> T {
        work(&StoredHistory::lock(self, &self.job_runs(), job))
    }

    /// Runs `work` on the history of each job, in the order of their names, until `work` returns
    /// false.
    pub fn with_each_history(&self, mut work: impl FnMut(&StoredHistory) -> bool) {
        let (table, mut last) = (self.job_runs(), Rc::from(""));
        while let Some(job) = table.job_after(&last)
            && work(&StoredHistory::lock(self, &table, &job))
        {
            last = job;
        }
    }

    /// Carries out `beehive_job_claim`, and evicts a frozen client whose transaction blocks it.
    pub fn claim(&self, job: &str, request: &Request) -> Answer {
        let table = self.job_runs();
        loop {
            let history = StoredHistory {
                actor: Some(&request.caller),
                ..StoredHistory::lock(self, &table, job)
            };
            let answer = claim::claim(&history, request);
            drop(history);
            let evicted = evict::stalled(self, job, &request.caller, &answer.obstacle);
            if answer.granted.is_some() || matches!(evicted, Evicted::NoneFor(_)) {
                return answer;
            }
        }
    }

    /// Deletes the job's history. False if an attempt may still be running.
    pub fn forget(&self, job: &str) -> bool {
        self.with_history(job, |history| {
            let may_forget = cleanup::may_forget(history);
            if may_forget {
                history.delete_all();
            }
            may_forget
        })
    }
}

/// Removes the records of these blocks that are due, and answers how many. The automatic cleanup at
/// the end of a call skips a job whose mutex is taken, so that it never delays its call.
pub(super) fn clean(
    call: &Call,
    table: &JobRuns,
    (first, blocks): (u32, u32),
    policy: Policy,
) -> usize {
    let (now, retention) = (board::get().now().wall, policy.retention);
    let records = table.records_in(first, blocks);
    let due = records.filter(|(_, record)| cleanup::may_be_due(record, now, retention));
    let remove = |(job, seen): &(Rc<str>, Record)| {
        backend::check_for_interrupts();
        let mutex = Mutex::lock_or_skip(subject(job), policy.is_asked_for)?;
        let history = StoredHistory {
            flush: Flush::Optional,
            ..StoredHistory::new(call, table, job, mutex)
        };
        let is_removed = cleanup::remove(&history, table.fetch(seen.id)?, retention);
        is_removed.then(|| board::get().count(Counter::RowsCleaned))
    };
    Vec::from_iter(due).iter().filter_map(remove).count()
}

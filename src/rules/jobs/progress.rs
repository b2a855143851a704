//! How far a job has got in its schedule, from the few records that tell.

use std::collections::BTreeSet;

use super::{ALL_TIME, History, Record, RecordState, Section};
use crate::Uncommitted;
use crate::time::{Micros, NEVER};

/// Reads until none of the writes that `read` has met, and listed, has ended meanwhile. Otherwise some
/// rows could be from before a commit and some from after, or both tuples of a row be missed.
pub(super) fn consistently<T>(
    history: &impl History,
    read: impl Fn(&mut Vec<Uncommitted>) -> T,
) -> T {
    loop {
        let mut writes = Vec::new();
        let found = read(&mut writes);
        if writes.iter().all(|write| history.is_in_progress(write.xid)) {
            return found;
        }
    }
}

/// The section's latest committed record, other than a watermark.
pub(super) fn latest_committed(history: &impl History, section: Section) -> Option<Record> {
    consistently(history, |writes| {
        history.records(section, ALL_TIME).find(|record| {
            writes.extend(record.uncommitted);
            record.is_committed() && record.state != RecordState::Watermark
        })
    })
}

/// [`Progress::triggered`] alone.
pub(super) fn triggered(history: &impl History) -> Vec<Record> {
    consistently(history, |writes| {
        let records = history.records(Section::Triggered, ALL_TIME);
        Vec::from_iter(records.inspect(|record| writes.extend(record.uncommitted)))
    })
}

pub(super) struct Progress {
    /// The closed records of the latest run that has a committed one, and of any later run.
    pub closed: Vec<Record>,
    /// The open records, the latest run first.
    pub open: Vec<Record>,
    /// Likewise. They play no part in how far the job has got.
    pub triggered: Vec<Record>,
}

impl Progress {
    pub fn read(history: &impl History) -> Self {
        Self::read_runs(history, None)
    }

    /// With `runs`, it leaves out the open records of all others.
    pub fn read_runs(history: &impl History, runs: Option<&BTreeSet<Micros>>) -> Self {
        consistently(history, |writes| {
            let progress = Self::read_once(history, runs);
            let all = progress.records().chain(&progress.triggered);
            writes.extend(all.filter_map(|record| record.uncommitted));
            progress
        })
    }

    fn read_once(history: &impl History, runs: Option<&BTreeSet<Micros>>) -> Self {
        let mut closed = Vec::new();
        let mut latest = None;
        let mut oldest_open = *ALL_TIME.start();
        for record in history.records(Section::Closed, ALL_TIME) {
            if latest.is_some_and(|latest| record.at < latest) {
                break;
            }
            if record.is_committed() {
                latest = Some(record.at);
                oldest_open = record.oldest_open;
            }
            let is_last_word = record.is_settled();
            closed.push(record);
            if is_last_word {
                break;
            }
        }
        let open_in = |range| history.records(Section::Open, range);
        let open = match runs {
            Some(runs) => runs
                .iter()
                .rev()
                .flat_map(|&run| open_in(run..=run))
                .collect(),
            None => open_in(oldest_open..=Micros::MAX).collect(),
        };
        let triggered = history.records(Section::Triggered, ALL_TIME).collect();
        Self {
            closed,
            open,
            triggered,
        }
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.closed.iter().chain(&self.open)
    }

    /// The latest record of each run that is not over.
    pub fn unfinished(&self) -> impl Iterator<Item = &Record> {
        self.open.iter().chain(&self.triggered)
    }

    /// When the last of these records' attempts ended.
    pub fn last_end(&self) -> Option<Micros> {
        let attempts = self.closed.iter().chain(self.unfinished());
        attempts
            .filter(|it| it.attempt.is_some())
            .filter_map(|it| it.ended_at)
            .max()
    }

    pub fn oldest_open(&self) -> Micros {
        let runs = self.open.iter().map(|record| record.at);
        runs.min().unwrap_or(NEVER)
    }

    /// Every run up to this moment has begun, or never will. None for a job that is new.
    pub fn reached(&self) -> Option<Micros> {
        self.latest(Record::is_committed)
    }

    /// Whether [`Self::reached`] depends on how an open transaction ends.
    pub fn is_undecided(&self) -> bool {
        self.reached() != self.latest(Record::survives_commit)
    }

    fn latest(&self, counts: impl Fn(&Record) -> bool) -> Option<Micros> {
        let records = self.records().filter(|record| counts(record));
        records.map(|record| record.at).max()
    }
}

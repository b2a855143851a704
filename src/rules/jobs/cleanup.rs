//! Which records of a job's history are old enough to be removed.
//!
//! A job's latest record is all that keeps its earlier runs from beginning again. So cleanup never
//! deletes that one, but strips it to a watermark.

use super::fate::has_lost_hold;
use super::progress::Progress;
use super::{
    ALL_TIME, Declaration, History, Record, RecordChange, RecordState, Section, overview, recording,
};
use crate::time::{DAY, Micros};

/// A run that awaits a retry is kept this long at least, so that a short retention cannot lose it.
const OPEN_RETENTION: Micros = 30 * DAY;

/// A quick test, from the record alone. [`remove`] has the last word.
pub fn may_be_due(record: &Record, now: Micros, retention: Micros) -> bool {
    let started = record.attempt.as_ref().map(|attempt| attempt.started_at);
    let retention = match record.section {
        Section::LastSuccess | Section::LastRun => return false,
        Section::Open | Section::Triggered => retention.max(OPEN_RETENTION),
        _ => retention,
    };
    let is_old = |since: Micros| since.saturating_add(retention) <= now;
    record.is_settled() && record.ended_at.or(started).is_some_and(is_old)
}

/// Removes the record from view if it is due. Answers whether it did.
pub fn remove(history: &impl History, record: Record, retention: Micros) -> bool {
    if !may_be_due(&record, history.clock().now.wall, retention) || may_go_on(history, &record) {
        return false;
    }
    let is_covered =
        |latest: Record| latest.is_settled() && latest.id != record.id && latest.at >= record.at;
    let latest = || (history.records(Section::Closed, ALL_TIME)).find(Record::is_committed);
    let is_last_run = || {
        overview::last_run(history, Vec::new())
            .is_none_or(|it| it.id == record.id || it.at < record.at)
    };
    let has_outcome = !matches!(
        record.state,
        RecordState::Watermark | RecordState::Triggered | RecordState::Running
    );
    if record.section.is_scheduled() && has_outcome && is_last_run() {
        recording::remember(history, Section::LastRun, record.at, &record);
    }
    if record.state == RecordState::Succeeded && record.section.is_scheduled() {
        // Left alone, an earlier failure would let a trigger repeat the run.
        let of_run = history.records(record.section, record.at..=record.at);
        for earlier in Vec::from_iter(of_run.filter(|it| it.is_settled() && it.id != record.id)) {
            history.write(RecordChange::Delete(earlier));
        }
    }
    let shows_progress = matches!(record.section, Section::Closed | Section::Open);
    if !shows_progress || latest().is_some_and(is_covered) {
        history.write(RecordChange::Delete(record));
    } else if record.state != RecordState::Watermark {
        let new = Record {
            section: Section::Closed,
            state: RecordState::Watermark,
            missed_since: None,
            attempt: None,
            ended_at: record.ended_at.or(Some(history.clock().now.wall)),
            ..record.clone()
        };
        history.write(RecordChange::Update { old: record, new });
    } else {
        return false;
    }
    true
}

/// Whether all of the job's records may be deleted. They may not while a scheduled attempt may
/// still be running, since only its record keeps the next attempt from running beside it.
pub fn may_forget(history: &impl History) -> bool {
    let progress = Progress::read(history);
    let is_over = |record: &Record| record.is_settled() && !may_go_on(history, record);
    progress.records().chain(&progress.triggered).all(is_over)
        && Declaration::settled(history).is_ok()
}

fn may_go_on(history: &impl History, record: &Record) -> bool {
    (record.running()).is_some_and(|attempt| !has_lost_hold(history, attempt))
}

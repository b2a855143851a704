//! Recording that an attempt has begun or ended, after its hold has been granted or ended.
//!
//! That change is not committed yet, so no other transaction is changing the attempt's record.

use std::rc::Rc;

use super::hold::Ending;
use super::{
    ALL_TIME, Attempt, History, Record, RecordChange, RecordState, Section, fate, parse_run_name,
};
use crate::liveness::recall;
use crate::time::Micros;
use crate::{Entry, Job, JobKind, TokenCheck};

/// The attempt with these numbers that has this hold on the lock `name`.
pub(super) fn attempt(name: &str, hold: &Entry, numbers: Attempt) -> Attempt {
    Attempt {
        lock: name.into(),
        node: hold.holder.node.clone(),
        token: hold.token,
        started_at: hold.since,
        ..numbers
    }
}

/// The record of the attempt while it runs, in the place that its kind of job gives it.
pub(super) fn running(name: &str, hold: &Entry) -> Record {
    let (section, at) = match hold.job.as_ref().map(|job| job.kind) {
        Some(JobKind::Scheduled) => {
            let run = parse_run_name(name).map(|(_, run)| run);
            (Section::Open, run.unwrap_or(hold.since))
        }
        Some(JobKind::Permanent { .. }) => (Section::Permanent, hold.since),
        Some(JobKind::Temporary { .. }) | None => (Section::Temporary, hold.since),
    };
    let numbers = Attempt {
        number: hold.job.as_ref().map_or(0, |job| job.attempt),
        ..Attempt::default()
    };
    Record {
        section,
        at,
        state: RecordState::Running,
        attempt: Some(attempt(name, hold, numbers)),
        allowance: hold.lease,
        ..Record::default()
    }
}

/// Records that a permanent job has been granted this hold.
pub fn record_start(history: &impl History, name: &str, hold: &Entry) {
    history.write(RecordChange::Insert(running(name, hold)));
}

/// The job in whose history this ending belongs. A temporary job is spared the cost unless it fails.
pub fn job_to_record(hold: &Entry, ending: Ending) -> Option<&Job> {
    let is_spared =
        |job: &Job| matches!(job.kind, JobKind::Temporary { .. }) && ending == Ending::Success;
    (hold.job.as_deref()).filter(|job| !hold.is_finished() && !is_spared(job))
}

/// Records how the attempt has ended. `hold` is as it was before it ended. Answers whether that
/// is as its host says: a success comes too late after a cancel or a timeout.
pub fn record_end(
    history: &impl History,
    name: &str,
    hold: &Entry,
    ending: Ending,
    error: Option<Rc<str>>,
) -> bool {
    let state = match ending {
        Ending::Success => RecordState::Succeeded,
        Ending::Failure => RecordState::Failed,
        Ending::Interruption => RecordState::Interrupted,
    };
    let clock = history.clock();
    let now = clock.now.wall;
    let has_timed_out = recall::has_timed_out(clock, hold, clock.now.steady);
    let expected = running(name, hold);
    let find_in =
        |section| fate::running(history, section, expected.at, hold.token).find(Record::is_settled);
    let stored = find_in(expected.section).or_else(|| find_in(Section::Triggered));
    let running = match &stored {
        Some(stored) => stored.clone(),
        // An attempt whose record was deleted by hand must not move the job's schedule.
        None if expected.section.is_scheduled() => Record {
            section: Section::Temporary,
            at: hold.since,
            ..expected
        },
        None => expected,
    };
    let mut new = running.ended(state, now, has_timed_out, error);
    new.allowance = hold.lease;
    let has_attempts_left = new
        .next_attempt()
        .is_some_and(|it| it.counted() <= it.limit);
    let is_final = matches!(new.state, RecordState::Succeeded | RecordState::Cancelled);
    if new.section.is_open() && (is_final || !has_attempts_left) {
        new.section = Section::closed_for(new.at);
    }
    if new.section.is_scheduled() && new.state == RecordState::Succeeded {
        remember(history, Section::LastSuccess, now, &new);
    }
    let is_as_told = ending != Ending::Success || new.state == state;
    history.write(match stored {
        Some(old) => RecordChange::Update { old, new },
        None => RecordChange::Insert(new),
    });
    is_as_told
}

/// Replaces an open record with `over`, in the section for what is over.
pub(super) fn close(history: &impl History, old: Record, over: Record, allowance: Micros) {
    let new = Record {
        section: Section::closed_for(over.at),
        allowance,
        ..over
    };
    history.write(RecordChange::Update { old, new });
}

/// Has a section that outlasts cleanup keep this moment and the record's state. It waits for no other
/// transaction that does the same, so the section may have more than one record, and the latest counts.
pub(super) fn remember(history: &impl History, section: Section, at: Micros, record: &Record) {
    let earlier = history.records(section, ALL_TIME).find(Record::is_settled);
    let new = Record {
        section,
        at,
        state: record.state,
        allowance: record.allowance,
        ..Record::default()
    };
    if let Some(earlier) = earlier {
        history.write(RecordChange::Delete(earlier));
    }
    history.write(RecordChange::Insert(new));
}

/// Records the success that a job has had before it was first declared, if that is among its latest.
pub(super) fn remember_earlier_success(history: &impl History) {
    const SEARCHED: usize = 1_000;
    let mut closed = history.records(Section::Closed, ALL_TIME).take(SEARCHED);
    let success = closed.find(|it| it.is_committed() && it.state == RecordState::Succeeded);
    drop(closed);
    if let Some(success) = success {
        let at = success.ended_at.unwrap_or(success.at);
        remember(history, Section::LastSuccess, at, &success);
    }
}

/// Whether this node has finished the run `at` this moment already, for a finish that is repeated
/// after a lost reply. The record is written again, so that this answer too waits for a synchronous
/// standby, which the first commit may never have reached.
pub fn confirm_success(history: &impl History, at: Micros, node: &str, token: TokenCheck) -> bool {
    let is_callers = |attempt: &Attempt| *attempt.node == *node && token.admits(attempt.token);
    let success = history
        .records(Section::closed_for(at), at..=at)
        .find(|record| {
            record.is_settled()
                && record.state == RecordState::Succeeded
                && record.attempt.as_ref().is_some_and(is_callers)
        });
    let Some(old) = success else { return false };
    let new = old.clone();
    history.write(RecordChange::Update { old, new });
    true
}

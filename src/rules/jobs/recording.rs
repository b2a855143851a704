//! Recording that an attempt has begun or ended, after its hold has been granted or ended.
//!
//! That change is not committed yet, so no other transaction is changing the attempt's record.

use super::hold::Ending;
use super::{Attempt, History, Record, RecordChange, RecordState, Section, parse_run_name};
use crate::time::Micros;
use crate::{Entry, Job, JobKind, TokenCheck};

/// The attempt that has this hold on the lock `name`, as far as the hold tells.
pub(super) fn attempt(name: &str, hold: &Entry) -> Attempt {
    Attempt {
        lock: name.into(),
        node: hold.holder.node.clone(),
        token: hold.token,
        number: hold.job.as_ref().map_or(0, |job| job.attempt),
        started_at: hold.since,
        ..Attempt::default()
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
    Record {
        section,
        at,
        state: RecordState::Running,
        attempt: Some(attempt(name, hold)),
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

/// Records how the attempt has ended. `hold` is as it was before it ended.
pub fn record_end(history: &impl History, name: &str, hold: &Entry, ending: Ending) {
    let ended = |running: &Record| {
        let is_last = (running.attempt.as_ref()).is_none_or(|it| it.number >= it.limit);
        Record {
            section: match running.section {
                Section::Open if ending == Ending::Success || is_last => Section::Closed,
                section => section,
            },
            state: match ending {
                Ending::Success => RecordState::Succeeded,
                Ending::Failure => RecordState::Failed,
            },
            ended_at: Some(history.clock().now.wall),
            allowance: hold.lease,
            ..running.clone()
        }
    };
    let expected = running(name, hold);
    let is_its = |record: &Record| {
        record.is_settled() && record.running().is_some_and(|it| it.token == hold.token)
    };
    let stored = (history.records(expected.section, expected.at..=expected.at)).find(is_its);
    history.write(match stored {
        Some(old) => RecordChange::Update {
            new: ended(&old),
            old,
        },
        // An attempt whose record was deleted by hand must not move the job's schedule.
        None if expected.section.is_scheduled() => RecordChange::Insert(ended(&Record {
            section: Section::Temporary,
            at: hold.since,
            ..expected
        })),
        None => RecordChange::Insert(ended(&expected)),
    });
}

/// Whether this node has finished the run `at` this moment already, for a finish that is repeated
/// after a lost reply. The record is written again, so that this answer too waits for a synchronous
/// standby, which the first commit may never have reached.
pub fn confirm_success(history: &impl History, at: Micros, node: &str, token: TokenCheck) -> bool {
    let is_callers = |attempt: &Attempt| *attempt.node == *node && token.admits(attempt.token);
    let success = history.records(Section::Closed, at..=at).find(|record| {
        record.is_settled()
            && record.state == RecordState::Succeeded
            && record.attempt.as_ref().is_some_and(is_callers)
    });
    let Some(old) = success else { return false };
    let new = old.clone();
    history.write(RecordChange::Update { old, new });
    true
}

//! Recording how an attempt has ended, after [`crate::jobs::job::end`] has ended its hold.
//!
//! That hold's end is not committed yet, so no other transaction is changing the attempt's record.

use super::{Attempt, History, Record, RecordChange, Section, State, parse_run_name};
use crate::jobs::job::Ending;
use crate::time::Micros;
use crate::{Entry, Job, TokenCheck};

/// The run's moment, if this hold on the lock `name` looks like one that `beehive_job_claim` has
/// granted.
pub(crate) fn run_of(name: &str, hold: &Entry) -> Option<Micros> {
    let job = hold.job.as_ref()?;
    let (prefix, run) = parse_run_name(name)?;
    (*job.name == *prefix).then_some(run)
}

/// Whether this ending belongs in the job's history. A temporary job of `beehive_job_start` is
/// spared the cost unless it fails.
pub fn is_recorded(name: &str, hold: &Entry, ending: Ending) -> bool {
    let is_wanted =
        |job: &Job| job.is_permanent || ending == Ending::Failure || run_of(name, hold).is_some();
    !hold.is_finished() && hold.job.as_deref().is_some_and(is_wanted)
}

/// Records that a permanent job of `beehive_job_start` has been granted this hold.
pub fn record_start(history: &impl History, name: &str, hold: &Entry) {
    history.write(RecordChange::Insert(started(name, hold)));
}

/// Records how the attempt has ended. `hold` is as it was before it ended.
pub fn record_end(history: &impl History, name: &str, hold: &Entry, ending: Ending) {
    let running_in = |section, at| {
        history.records(section, at..=at).find(|record| {
            record.is_settled() && record.running().is_some_and(|it| it.token == hold.token)
        })
    };
    let ended = |running: &Record| {
        let is_last = (running.attempt.as_ref()).is_none_or(|it| it.number >= it.limit);
        Record {
            section: match running.section {
                Section::Open if ending == Ending::Success || is_last => Section::Closed,
                section => section,
            },
            state: match ending {
                Ending::Success => State::Succeeded,
                Ending::Failure => State::Failed,
            },
            ended_at: Some(history.clock().now.wall),
            allowance: hold.lease,
            ..running.clone()
        }
    };
    let claimed = run_of(name, hold).and_then(|run| running_in(Section::Open, run));
    history.write(
        match claimed.or_else(|| running_in(Section::Permanent, hold.since)) {
            Some(old) => RecordChange::Update {
                new: ended(&old),
                old,
            },
            None => RecordChange::Insert(ended(&started(name, hold))),
        },
    );
}

/// Whether this node has finished the run `at` this moment already, for a finish that is repeated
/// after a lost reply. The record is written again, so that this answer too waits for a synchronous
/// standby, which the first commit may never have reached.
pub fn confirm_success(history: &impl History, at: Micros, node: &str, token: TokenCheck) -> bool {
    let is_callers = |attempt: &Attempt| *attempt.node == *node && token.admits(attempt.token);
    let success = history.records(Section::Closed, at..=at).find(|record| {
        record.is_settled()
            && record.state == State::Succeeded
            && record.attempt.as_ref().is_some_and(is_callers)
    });
    let Some(old) = success else { return false };
    let new = old.clone();
    history.write(RecordChange::Update { old, new });
    true
}

/// The record of a running job of `beehive_job_start`.
fn started(name: &str, hold: &Entry) -> Record {
    let job = hold.job.as_deref().cloned().unwrap_or_default();
    Record {
        section: if job.is_permanent {
            Section::Permanent
        } else {
            Section::Temporary
        },
        at: hold.since,
        state: State::Running,
        attempt: Some(Attempt {
            lock: name.into(),
            node: hold.holder.node.clone(),
            token: hold.token,
            number: job.attempt,
            started_at: hold.since,
            ..Attempt::default()
        }),
        allowance: hold.lease,
        ..Record::default()
    }
}

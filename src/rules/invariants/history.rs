//! A second look at every change to a job's history, before it is written.
//!
//! It reads three records at most, all of the run that the change is about. Of a run's records the
//! last attempt's comes first, and since every write is checked, only that one can be running or
//! have succeeded.

use std::fmt::{self, Display};

use crate::jobs::{History, Record, RecordChange, RecordState, Section};
use crate::{Token, Xid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryViolation {
    /// The change is to a record that this other transaction is changing.
    WritesUnsettledRecord { xid: Xid },
    /// The change alters an outcome, or gives a record to another run or attempt.
    RewritesThePast,
    /// An attempt would begin while the one with this token, at the same run, is running.
    RunsTwiceAtOnce { running: Token },
    /// An attempt would begin or succeed after the one with this token has, at the same run.
    RepeatsSuccess { succeeded: Token },
}

impl Display for HistoryViolation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::WritesUnsettledRecord { xid } => write!(
                out,
                "a write to a record that transaction {xid} is changing"
            ),
            Self::RewritesThePast => write!(out, "a change to what has been recorded"),
            Self::RunsTwiceAtOnce { running } => write!(
                out,
                "an attempt beside the running one with token {running}"
            ),
            Self::RepeatsSuccess { succeeded } => write!(
                out,
                "an attempt after the successful one with token {succeeded}"
            ),
        }
    }
}

pub fn check_record(history: &impl History, change: &RecordChange) -> Result<(), HistoryViolation> {
    check(change, |section, record| {
        history.records(section, record.at..=record.at).next()
    })
}

/// `last_in` gives the last attempt that a section has at a record's run.
fn check(
    change: &RecordChange,
    last_in: impl Fn(Section, &Record) -> Option<Record>,
) -> Result<(), HistoryViolation> {
    let old = change.removed();
    if let Some(write) = old.and_then(|old| old.uncommitted) {
        return Err(HistoryViolation::WritesUnsettledRecord { xid: write.xid });
    }
    let Some(new) = change.written() else {
        return Ok(());
    };
    if old.is_some_and(|old| !may_become(old, new)) {
        return Err(HistoryViolation::RewritesThePast);
    }
    let begins_or_succeeds = matches!(new.state, RecordState::Running | RecordState::Succeeded)
        && old.is_none_or(|old| old.state != new.state);
    if !(begins_or_succeeds && new.section.is_scheduled()) {
        return Ok(());
    }
    let last_that_is = |state, section| {
        let last = last_in(section, new).filter(|last| last.state == state)?;
        Some(last.attempt?.token)
    };
    if old.is_none()
        && let Some(running) = [Section::Open, Section::Triggered]
            .into_iter()
            .find_map(|open| last_that_is(RecordState::Running, open))
    {
        return Err(HistoryViolation::RunsTwiceAtOnce { running });
    }
    match last_that_is(RecordState::Succeeded, Section::closed_for(new.at)) {
        Some(succeeded) => Err(HistoryViolation::RepeatsSuccess { succeeded }),
        None => Ok(()),
    }
}

/// A running attempt may get an outcome, and cleanup may strip any record to a watermark.
fn may_become(old: &Record, new: &Record) -> bool {
    let is_same_attempt = old.attempt == new.attempt;
    let keeps_outcome = old.state == RecordState::Running || old.state == new.state;
    old.at == new.at && (new.state == RecordState::Watermark || (is_same_attempt && keeps_outcome))
}

#[cfg(test)]
mod tests {
    use RecordChange::{Delete, Insert};
    use RecordState::{Failed, Running, Succeeded, Watermark};

    use super::HistoryViolation::*;
    use super::*;
    use crate::Uncommitted;
    use crate::jobs::Attempt;

    fn record(token: Token, state: RecordState) -> Record {
        Record {
            section: if state == Running {
                Section::Open
            } else {
                Section::Closed
            },
            state,
            attempt: Some(Attempt {
                token,
                ..Attempt::default()
            }),
            ..Record::default()
        }
    }

    fn update(token: Token, from: RecordState, to: RecordState) -> RecordChange {
        RecordChange::Update {
            old: record(token, from),
            new: record(token, to),
        }
    }

    /// Checks a change to a run whose only other record is that of token 1, in this state.
    fn beside(state: RecordState, change: RecordChange) -> Result<(), HistoryViolation> {
        check(&change, |section, _| {
            Some(record(1, state)).filter(|it| it.section == section)
        })
    }

    #[test]
    fn a_record_that_another_transaction_is_changing_is_not_written_to() {
        let unsettled = Record {
            uncommitted: Uncommitted::of(Some(7), None),
            ..record(2, Failed)
        };
        assert_eq!(
            beside(Failed, Delete(unsettled)),
            Err(WritesUnsettledRecord { xid: 7 })
        );
    }

    #[test]
    fn an_outcome_never_changes_nor_passes_to_another_attempt() {
        assert_eq!(beside(Failed, update(2, Running, Failed)), Ok(()));
        assert_eq!(beside(Failed, update(2, Succeeded, Watermark)), Ok(()));
        assert_eq!(
            beside(Failed, update(2, Failed, Succeeded)),
            Err(RewritesThePast)
        );
        let swap = RecordChange::Update {
            old: record(2, Running),
            new: record(3, Failed),
        };
        assert_eq!(beside(Failed, swap), Err(RewritesThePast));
    }

    #[test]
    fn a_run_never_has_two_running_attempts() {
        let begin = || Insert(record(2, Running));
        assert_eq!(beside(Failed, begin()), Ok(()));
        assert_eq!(
            beside(Running, begin()),
            Err(RunsTwiceAtOnce { running: 1 })
        );
    }

    #[test]
    fn nothing_follows_a_success() {
        assert_eq!(beside(Succeeded, update(1, Succeeded, Succeeded)), Ok(()));
        for change in [Insert(record(2, Running)), update(2, Running, Succeeded)] {
            assert_eq!(
                beside(Succeeded, change),
                Err(RepeatsSuccess { succeeded: 1 })
            );
        }
    }
}

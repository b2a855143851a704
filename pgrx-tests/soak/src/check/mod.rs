//! Judges a history against beehive's promises. Nothing here knows of a server or reads a clock.

mod capacity;
mod errors;
mod exclusion;
mod following;
mod ledger;
mod losses;
mod paths;
mod pause;
mod progress;
mod recalls;
mod schedule;
mod spans;
mod tokens;

use strum::Display;

pub use progress::recovery_times;

use self::losses::Losses;
use crate::history::{Event, History};

/// The ways in which a history can be wrong, the gravest first.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Overlap,
    TooManyPermits,
    ConversionGap,
    PauseCutShort,
    TokenFell,
    HoldLost,
    RecallIgnored,
    StaleWrite,
    JobRanTwice,
    RunUnaccounted,
    WriteLost,
    NotUndone,
    ChangeMissed,
    Crash,
    UnexpectedError,
    Hang,
    NoProgress,
    NotExercised,
}

/// A broken promise, with the calls that prove it.
#[derive(Clone, Debug)]
pub struct Violation {
    pub kind: Kind,
    pub summary: String,
    /// In the order in which they were answered.
    pub evidence: Vec<Event>,
}

impl Violation {
    fn new<'h>(kind: Kind, summary: String, events: impl IntoIterator<Item = &'h Event>) -> Self {
        let mut events: Vec<_> = events.into_iter().collect();
        events.sort_by_key(|event| event.told);
        events.dedup_by(|a, b| std::ptr::eq(*a, *b));
        Self {
            kind,
            summary,
            evidence: events.into_iter().cloned().collect(),
        }
    }
}

/// Every broken promise, by kind and then by time.
pub fn promises(history: &History) -> Vec<Violation> {
    let (spans, mut violations) = spans::of(history);
    for of_one_lock in spans.values() {
        violations.extend(exclusion::check(of_one_lock));
        violations.extend(tokens::check(of_one_lock));
    }
    violations.extend(capacity::check(history, &spans));
    violations.extend(paths::check(&spans));
    violations.extend(following::check(history, &spans));
    violations.extend(pause::check(history));
    let losses = Losses::of(history);
    violations.extend(ledger::check(history, &spans, &losses));
    violations.extend(schedule::check(history, &losses));
    violations.extend(errors::check(history));
    violations.extend(progress::check(history));
    violations.sort_by_key(|violation| {
        let proved_at = violation.evidence.last().map(|event| event.told);
        (violation.kind, proved_at)
    });
    violations
}

/// The broken [`promises`] or, if there are none, whatever the run did not put to the test.
pub fn run(history: &History) -> Vec<Violation> {
    let violations = promises(history);
    if violations.is_empty() {
        let untested = progress::coverage(history).into_iter();
        untested.chain(schedule::coverage(history)).collect()
    } else {
        violations
    }
}

//! Each run of the scheduled job succeeds at most once, none overlaps, and each has an outcome.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use super::errors::{is_disconnection, is_explained};
use super::losses::Losses;
use super::{Kind, Violation};
use crate::history::{Attempt, FaultKind, History, RunRecord, RunState};
use crate::limits::MAX_ATTEMPTS;

const QUERY_CANCELED: &str = "57014";

pub fn check(history: &History, losses: &Losses) -> Vec<Violation> {
    let schedule = &history.schedule;
    let mut runs = BTreeMap::<i64, Vec<RunRecord>>::new();
    for record in &schedule.records {
        runs.entry(record.run).or_default().push(*record);
    }
    let mut successes = BTreeMap::<i64, usize>::new();
    for attempt in &schedule.attempts {
        let is_kept = |(server, told)| !losses.may_include(server, told);
        *successes.entry(attempt.run).or_default() +=
            usize::from(attempt.success.is_some_and(is_kept));
    }

    let unexpected = schedule.errors.iter().filter(|error| {
        let code = error.sqlstate.as_deref();
        // The hosts set `statement_timeout`, which PostgreSQL measures by the wall clock.
        let timed_out_early = code == Some(QUERY_CANCELED)
            && history.had_fault(&error.during, FaultKind::steps_clock);
        !is_disconnection(code) && !is_explained(history, code, &error.during) && !timed_out_early
    });
    let describe = |error| (Kind::UnexpectedError, format!("{error:?}"));
    let mut found = Vec::from_iter(unexpected.map(describe));
    found.extend(overlaps(&schedule.attempts));
    let known = runs
        .keys()
        .chain(successes.keys().filter(|run| successes[run] > 0));
    if let Some((&first, &last)) = known.clone().min().zip(known.max()) {
        for run in first..=last {
            let mut records = runs.remove(&run).unwrap_or_default();
            records.sort_by_key(|record| record.attempt);
            let fault = judge(&records, successes.get(&run).copied().unwrap_or(0));
            found
                .extend(fault.map(|(kind, what)| (kind, format!("run {run} {what}: {records:?}"))));
        }
    }
    let violation = |(kind, summary)| Violation::new(kind, summary, []);
    found.into_iter().map(violation).collect()
}

/// What is wrong with one run, given how many hosts were told for good that they had finished it.
fn judge(records: &[RunRecord], acknowledged: usize) -> Option<(Kind, &'static str)> {
    let is_success = |record: &&RunRecord| record.state == RunState::Succeeded;
    let succeeded = records.iter().filter(is_success).count();
    let is_numbered = (1..).zip(records).all(|(number, it)| it.attempt == number);
    let is_over = match records {
        [only] if only.state == RunState::Missed => true,
        [.., last] if succeeded > 0 => is_numbered && is_success(&last),
        _ => is_numbered && records.len() == MAX_ATTEMPTS,
    };
    if succeeded.max(acknowledged) > 1 {
        Some((Kind::JobRanTwice, "succeeded twice"))
    } else if acknowledged > succeeded {
        Some((Kind::WriteLost, "was finished, and no record says so"))
    } else if !is_over || records.len() > MAX_ATTEMPTS {
        Some((Kind::RunUnaccounted, "has no proper outcome"))
    } else {
        None
    }
}

fn overlaps(attempts: &[Attempt]) -> Vec<(Kind, String)> {
    let mut certain = Vec::from_iter(attempts.iter().filter(|it| !it.certain.is_empty()));
    certain.sort_by_key(|attempt| attempt.certain.start);
    let pairs = certain.windows(2);
    let overlapping = pairs.filter(|pair| pair[1].certain.start < pair[0].certain.end);
    let describe = |pair| (Kind::Overlap, format!("two attempts ran at once: {pair:?}"));
    overlapping.map(describe).collect()
}

/// The outcomes that no run had, if the soak had a scheduled job.
pub fn coverage(history: &History) -> impl Iterator<Item = Violation> {
    let records = &history.schedule.records;
    let is_absent = |state: &RunState| {
        !records.is_empty() && records.iter().all(|record| record.state != *state)
    };
    let absent = RunState::iter().filter(is_absent);
    absent.map(|state| Violation::new(Kind::NotExercised, format!("no run was {state}"), []))
}

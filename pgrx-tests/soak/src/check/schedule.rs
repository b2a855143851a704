//! Each run of the scheduled job succeeds at most once, none overlaps, and each has an outcome.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use super::errors::{is_disconnection, is_explained};
use super::losses::Losses;
use super::{Kind, Violation};
use crate::history::{Attempt, FaultKind, History, RunRecord, RunState, Schedule};
use crate::limits::{ALWAYS_DUE, MAX_ATTEMPTS};

const QUERY_CANCELED: &str = "57014";

/// Among so many attempts, even the outcomes that are left to chance must occur.
const MANY_ATTEMPTS: usize = 300;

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
    let finished = successes.keys().filter(|run| successes[run] > 0);
    for &run in finished
        .chain(&schedule.triggered)
        .chain(schedule.reruns.keys())
    {
        runs.entry(run).or_default();
    }
    let due = runs.keys().copied().filter(|run| run % ALWAYS_DUE == 0);
    if let Some((first, last)) = due.clone().min().zip(due.max()) {
        for run in (first..=last).step_by(ALWAYS_DUE as usize) {
            runs.entry(run).or_default();
        }
    }
    for (run, records) in runs {
        let fault = judge(
            schedule,
            run,
            &records,
            successes.get(&run).copied().unwrap_or(0),
        );
        found.extend(fault.map(|(kind, what)| (kind, format!("run {run} {what}: {records:?}"))));
    }
    let violation = |(kind, summary)| Violation::new(kind, summary, []);
    found.into_iter().map(violation).collect()
}

/// What is wrong with one run, given how many hosts were told for good that they had finished it.
fn judge(
    schedule: &Schedule,
    run: i64,
    records: &[RunRecord],
    acknowledged: usize,
) -> Option<(Kind, &'static str)> {
    use RunState::{Cancelled, Interrupted, Succeeded};
    let (rerun, is_cancelled) = (schedule.reruns.get(&run), schedule.cancelled.contains(&run));
    let reruns = usize::from(rerun.is_some());
    let count = |state| records.iter().filter(|it| it.state == state).count();
    let attempts = records.iter().filter(|it| it.attempt > 0).count();
    let counted = attempts.saturating_sub(count(Interrupted));

    // Only a rerun follows the end of a run, or starts the numbers again, as it does after cleanup.
    let is_restart = |pair: &&[RunRecord]| {
        pair[0].attempt == 0 || pair[0].state == Cancelled || pair[1].attempt != pair[0].attempt + 1
    };
    let may_follow = |pair: &[RunRecord]| pair[0].state != Succeeded && pair[1].attempt > 0;
    let is_orderly = records.first().is_some_and(|first| first.attempt <= 1)
        && records.windows(2).all(may_follow)
        && records.windows(2).filter(is_restart).count() <= reruns
        && counted <= MAX_ATTEMPTS + reruns
        && (is_cancelled || count(Cancelled) == 0);
    let is_over = match (records.last().map(|last| last.state), rerun) {
        _ if is_cancelled => true,
        (Some(Interrupted), _) => false,
        (_, Some(&earlier)) => attempts > earlier,
        (last, None) => last == Some(Succeeded) || attempts == 0 || counted == MAX_ATTEMPTS,
    };
    if count(Succeeded).max(acknowledged) > 1 {
        Some((Kind::JobRanTwice, "succeeded twice"))
    } else if acknowledged > count(Succeeded) {
        Some((Kind::WriteLost, "was finished, and no record says so"))
    } else if is_cancelled && count(Succeeded) > reruns {
        Some((Kind::RecallIgnored, "succeeded after it was cancelled"))
    } else if !is_orderly || !is_over {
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

/// The outcomes that no run had, and the orders that never worked, if the soak had a scheduled job.
pub fn coverage(history: &History) -> impl Iterator<Item = Violation> {
    use RunState::{Abandoned, Failed, Missed, Succeeded};
    let schedule = &history.schedule;
    let is_upgrade = history.faults.iter().any(|fault| fault.kind.is_upgrade());
    let needs_all = schedule.attempts.len() >= MANY_ATTEMPTS && !is_upgrade;
    let is_absent = |state: &RunState| {
        (needs_all || matches!(state, Succeeded | Failed | Abandoned | Missed))
            && !schedule.records.is_empty()
            && schedule.records.iter().all(|record| record.state != *state)
    };
    let mut absent = Vec::from_iter(RunState::iter().filter(is_absent).map(|it| it.to_string()));
    absent.extend((needs_all && schedule.triggered.is_empty()).then(|| "triggered".to_owned()));
    absent.extend((needs_all && schedule.reruns.is_empty()).then(|| "rerun".to_owned()));
    let violation = |what| Violation::new(Kind::NotExercised, format!("no run was {what}"), []);
    absent.into_iter().map(violation)
}

//! What an administrator does to a scheduled job: pause, resume, trigger and cancel.

use std::cell::Cell;
use std::rc::Rc;

use super::declaration::Pause;
use super::fate::{self, Fate};
use super::progress::{self, Progress};
use super::run_name::{self, run_name};
use super::runs::Runs;
use super::{
    Declaration, History, Record, RecordChange, RecordState, Section, cleanup, pacing, recording,
};
use crate::leases::recall;
use crate::limits::{self, BadArgument};
use crate::time::{MILLISECOND, Micros, NEVER};
use crate::{Holder, Obstacle, Quoted, Stop, TokenCheck, WaitFor};

/// Each claim of a job reads all its triggered runs.
const MOST_TRIGGERED: usize = 1_000;

/// Who acts, and why.
pub struct Order {
    pub by: Holder,
    pub reason: Option<Rc<str>>,
    /// How long the order's transaction may stall before it is evicted.
    pub allowance: Micros,
}

#[derive(Debug)]
pub enum Denied {
    /// The order may be given again once this has gone.
    Blocked(Obstacle),
    Bad(BadArgument),
}

impl From<Stop> for Denied {
    fn from(stop: Stop) -> Self {
        Self::Blocked(match stop {
            Stop::Blocked(obstacle) => obstacle,
            _ => Obstacle::until(NEVER, WaitFor::AnyChange),
        })
    }
}

fn declared(history: &impl History) -> Result<Declaration, Denied> {
    let stored = Declaration::settled(history).map_err(Denied::Blocked)?;
    stored.ok_or_else(|| {
        let bad = BadArgument::new(format!("nobody has claimed job {}", Quoted(history.job())));
        Denied::Bad(bad.hint("beehive_schedules lists the jobs."))
    })
}

fn require_settled<'r>(mut records: impl Iterator<Item = &'r Record>) -> Result<(), Denied> {
    match records.find_map(Record::writer) {
        Some(writer) => Err(Denied::Blocked(Obstacle::behind(
            writer,
            WaitFor::AnyChange,
        ))),
        None => Ok(()),
    }
}

/// Answers whether the job was not paused before.
pub fn pause(history: &impl History, order: &Order) -> Result<bool, Denied> {
    let old = declared(history)?;
    if old.pause.is_some() {
        return Ok(false);
    }
    let pause = Some(Pause {
        since: history.clock().now.wall,
        reason: order.reason.clone(),
    });
    let new = Declaration {
        pause,
        ..old.clone()
    };
    new.store(history, Some(&old), order.allowance);
    Ok(true)
}

/// Answers whether the job was paused. If no host has recorded the runs that came due meanwhile as
/// skipped, this does, so that none is made up.
pub fn resume(history: &impl History, order: &Order) -> Result<bool, Denied> {
    let old = declared(history)?;
    let Some(pause) = &old.pause else {
        return Ok(false);
    };
    let progress = Progress::read(history);
    if progress.is_undecided() {
        require_settled(progress.records())?;
    }
    let now = history.clock().now.wall;
    let reached = progress.reached().unwrap_or(pause.since);
    let blank = Record {
        state: RecordState::Skipped,
        ended_at: Some(now),
        oldest_open: progress.oldest_open(),
        allowance: order.allowance,
        ..Record::default()
    };
    Runs::with(history, &old, |runs| {
        if runs.last_between(reached.max(pause.since), now).is_some() {
            pacing::pass_over(history, runs, reached, now, &blank);
        }
    });
    let new = Declaration {
        pause: None,
        ..old.clone()
    };
    new.store(history, Some(&old), order.allowance);
    Ok(true)
}

/// Takes the job off the list until its next claim. Answers whether it was on it.
pub fn retire(history: &impl History, order: &Order) -> Result<bool, Denied> {
    let stored = Declaration::settled(history).map_err(Denied::Blocked)?;
    let Some(old) = stored.filter(|old| !old.is_retired) else {
        return Ok(false);
    };
    let new = Declaration {
        is_retired: true,
        ..old.clone()
    };
    new.store(history, Some(&old), order.allowance);
    Ok(true)
}

/// Asks for one more attempt at `run`, or for a run now. Answers with the run's name. To ask for
/// what has been asked for, and has not begun, changes nothing.
pub fn trigger(
    history: &impl History,
    order: &Order,
    run: Option<Micros>,
    retention: Micros,
) -> Result<Rc<str>, Denied> {
    let job = declared(history)?;
    let triggered = progress::triggered(history);
    let is_same = |it: &&Record| run.map_or(run_name::is_extra(it.at), |run| it.at == run);
    require_settled(triggered.iter().filter(is_same))?;
    let mut asked = triggered.iter().filter(is_same);
    if let Some(asked) = asked.find(|it| it.state == RecordState::Triggered) {
        return Ok(run_name(history.job(), asked.at));
    }
    let count = triggered.len() + 1;
    limits::at_most("a job", count, MOST_TRIGGERED, "triggered runs").map_err(Denied::Bad)?;
    let at = match run {
        Some(run) => reopen(history, &job, order, run, retention).map(|()| run)?,
        None => unused_moment(history)?,
    };
    history.write(RecordChange::Insert(Record {
        section: Section::Triggered,
        at,
        state: RecordState::Triggered,
        ended_at: Some(history.clock().now.wall),
        allowance: order.allowance,
        ..Record::default()
    }));
    Ok(run_name(history.job(), at))
}

/// The moment of a run that is asked for now, which no other run has or will have.
fn unused_moment(history: &impl History) -> Result<Micros, Denied> {
    let longest = limits::NAME_CHARACTERS - run_name::EXTRA_SUFFIX_CHARACTERS;
    let length = history.job().chars().count();
    limits::at_most("job", length, longest, "characters").map_err(Denied::Bad)?;
    let is_used = |at| {
        let has_it = |section| history.records(section, at..=at).next().is_some();
        !run_name::is_extra(at) || has_it(Section::Triggered) || has_it(Section::Extra)
    };
    let mut at = history.clock().now.wall.div_euclid(MILLISECOND) * MILLISECOND;
    while is_used(at) {
        at -= MILLISECOND;
    }
    Ok(at)
}

/// Checks that the run is over and has not succeeded. A retry that it awaits gives way to the trigger.
fn reopen(
    history: &impl History,
    job: &Declaration,
    order: &Order,
    run: Micros,
    retention: Micros,
) -> Result<(), Denied> {
    let refuse = |why: &str| {
        let name = run_name(history.job(), run);
        let bad = BadArgument::new(format!("run {} {why}", Quoted(&name)));
        Denied::Bad(
            bad.hint("beehive_job_runs lists the runs. Leave scheduled_at out for a run now."),
        )
    };
    let sections = [Section::Open, Section::Triggered, Section::closed_for(run)];
    let records = Vec::from_iter(
        sections
            .into_iter()
            .flat_map(|it| history.records(it, run..=run)),
    );
    require_settled(records.iter())?;
    let last = records
        .into_iter()
        .next()
        .or_else(|| gap_with(history, job, run));
    // Cleanup may have removed the success that followed so old a record. A retention of zero is for ever.
    let now = history.clock().now.wall;
    let is_known = |it: &Record| {
        it.state != RecordState::Watermark
            && (retention == 0 || !cleanup::may_be_due(it, now, retention))
    };
    let last = (last.filter(is_known)).ok_or_else(|| refuse("is not in the job's history"))?;
    if last.state == RecordState::Succeeded {
        return Err(refuse("has succeeded"));
    }
    if last.section.is_open() {
        match fate::settle(history, &last, &order.by, order.allowance)? {
            Fate::Live { .. } => return Err(refuse("is running")),
            Fate::Over(over) => recording::close(history, last, *over, order.allowance),
        }
    }
    Ok(())
}

/// The record that sums up this run among many that were passed over.
fn gap_with(history: &impl History, job: &Declaration, run: Micros) -> Option<Record> {
    let is_a_run = Runs::with(history, job, |runs| runs.first_after(run - 1)) == Some(run);
    let later = history.records(Section::Closed, run..=Micros::MAX);
    let mut gaps =
        later.filter(|it| it.is_settled() && it.missed_since.is_some_and(|it| it <= run));
    is_a_run.then(|| gaps.next())?
}

/// Recalls the running attempts, and withdraws the triggers and retries that await a host. Adds to
/// `recalled` as it goes, since it may be blocked half way.
pub fn cancel(history: &impl History, order: &Order, recalled: &Cell<i64>) -> Result<(), Denied> {
    declared(history)?;
    let progress = Progress::read(history);
    require_settled(progress.unfinished())?;
    for old in progress.unfinished().filter(|it| !it.is_cancelled).cloned() {
        let cancelled = Record {
            is_cancelled: true,
            error: order.reason.clone(),
            allowance: order.allowance,
            ..old.clone()
        };
        match fate::settle(history, &old, &order.by, order.allowance)? {
            Fate::Live { attempt, .. } => {
                let token = TokenCheck::Is(Some(attempt.token));
                history.decide(&attempt.lock, |lock| {
                    recall::recall(lock, None, token, order.allowance)
                })?;
                history.write(RecordChange::Update {
                    old,
                    new: cancelled,
                });
                recalled.set(recalled.get() + 1);
            }
            Fate::Over(_) if old.state == RecordState::Triggered => {
                withdraw(history, old, cancelled);
            }
            Fate::Over(over) => recording::close(history, old, *over, order.allowance),
        }
    }
    Ok(())
}

/// A run that was asked for is cancelled. One that was to be repeated stays as it was.
fn withdraw(history: &impl History, trigger: Record, cancelled: Record) {
    let run = trigger.at;
    let is_new =
        run_name::is_extra(run) && history.records(Section::Extra, run..=run).next().is_none();
    history.write(RecordChange::Delete(trigger));
    if is_new {
        history.write(RecordChange::Insert(Record {
            section: Section::Extra,
            state: RecordState::Cancelled,
            ..cancelled
        }));
    }
}

//! A job's row of `beehive_schedules`, from a few records however long its history is.

use super::progress::{Progress, latest_committed};
use super::runs::Runs;
use super::{Declaration, History, Record, RecordState, Section, fate};
use crate::time::{MINUTE, Micros};

/// A run that no host has begun for this long is overdue.
const OVERDUE_AFTER: Micros = MINUTE;

pub struct Overview {
    pub declaration: Declaration,
    pub is_running: bool,
    /// The first run that has not begun. It may be past.
    pub next_at: Option<Micros>,
    /// The latest run and the state of its last attempt.
    pub last_run: Option<(Micros, RecordState)>,
    pub last_success_at: Option<Micros>,
    /// A run that is overdue.
    pub overdue: Option<Micros>,
    /// The future moment up to which a claim has put the job's runs out of reach.
    pub claimed_ahead: Option<Micros>,
}

impl Overview {
    /// None for a job that nobody has claimed, or that is retired.
    pub fn of(history: &impl History) -> Option<Self> {
        let declaration = Declaration::committed(history).filter(|it| !it.is_retired)?;
        Some(Self::new(history, declaration, &Progress::read(history)))
    }

    pub(super) fn new(
        history: &impl History,
        declaration: Declaration,
        progress: &Progress,
    ) -> Self {
        let now = history.clock().now.wall;
        let unfinished = progress.unfinished().filter(|it| it.is_committed());
        let (asked, begun): (Vec<_>, Vec<_>) = unfinished
            .map(|record| fate::as_it_stands(history, record))
            .partition(|record| record.state == RecordState::Triggered);
        let running_since = (begun.iter().filter_map(Record::running)).map(|it| it.started_at);
        let running_since = running_since.min();

        let reached = progress.reached();
        let after = reached.unwrap_or(declaration.seen.claimed_at - MINUTE);
        let is_active = declaration.pause.is_none();
        let next_at = Runs::with(history, &declaration, |runs| runs.first_after(after));
        let last_run = last_run(history, begun);
        let late = now - OVERDUE_AFTER;
        // Behind an attempt that hangs, the hosts record each run as missed when the next comes due.
        let is_stuck = last_run.as_ref().map(|it| it.state) == Some(RecordState::Missed);
        let missed = running_since.filter(|_| is_stuck).and_then(|since| {
            let mut closed = history.records(Section::Closed, since..=late);
            Some(closed.find(|it| it.state == RecordState::Missed)?.at)
        });
        let asked = asked.iter().filter_map(|record| record.ended_at);
        let due = asked.chain(next_at).chain(missed).min();
        Self {
            is_running: running_since.is_some(),
            next_at: next_at.filter(|_| is_active),
            last_run: last_run.map(|record| (record.at, record.state)),
            last_success_at: latest_committed(history, Section::LastSuccess).map(|it| it.at),
            overdue: due.filter(|due| is_active && *due <= late),
            claimed_ahead: reached.filter(|reached| *reached > now + MINUTE),
            declaration,
        }
    }

    /// The column `state`.
    pub fn state(&self) -> &'static str {
        match self {
            _ if self.declaration.pause.is_some() => "paused",
            Self {
                overdue: Some(_), ..
            } => "overdue",
            Self {
                is_running: true, ..
            } => "running",
            _ => "idle",
        }
    }
}

/// The record of the last attempt at the latest run, among these unfinished ones and all others.
pub(super) fn last_run(history: &impl History, unfinished: Vec<Record>) -> Option<Record> {
    let latest_in = |section| latest_committed(history, section);
    let finished = [Section::LastRun, Section::Closed, Section::Extra].map(latest_in);
    (finished.into_iter().flatten().chain(unfinished)).max_by_key(|record| record.at)
}

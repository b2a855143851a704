//! *Past holds*: how and when a plan ends a hold, for `beehive_history`.

use crate::liveness::expiry::{Lease, keeper};
use crate::liveness::recall;
use crate::time::Micros;
use crate::{Change, Entry, Kind, Lane, Lock, Outcome, Plan};

/// The column `outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Released,
    /// Its lease ran out, and its holder did not come back to it.
    Takeover,
    Forced,
    /// It was recalled or timed out, and then released or outlasted.
    Recalled,
}

impl End {
    pub fn word(self) -> &'static str {
        match self {
            Self::Released => "released",
            Self::Takeover => "takeover",
            Self::Forced => "forced",
            Self::Recalled => "recalled",
        }
    }
}

pub struct PastHold<'a> {
    pub hold: &'a Entry,
    pub end: End,
    /// On the wall clock: now, or the end of the lease if that came first.
    pub ended_at: Micros,
}

impl PastHold<'_> {
    pub fn waited(&self) -> Micros {
        self.hold.waited.unwrap_or(0)
    }

    pub fn held(&self) -> Micros {
        self.ended_at.saturating_sub(self.hold.since)
    }
}

/// Which past holds are kept.
#[derive(Clone, Copy, Debug)]
pub struct Keeping {
    /// `beehive.history_min_duration`
    pub min_duration: Micros,
    /// `beehive.history_rows`
    pub rows: i64,
    /// `beehive.retention`
    pub retention: Micros,
}

impl Keeping {
    pub fn records(&self, past: &PastHold, now: Micros) -> bool {
        past.waited().saturating_add(past.held()) >= self.min_duration
            && self.keeps(0, past.ended_at, now)
    }

    /// Whether a row stays, when this many have been written since.
    pub fn keeps(&self, later_rows: i64, ended_at: Micros, now: Micros) -> bool {
        later_rows < self.rows
            && (self.retention == 0 || ended_at.saturating_add(self.retention) > now)
    }
}

/// The holds that the plan ends. It must not have been written yet.
pub fn ended_by<'a, T>(
    lock: &'a impl Lock,
    plan: &'a Plan<T>,
) -> impl Iterator<Item = PastHold<'a>> {
    // A reset is the only use of force with no event, and leaves no trace.
    let is_event = |change: &Change| matches!(change, Change::Log(..));
    let is_reset = plan.outcome == Outcome::Forced && !plan.changes.iter().any(is_event);
    let changes = plan.changes.iter().filter(move |_| !is_reset);
    (changes.filter_map(hold_ended_by)).map(|hold| describe(lock, hold, plan.outcome))
}

/// A job's hold ends with the job's work, though its row may stay as a record.
fn hold_ended_by(change: &Change) -> Option<&Entry> {
    let is_at_work = |row: &Entry| !row.is_finished() && !row.is_given_up();
    let old = change.removed().filter(|old| is_at_work(old))?;
    let goes_on = |new: &Entry| new.is_hold() && new.token == old.token && is_at_work(new);
    let has_ended = old.is_hold() && !change.written().is_some_and(goes_on);
    (has_ended || is_discarded_hold(old)).then_some(old)
}

/// Whether a transaction discarded this hold and rolled back, so that its end is still unrecorded.
/// A marker has never been entered.
fn is_discarded_hold(row: &Entry) -> bool {
    row.is_free() && row.hold_count > 0 && Lane::HOLDS.contains(&row.lane)
}

fn describe<'a>(lock: &impl Lock, row: &'a Entry, outcome: Outcome) -> PastHold<'a> {
    let clock = lock.clock();
    let hold = Entry {
        kind: Kind::Hold,
        ..row.clone()
    };
    let is_kept = keeper(clock, &hold).is_some();
    // A kept hold never runs out. If its keeper could not free it, it ends now that it is found.
    let until = match Lease::of_row(clock, &hold).until {
        until if until > clock.now.steady => until,
        _ => Lease::with_heartbeats(lock, &hold).until,
    };
    let has_run_out = until <= clock.now.steady;
    let ended_at = match has_run_out {
        true => clock.wall(until, hold.stamp).min(clock.now.wall),
        false => clock.now.wall,
    };
    let was_recalled = recall::since(clock, &hold).is_some_and(|at| !has_run_out || at <= ended_at);
    let end = match outcome {
        Outcome::Forced if row.is_hold() => End::Forced,
        _ if was_recalled => End::Recalled,
        Outcome::Released | Outcome::JobFinished => End::Released,
        _ if !is_kept && (has_run_out || row.is_free()) => End::Takeover,
        _ => End::Released,
    };
    PastHold {
        hold: row,
        end,
        // The wall clock may have been set back.
        ended_at: ended_at.max(row.since),
    }
}

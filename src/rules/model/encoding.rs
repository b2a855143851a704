//! How states that have no column of their own are kept in the table. Dumps carry this encoding
//! from one release to the next, so it cannot change.

use std::borrow::Cow;
use std::rc::Rc;

use crate::{ConnectionId, Entry, JobKind, JobState, Kind, Lane, Micros};

/// The kind of a row, from its columns `lane`, `free` and `place`, and from whether it has a value
/// in `recalled_at` or `job_timeout`.
pub fn kind(lane: Lane, free: bool, place: i64, has_recall: bool) -> Kind {
    match lane {
        Lane::Exclusive if free => Kind::Marker,
        _ if free => Kind::Discarded,
        Lane::Exclusive | Lane::Shared => Kind::Hold,
        Lane::ExclusiveQueue | Lane::SemaphoreQueue | Lane::SharedQueue => Kind::Request,
        Lane::Loss if has_recall => Kind::RecallNotice,
        Lane::Loss if place < 0 => Kind::Waiver,
        Lane::Loss => Kind::Notice,
        Lane::Heartbeat => Kind::Heartbeat,
        Lane::Intent | Lane::IntentQueue => Kind::Intent,
        Lane::Limit => Kind::Limit,
    }
}

/// An era's id is odd. Without this bit, the column `run` says that the row's keeper belonged to an
/// earlier era and no longer counts. The column `keeper` itself cannot be overwritten in place.
const KEEPER_COUNTS: i64 = 1;

/// The era of a row's stamp, and its keeper, from its columns `run` and `keeper`.
pub fn era_and_keeper(run: i64, keeper: Option<ConnectionId>) -> (i64, Option<ConnectionId>) {
    (
        run | KEEPER_COUNTS,
        keeper.filter(|_| run & KEEPER_COUNTS != 0),
    )
}

/// The column `run` of a row whose keeper no longer counts.
pub fn era_without_keeper(era: i64) -> i64 {
    era & !KEEPER_COUNTS
}

/// The kind of a job, from its row's columns `job_permanent` and `job_retention`. The retention of
/// a job that is not scheduled is never zero.
pub fn job_kind(is_permanent: bool, retention: Micros) -> JobKind {
    match (is_permanent, retention) {
        (true, _) => JobKind::Permanent { retention },
        (false, 0) => JobKind::Scheduled,
        (false, _) => JobKind::Temporary { retention },
    }
}

/// The state of a job, from its row's columns `lease` and `job_finished_at`.
pub fn job_state(lease: Micros, finished_at: Option<Micros>) -> JobState {
    match finished_at {
        Some(at) => JobState::Finished { at },
        None if lease == 0 => JobState::GivenUp,
        None => JobState::Running,
    }
}

/// The column `lease` of a row.
pub fn lease(row: &Entry) -> Micros {
    if row.is_given_up() { 0 } else { row.lease }
}

/// The column `thread` of a row. An intent's has a `/` in front. Rows are indexed by node, name and
/// thread, so a search for a holder's stake would otherwise walk over all that holder's intents.
pub fn thread(lane: Lane, thread: &str) -> Cow<'_, str> {
    match lane {
        Lane::Intent | Lane::IntentQueue => format!("/{thread}").into(),
        _ => thread.into(),
    }
}

/// The holder's thread, from a row's column `thread`.
pub fn thread_of(lane: Lane, column: Rc<str>) -> Rc<str> {
    match lane {
        Lane::Intent | Lane::IntentQueue => column.strip_prefix('/').unwrap_or(&column).into(),
        _ => column,
    }
}

/// The column `place` of a waiver, from a positive number that no other row has.
pub(crate) fn waiver_place(unused_number: i64) -> i64 {
    -unused_number
}

/// The column `place` of a row with this token or ticket. Shared holds, their like among intents,
/// and limits sort the newest first.
pub(crate) fn place(lane: Lane, number: i64) -> i64 {
    match lane {
        Lane::Shared | Lane::Intent | Lane::Limit => -number,
        _ => number,
    }
}

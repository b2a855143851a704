//! What a job's callers have declared, and whether an administrator has paused it.

use std::rc::Rc;

use crate::time::Micros;
use crate::{RowId, Uncommitted};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// None if the caller's own scheduler says when a run is due.
    pub text: Option<Rc<str>>,
    pub zone: Rc<str>,
}

/// One tuple of a job's row in `beehive_schedules`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Declaration {
    pub id: RowId,
    /// Set while another transaction is changing this tuple.
    pub uncommitted: Option<Uncommitted>,
    pub schedule: Schedule,
    /// The latest first.
    pub replaced: Vec<Schedule>,
    /// Where the job is defined, as its callers name that.
    pub source: Option<Rc<str>>,
    pub pause: Option<Pause>,
    /// Its callers have said that they no longer serve the job.
    pub is_retired: bool,
    /// For a job with no schedule: the latest run that was said to be due, and could not begin.
    pub announced: Option<Announcement>,
    /// How long the transaction that wrote this tuple may stall before it is evicted.
    pub allowance: Micros,
    pub seen: Sightings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Announcement {
    pub run: Micros,
    /// When a host first said so.
    pub since: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pause {
    pub since: Micros,
    pub reason: Option<Rc<str>>,
}

/// When hosts have last claimed, on the wall clock. No rollback undoes these, and no run's
/// happening once rests on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sightings {
    pub claimed_at: Micros,
    /// A hash of the node that claimed then.
    pub claimant: i64,
    /// The latest claim of any other node.
    pub other_at: Micros,
    /// The latest claim that brought the current schedule.
    pub current_at: Micros,
    /// The latest that brought a replaced one.
    pub replaced_at: Micros,
}

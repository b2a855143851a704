//! What the hosts of the scheduled job were told, and what its history said.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use strum::{Display, EnumIter, EnumString};

use super::Time;

/// The scheduled job's part of a run of the soak.
#[derive(Debug, Default)]
pub struct Schedule {
    pub attempts: Vec<Attempt>,
    /// Every row that `beehive_job_runs` ever showed as over, cleaned since or not, in order.
    pub records: Vec<RunRecord>,
    /// The runs that `beehive_job_trigger` made.
    pub triggered: BTreeSet<i64>,
    /// The runs that it was to repeat, each with how many attempts it had had at least.
    pub reruns: BTreeMap<i64, usize>,
    /// The runs whose attempt, retry or trigger `beehive_job_cancel` stopped.
    pub cancelled: BTreeSet<i64>,
    pub errors: Vec<HostError>,
}

/// A call about the job that failed.
#[derive(Clone, Debug)]
pub struct HostError {
    pub during: Range<Time>,
    /// None if the connection just closed.
    pub sqlstate: Option<Box<str>>,
    pub message: Box<str>,
}

/// An attempt that a host was granted.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// The run's moment, in milliseconds.
    pub run: i64,
    /// The primary that granted it.
    pub server: u16,
    /// When the host could count on its hold.
    pub certain: Range<Time>,
    /// The primary that acknowledged its finish, and when.
    pub success: Option<(u16, Time)>,
}

#[derive(Clone, Copy, Debug)]
pub struct RunRecord {
    pub run: i64,
    /// 0 for a run that had no attempt.
    pub attempt: i32,
    pub state: RunState,
}

#[derive(Clone, Copy, Debug, Display, EnumIter, EnumString, PartialEq, Eq)]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    Succeeded,
    Failed,
    Abandoned,
    Missed,
    Skipped,
    Cancelled,
    Interrupted,
    /// Failed, by its timeout.
    TimedOut,
}

//! What the hosts of the scheduled job were told, and what its history said.

use std::ops::Range;

use strum::{Display, EnumIter, EnumString};

use super::Time;

/// The scheduled job's part of a run of the soak.
#[derive(Debug, Default)]
pub struct Schedule {
    pub attempts: Vec<Attempt>,
    /// Every row that `beehive_job_runs` ever showed as over, cleaned since or not.
    pub records: Vec<RunRecord>,
    pub errors: Vec<HostError>,
}

/// A host's call that failed.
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
    /// The second of the schedule.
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
    /// 0 for a missed run.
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
}

//! Holds that run work once, or by a schedule.
//!
//! An *attempt* at a job is an exclusive hold, of one of the kinds in [`crate::JobKind`]. A *run* is
//! one moment of a schedule, and an attempt at it holds a lock that is named for the run.
//!
//! Each attempt at a run and each missed run has a [`Record`] in the job's [`History`], and the
//! records alone decide which attempt may begin. They can, because an attempt is recorded as running
//! by the transaction that grants its hold, and as anything else only once that hold has ended.
//!
//! | modules | subject |
//! | --- | --- |
//! | [`period`], `cron`, `timetable`, `runs`, `run_name` | The calendar, and the names of locks that come from it. |
//! | `declaration`, `declaring` | A job's one schedule, its pause, and when hosts have claimed it. |
//! | [`hold`] | Asking for, extending and ending an attempt's hold. |
//! | `history`, [`recording`] | The records, and writing down that an attempt has begun or ended. |
//! | `progress`, `fate` | How far a job has got, and what has become of its running attempts. |
//! | `pacing`, `backlog` | Which runs and retries are due. |
//! | [`claim`], `answer` | Bringing the history up to date, and granting the attempt that is due. |
//! | [`control`] | Pausing, resuming, triggering and cancelling. |
//! | [`cleanup`], `overview`, [`trouble`] | Removing old records, and reporting on a job. |

mod answer;
mod backlog;
pub mod claim;
pub mod cleanup;
pub mod control;
mod cron;
mod declaration;
mod declaring;
mod fate;
mod history;
pub mod hold;
mod overview;
mod pacing;
pub mod period;
mod progress;
pub mod recording;
mod run_name;
mod runs;
mod timetable;
pub mod trouble;

pub use answer::Answer;
pub use backlog::Backlog;
pub use cron::Cron;
pub use declaration::{Announcement, Declaration, Pause, Schedule, Sightings};
pub use fate::state_of;
pub use history::{ALL_TIME, Attempt, History, Record, RecordChange, RecordState, Section};
pub use overview::Overview;
pub use pacing::Pacing;
pub use run_name::{RUN_SUFFIX_CHARACTERS, parse_run_name};
pub use timetable::Timetable;

//! Jobs that run by a schedule, and the history of what ran.
//!
//! A *run* is one moment of a job's schedule. An *attempt* at a run is an ordinary job hold, on a
//! lock that is named for the run. Each attempt and each missed run has a [`Record`] in the job's
//! [`History`], and the records alone decide which attempt may begin. They can, because an attempt
//! is recorded as running by the transaction that grants its hold, and as anything else only once
//! that hold has ended.

pub mod claim;
pub mod cleanup;
pub mod ending;
pub mod trouble;

mod attempt;
mod cron;
mod due;
mod history;
mod progress;
mod run_name;
mod timetable;

pub use attempt::is_abandoned;
pub use cron::Cron;
pub use history::{ALL_TIME, Attempt, History, Record, RecordChange, Section, State};
pub use run_name::{RUN_SUFFIX_CHARACTERS, parse_run_name};
pub use timetable::Timetable;

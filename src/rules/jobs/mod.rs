//! Holds that run work once, or by a schedule.

pub mod job;
pub mod period;
pub mod schedule;

//! Jobs that are claimed by a schedule, and the history of what ran.

mod cleanup;
mod control;
mod declaring;
mod due_runs;
mod extending;
mod faults;
mod fleet;
mod history;
mod listing;
mod overlap;
mod retries;
mod started_jobs;
mod support;
mod ticks;
mod times;
mod transactions;

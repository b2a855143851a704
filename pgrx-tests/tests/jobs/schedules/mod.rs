//! Jobs that are claimed by a schedule, and the history of what ran.

mod cleanup;
mod due_runs;
mod extending;
mod faults;
mod fleet;
mod history;
mod overlap;
mod retries;
mod started_jobs;
mod support;
mod times;
mod transactions;

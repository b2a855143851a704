//! Retiring the jobs of lines that have been removed, so that they are not overdue for ever.
//!
//! A host that still has such a line brings its job back by its next claim, and is then owed the
//! runs of the last minute.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;

use crate::clock::Moment;
use crate::database::{Error, text};
use crate::exit::say;
use crate::scheduler::Scheduler;

/// Retires the jobs of the source `$1` that are not among `$2`: those of `$3` at once, unless a run
/// has been waiting for another host, and any that no host has claimed for five minutes. Gives those
/// of `$3` that are left, and a job of `$2` that another source has claimed lately, with that source.
const RETIRE: &str = "
    WITH jobs AS MATERIALIZED (
        SELECT job, source, next_at, job IN (SELECT json_array_elements_text($2)) AS is_kept,
            job IN (SELECT json_array_elements_text($3)) AS is_dropped,
            greatest(last_claimed_at, pg_postmaster_start_time()) < now() - interval '5 min' AS is_stale
        FROM beehive_schedules ORDER BY job),
    removed AS MATERIALIZED (
        SELECT job, is_dropped, CASE
            WHEN NOT is_stale AND (NOT is_dropped OR next_at < now() - interval '30 s') THEN false
            WHEN EXISTS (SELECT FROM beehive_job_runs WHERE job = jobs.job AND state = 'running') THEN false
            ELSE beehive_job_retire(job) END AS is_retired
        FROM jobs WHERE source = $1 AND NOT is_kept)
    SELECT (SELECT json_agg(job) FILTER (WHERE is_dropped AND NOT is_retired) FROM removed), job, source
    FROM (SELECT) one LEFT JOIN jobs ON is_kept AND source <> $1 AND NOT is_stale LIMIT 1";

const INTERVAL: Duration = Duration::from_secs(60);
const INTERVAL_WHILE_PENDING: Duration = Duration::from_secs(2);

pub struct Removed {
    source: String,
    kept: HashSet<String>,
    /// The jobs that this process has served, and has yet to retire.
    dropped: HashSet<String>,
    due: Moment,
    /// What was last said, which is not said again.
    complaint: String,
}

impl Removed {
    pub fn new(source: &str) -> Self {
        Self {
            source: source.into(),
            kept: HashSet::new(),
            dropped: HashSet::new(),
            due: Moment::now(),
            complaint: String::new(),
        }
    }

    pub fn keep_only(&mut self, jobs: HashSet<String>) {
        self.dropped.extend(std::mem::replace(&mut self.kept, jobs));
        self.dropped.retain(|job| !self.kept.contains(job));
        self.due = Moment::now();
    }

    /// Does nothing until it is due. An error is a mistake in the connection's settings.
    pub fn retire(&mut self, scheduler: &mut Scheduler) -> Result<(), Error> {
        if !self.due.has_passed() {
            return Ok(());
        }
        let arguments = [
            text(&self.source),
            text(json!(self.kept)),
            text(json!(self.dropped)),
        ];
        let stops = [scheduler.signals.ending()];
        let mut pause = INTERVAL;
        match scheduler.database.call_unless(&stops, RETIRE, &arguments) {
            Ok(row) => {
                let left = row.get::<String>(0).unwrap_or_default();
                self.dropped = serde_json::from_str(&left).unwrap_or_default();
                if !self.dropped.is_empty() {
                    pause = INTERVAL_WHILE_PENDING;
                }
                if let (Some(job), Some(other)) = (row.get::<String>(1), row.get::<String>(2)) {
                    self.complain(format!(
                        "the crontab \"{other}\" has the job \"{job}\" too, so each run is made by only one \
                         of the two. If they are different jobs, give a --source or name the line."
                    ));
                }
            }
            Err(error) if error.is_transient => pause = INTERVAL_WHILE_PENDING,
            Err(error) if error.sqlstate.is_none() => return Err(error),
            Err(error) => {
                self.complain(format!("cannot look for removed lines: {}", error.message))
            }
        }
        self.due = Moment::now() + pause;
        Ok(())
    }

    fn complain(&mut self, complaint: String) {
        if complaint != self.complaint {
            say(&complaint);
            self.complaint = complaint;
        }
    }
}

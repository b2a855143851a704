//! Administrators: one recalls holds, and one controls the scheduled job.

use std::time::Duration;

use super::Client;
use super::schedule::{Records, milliseconds};
use crate::history::{Event, Lock, Op, Reply, Schedule};

/// An administrator waits for up to this long between two calls.
const PAUSE: Duration = Duration::from_millis(100);

/// What an order gives for a job that nobody has claimed yet, or a run that cannot be repeated.
const REFUSED: &str = "22023";

impl Client<'_> {
    /// Recalls whoever holds one lock after another, until the run is over.
    pub fn recall_holds(mut self) -> Vec<Event> {
        let locks = Vec::from_iter(Lock::contended());
        while self.world.is_current && !self.world.is_over() {
            let lock = locks[self.rng.usize(..locks.len())];
            let sql = format!("SELECT beehive_recall('{lock}')");
            self.ask(Op::Recall, Some(lock), &sql, |count| match count {
                "0" => Reply::Refused,
                _ => Reply::Done,
            });
            self.pause(PAUSE);
        }
        self.into_events()
    }

    /// Pauses, resumes, triggers and cancels the job, until the run is over.
    pub fn control_schedule(mut self, records: Records) -> Schedule {
        let mut story = Schedule::default();
        while self.world.is_current && !self.world.is_over() {
            let order = match self.rng.u32(..10) {
                0 => "SELECT beehive_job_pause('tick')".to_owned(),
                1..5 => "SELECT beehive_job_resume('tick')".to_owned(),
                5 => trigger(),
                6 => cancel(),
                _ => rerun(self.rng.u32(..8)),
            };
            self.call_as_host(&order, records, &mut story);
            self.pause(PAUSE);
        }
        (story.errors).retain(|error| error.sqlstate.as_deref() != Some(REFUSED));
        story
    }
}

// Each order is logged by its own transaction, so the log is right whatever reply or commit is lost.

fn trigger() -> String {
    let run = milliseconds("split_part(beehive_job_trigger('tick'), '@', 2)::timestamptz");
    format!("INSERT INTO order_log SELECT {run}, 'trigger'")
}

/// A rerun that is withdrawn leaves no record, so those that wait are logged first. No view tells
/// which retries were withdrawn, so it then looks for the records that the call wrote.
fn cancel() -> String {
    let run = milliseconds("scheduled_at");
    format!(
        "INSERT INTO order_log SELECT {run}, 'cancel' FROM beehive_job_runs
         WHERE job = 'tick' AND state = 'triggered' AND {run} % 1000 = 0;
         SELECT beehive_job_cancel('tick');
         INSERT INTO order_log SELECT {run}, 'cancel' FROM beehive_private.job_runs
         WHERE job = 'tick' AND xmin = pg_current_xact_id_if_assigned()::xid"
    )
}

/// Asks for a recent run of the schedule again, now and then for one that has succeeded. The call
/// needs the true retention, to know which records cleanup may have removed.
fn rerun(skipped: u32) -> String {
    let run = milliseconds("scheduled_at");
    format!(
        "SET LOCAL beehive.retention TO DEFAULT;
         WITH chosen AS MATERIALIZED (
             SELECT scheduled_at, attempt FROM beehive_job_runs
             WHERE job = 'tick' AND {run} % 1000 = 0 AND (state <> 'succeeded' OR random() < 0.2)
               AND {run} NOT IN (SELECT run FROM order_log WHERE kind = 'rerun')
             ORDER BY scheduled_at DESC OFFSET {skipped} LIMIT 1)
         INSERT INTO order_log SELECT {run}, 'rerun', attempt FROM chosen
         WHERE beehive_job_trigger('tick', scheduled_at) IS NOT NULL"
    )
}

//! A scheduled job, and the calls that get an attempt at it.

use std::time::Duration;

use crate::database::{Database, Error, Row, interval, text};
use crate::lease::Lease;
use crate::options::Policy;
use crate::process::program::Program;

/// Claims each job of a JSON array, and gives their rows in that order. Moments travel as ISO 8601,
/// by way of JSON, which no `DateStyle` changes.
const CLAIM: &str = "
    SELECT json_agg(ARRAY[name, token::text, to_json(scheduled_at) #>> '{}', attempt::text,
        extract(epoch FROM least(next_at, now() + $3) - clock_timestamp())::text] ORDER BY place)
    FROM json_array_elements($1) WITH ORDINALITY jobs (job, place),
        beehive_job_claim(job ->> 0, job ->> 1, $2, time_zone => job ->> 2, lease => (job ->> 3)::interval,
            max_attempts => (job ->> 4)::integer, backoff => (job ->> 5)::interval,
            catch_up => (job ->> 6)::interval, backfill => (job ->> 7)::boolean, overlap => (job ->> 8)::boolean,
            at => (job ->> 9)::timestamptz, timeout => (job ->> 10)::interval, source => job ->> 11)";
/// The attempt that a claim has granted to this node, if it is still running, and renews it.
const RECOVER: &str = "
    SELECT name, beehive_token(name, node), to_json(scheduled_at) #>> '{}', attempt,
           beehive_renew(name, node)
    FROM beehive_job_runs WHERE job = $1 AND node = $2 AND state = 'running'";

const SHORTEST_SLEEP: Duration = Duration::from_millis(50);
/// The server must hear that the schedule is still brought, and its clock may be set meanwhile.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(120);
pub const SLEEP_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Job {
    pub name: String,
    pub schedule: String,
    pub policy: Policy,
    pub lease: Lease,
    /// Where the job is defined.
    pub source: Option<String>,
    /// The moment that decides which runs are due, if that is not the present.
    pub due_at: Option<String>,
    pub program: Program,
}

/// The answer to a claim.
pub enum Answer {
    /// The lock's name and token, the run's moment and the attempt's number.
    Granted(Row),
    AskAgainIn(Duration),
}

/// Claims these jobs in one transaction. With each comes whether it has an attempt on this host.
pub fn claim(
    database: &mut Database,
    node: &str,
    jobs: &[(&Job, bool)],
) -> Result<Vec<Answer>, Error> {
    let jobs =
        serde_json::Value::from_iter(jobs.iter().map(|(job, is_busy)| job.arguments(*is_busy)));
    let rows = database.call(CLAIM, &[text(jobs), text(node), interval(LONGEST_SLEEP)])?;
    let answer = |row: Row| match row.get::<i64>(1) {
        Some(_) => Answer::Granted(row),
        None => {
            let sleep = Duration::try_from_secs_f64(row.get(4).unwrap_or_default());
            Answer::AskAgainIn(sleep.unwrap_or_default().max(SHORTEST_SLEEP))
        }
    };
    Ok(Vec::from_iter(rows.unnest().into_iter().map(answer)))
}

impl Job {
    /// A host makes one attempt at a job at a time, so one that `is_busy` asks for no overlap.
    fn arguments(&self, is_busy: bool) -> Vec<Option<String>> {
        let policy = &self.policy;
        vec![
            text(&self.name),
            text(&self.schedule),
            text(&policy.time_zone),
            interval(self.lease.0),
            text(policy.max_attempts),
            interval(policy.backoff),
            policy.catch_up.and_then(interval),
            text(policy.backfill),
            text(policy.overlap && !is_busy),
            self.due_at.clone(),
            policy.timeout.and_then(interval),
            self.source.clone(),
        ]
    }

    /// Claims after a claim whose reply was lost. If that one was granted, another would be
    /// refused, and the attempt would be used up without running.
    pub fn claim_again(&self, database: &mut Database, node: &str) -> Result<Vec<Answer>, Error> {
        match database.call(RECOVER, &[text(&self.name), text(node)]) {
            Ok(row) if row.get::<i64>(1).is_some() => Ok(vec![Answer::Granted(row)]),
            Err(error) if !error.is_loss() => Err(error),
            _ => claim(database, node, &[(self, false)]),
        }
    }
}

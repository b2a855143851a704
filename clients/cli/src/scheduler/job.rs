//! A scheduled job, and the calls that get an attempt at it.

use std::time::Duration;

use crate::database::{Database, Error, Row, interval, text};
use crate::lease::Lease;
use crate::options::Policy;
use crate::process::program::Program;

/// Moments travel as ISO 8601, by way of JSON, which no `DateStyle` changes.
const CLAIM: &str = "
    SELECT name, token, to_json(scheduled_at) #>> '{}', attempt,
           extract(epoch FROM least(next_at, now() + $13) - clock_timestamp())
    FROM beehive_job_claim($1, $2, $3, time_zone => $4, lease => $5, max_attempts => $6,
        backoff => $7, catch_up => $8, backfill => $9, overlap => $10, at => $11, timeout => $12)";
/// The attempt that a claim has granted to this node, if it is still running, and renews it.
const RECOVER: &str = "
    SELECT name, beehive_token(name, node), to_json(scheduled_at) #>> '{}', attempt,
           beehive_renew(name, node)
    FROM beehive_job_runs WHERE job = $1 AND node = $2 AND state = 'running'";

const SHORTEST_SLEEP: Duration = Duration::from_millis(50);
/// The server must hear that the schedule is still brought, and its clock may be set meanwhile.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq)]
pub struct Job {
    pub name: String,
    pub schedule: String,
    pub policy: Policy,
    pub lease: Lease,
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

impl Job {
    /// A host makes one attempt at a job at a time, so one that `is_busy` asks for no overlap.
    pub fn claim(
        &self,
        database: &mut Database,
        node: &str,
        is_busy: bool,
    ) -> Result<Answer, Error> {
        let policy = &self.policy;
        let arguments = [
            text(&self.name),
            text(&self.schedule),
            text(node),
            text(&policy.time_zone),
            interval(self.lease.0),
            text(policy.max_attempts),
            interval(policy.backoff),
            policy.catch_up.and_then(interval),
            text(policy.backfill),
            text(policy.overlap && !is_busy),
            self.due_at.clone(),
            policy.timeout.and_then(interval),
            interval(LONGEST_SLEEP),
        ];
        let row = database.call(CLAIM, &arguments)?;
        if row.get::<i64>(1).is_some() {
            return Ok(Answer::Granted(row));
        }
        let sleep = Duration::try_from_secs_f64(row.get(4).unwrap_or_default());
        Ok(Answer::AskAgainIn(
            sleep.unwrap_or_default().max(SHORTEST_SLEEP),
        ))
    }

    /// Claims after a claim whose reply was lost. If that one was granted, another would be
    /// refused, and the attempt would be used up without running.
    pub fn claim_again(&self, database: &mut Database, node: &str) -> Result<Answer, Error> {
        match database.call(RECOVER, &[text(&self.name), text(node)]) {
            Ok(row) if row.get::<i64>(1).is_some() => Ok(Answer::Granted(row)),
            Err(error) if !error.is_loss() => Err(error),
            _ => self.claim(database, node, false),
        }
    }
}

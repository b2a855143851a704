//! Hosts that claim one scheduled job, and finish, fail, interrupt, overrun or abandon its attempts.
//!
//! The job is due by a clock of its own, which the hosts pass as `at`. That clock runs faster than
//! the real one, and knows nothing of the faults that step the server's.

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{Conn, eventually};

use super::{Client, Failure, PAUSE_AFTER_FAILURE};
use crate::history::{Attempt, HostError, RunRecord, Schedule, Time};
use crate::limits::{HANG, MAX_ATTEMPTS, SHORTEST_LEASE, interval};
use crate::world::World;

/// How long a second of the job's clock takes.
const PERIOD: Duration = Duration::from_millis(50);

/// Where that clock starts. It is in the future, since a resume skips all runs up to the real now.
const FIRST_SECOND: u128 = 10_000_000_000;

/// Each minute of that clock, the hosts bring the next zone and the other schedule. That makes more
/// pairs than the server remembers as replaced.
const SCHEDULES: [&str; 2] = ["* * * * * *", "*/2 * * * * *"];
const ZONES: [&str; 3] = ["UTC", "Asia/Tokyo", "Asia/Kolkata"];

const LOGS: &str = "
    CREATE TABLE run_log (run bigint, last bigint, attempt int, state text, started_at timestamptz,
                          id bigserial);
    CREATE INDEX ON run_log (run);
    CREATE TABLE order_log (run bigint, kind text, attempts int)";

/// Cleanup soon removes the history, so each call copies what is new in its own transaction.
const COPY_HISTORY: &str = "
    INSERT INTO run_log SELECT * FROM (
        SELECT (extract(epoch FROM scheduled_at) * 1000)::bigint AS run,
               extract(epoch FROM coalesce(missed_until, scheduled_at)) * 1000, attempt,
               CASE WHEN error LIKE 'timed out%' THEN 'timed_out' ELSE state END AS state, started_at
        FROM beehive_job_runs
        WHERE job = 'tick' AND (finished_at IS NOT NULL OR (attempt IS NULL AND state <> 'triggered'))
    ) AS shown
    WHERE NOT EXISTS (SELECT FROM run_log WHERE run = shown.run AND state = shown.state
                      AND started_at IS NOT DISTINCT FROM shown.started_at)
    ORDER BY attempt NULLS FIRST";

/// What becomes of the job's records on the server.
#[derive(Clone, Copy)]
pub enum Records {
    /// They stay for the whole run, so one copy at its end has them all.
    Kept,
    /// Cleanup removes them.
    Cleaned,
}

/// A call and the copy. The call's own step of the cleanup is turned off, since that could remove a
/// record before it has been copied.
fn logged(call: &str) -> String {
    format!(
        "SET LOCAL beehive.retention = '0'; SET LOCAL statement_timeout = '{}'; {call}; {COPY_HISTORY}",
        interval(HANG)
    )
}

/// A run's number, from an expression for its moment.
pub(super) fn milliseconds(moment: &str) -> String {
    format!("(extract(epoch FROM {moment}) * 1000)::bigint")
}

/// `catch_up` is so long that no retry expires, even when the server's clock steps ahead.
fn claim(world: &World, node: &str, now: Time, backoff: Duration, more: &str) -> String {
    let second = now.as_millis() / PERIOD.as_millis();
    let minute = usize::from(world.is_current) * (second / 60) as usize;
    format!(
        "beehive_job_claim('tick', '{}', '{node}', '{}', lease => '{}', backoff => '{}',
                           max_attempts => {MAX_ATTEMPTS}, catch_up => '1 day', at => to_timestamp({}){more})",
        SCHEDULES[minute % SCHEDULES.len()],
        ZONES[minute % ZONES.len()],
        interval(SHORTEST_LEASE),
        interval(backoff),
        FIRST_SECOND + second,
    )
}

pub fn prepare_schedule(conn: &mut Conn) {
    conn.run(LOGS);
}

impl Client<'_> {
    /// Claims the job until the soak is over.
    pub fn host_schedule(mut self, records: Records) -> Schedule {
        let mut story = Schedule::default();
        while !self.world.is_over() {
            self.attempt_run(records, &mut story);
            self.pause(PERIOD);
        }
        story
    }

    fn attempt_run(&mut self, records: Records, story: &mut Schedule) -> Option<()> {
        let (node, sent) = (format!("host-{}", self.id), self.world.now());
        let may_vary = self.world.is_current && story.attempts.len() >= 3;
        let timeout = (may_vary && self.one_in(4))
            .then(|| format!(", timeout => '{}'", interval(PERIOD / 2)));
        let call = claim(
            self.world,
            &node,
            sent,
            PERIOD,
            &timeout.unwrap_or_default(),
        );
        let sql = format!(
            "SELECT name, token, {} FROM {call}",
            milliseconds("scheduled_at")
        );
        let (answer, server) = self.call_as_host(&sql, records, story)?;
        let [name, token, run] = Vec::from_iter(answer.split('|')).try_into().ok()?;
        let mut attempt = Attempt {
            run: run.parse().ok()?,
            server,
            certain: self.world.now()..sent + SHORTEST_LEASE,
            success: None,
        };
        // Each host begins with one of each, so that a short soak has them all.
        let ending = match story.attempts.len() {
            first @ 0..3 => first,
            _ => self.rng.usize(..8),
        };
        if ending == 0 {
            // The host is too slow, and perhaps finishes before anyone has noticed.
            sleep(SHORTEST_LEASE);
            if story.attempts.is_empty() || self.rng.bool() {
                story.attempts.push(attempt);
                return None;
            }
        }
        self.pause(PERIOD);
        attempt.certain.end = attempt.certain.end.min(self.world.now());
        let is_failure = ending % 3 == 1;
        let function = if is_failure { "fail" } else { "finish" };
        let how = if may_vary && ending == 7 {
            ", interrupted => true"
        } else {
            ""
        };
        let sql = format!("SELECT beehive_job_{function}('{name}', '{node}', {token}{how})");
        // After a lost reply it asks once more.
        let mut ask = || self.call_as_host(&sql, records, story);
        let answer = ask().or_else(ask);
        let success = answer.filter(|(answer, _)| answer == "t" && !is_failure);
        attempt.success = success.map(|(_, server)| (server, self.world.now()));
        story.attempts.push(attempt);
        Some(())
    }

    /// The call's one row, and the primary that gave it.
    pub(super) fn call_as_host(
        &mut self,
        call: &str,
        records: Records,
        story: &mut Schedule,
    ) -> Option<(String, u16)> {
        let (mut conn, server) = self.take_link()?;
        let sent = self.world.now();
        let sql = match records {
            Records::Kept => call.to_owned(),
            Records::Cleaned => logged(call),
        };
        match conn.try_rows(&sql).map_err(Failure::from) {
            Ok(rows) => {
                self.link = Some((conn, server));
                Some((rows.concat(), server))
            }
            Err(Failure { sqlstate, message }) => {
                story.errors.push(HostError {
                    during: sent..self.world.now(),
                    sqlstate,
                    message,
                });
                sleep(PAUSE_AFTER_FAILURE);
                None
            }
        }
    }
}

/// Sees every run that is due through, and adds the job's records to the hosts' stories.
pub fn conclude_schedule(conn: &mut Conn, world: &World, hosts: Vec<Schedule>) -> Schedule {
    if hosts.is_empty() {
        return Schedule::default();
    }
    if world.is_current {
        conn.run("SELECT beehive_job_resume('tick')");
    }
    // A node that has made no attempt need not leave any retry to the others.
    let call = claim(world, "last", world.now(), Duration::ZERO, "");
    let work = logged(&format!(
        "SELECT CASE WHEN name IS NOT NULL THEN beehive_job_finish(name, 'last') END FROM {call}"
    ));
    eventually("the scheduled job has nothing left to do", || {
        conn.is("SELECT NOT EXISTS (SELECT FROM beehive_jobs WHERE job = 'tick')")
            & (conn.text(&work) == "NULL")
    });
    let rows = conn.query(
        "SELECT generate_series(run, last, 1000), coalesce(attempt, 0), state
         FROM run_log GROUP BY run, last, attempt, state, started_at ORDER BY min(id)",
        &[],
    );
    let records = (rows.expect("the log can be read").into_iter()).map(|row| RunRecord {
        run: row.get(0),
        attempt: row.get(1),
        state: row.get::<_, &str>(2).parse().expect("a known state"),
    });
    let mut story = Schedule {
        records: records.collect(),
        ..Schedule::default()
    };
    let orders = conn.query(
        "SELECT run, kind, coalesce(attempts, 0) FROM order_log",
        &[],
    );
    for order in orders.expect("the log can be read") {
        let (run, attempts) = (order.get(0), order.get::<_, i32>(2) as usize);
        match order.get(1) {
            "trigger" => story.triggered.extend([run]),
            "rerun" => story.reruns.extend([(run, attempts)]),
            _ => story.cancelled.extend([run]),
        }
    }
    for host in hosts {
        story.attempts.extend(host.attempts);
        story.errors.extend(host.errors);
    }
    story
}

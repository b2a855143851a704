//! `beehive cron`: claims a job's runs as they fall due, and runs a command for each.

use std::time::Duration;

use crate::clock::Moment;
use crate::database::{Database, Error, Row, interval, text};
use crate::exit::{Failure, Outcome, say};
use crate::hold::{self, Hold};
use crate::options::Cron;
use crate::process::signals::Signals;
use crate::process::work::Stderr;

/// For `--once`: the moment that decides which runs are due, the seconds until then, and the next
/// run if none is due within the `catch_up` of `$3`. That moment is now, unless a run is just ahead
/// and none just behind: then this host's clock is taken to be ahead of the server's.
///
/// Moments travel as ISO 8601, by way of JSON, which no `DateStyle` changes.
const PLAN: &str = "
    SELECT to_json(due) #>> '{}', extract(epoch FROM due - now()),
           CASE WHEN oldest > due THEN to_json(oldest) #>> '{}' END
    FROM beehive_job_times($1, $2, now() - interval '10 s', 1) nearest,
         greatest(now(), CASE WHEN nearest < now() + interval '10 s' THEN nearest END) due,
         beehive_job_times($1, $2, due - $3::interval - interval '1 s', 1) oldest";
const CLAIM: &str = "
    SELECT name, token, to_json(scheduled_at) #>> '{}', attempt,
           extract(epoch FROM next_at - clock_timestamp())
    FROM beehive_job_claim($1, $2, $3, time_zone => $4, lease => $5, max_attempts => $6,
        backoff => $7, catch_up => $8, backfill => $9, overlap => $10,
        at => coalesce($11, clock_timestamp()))";
/// The attempt that a claim has granted to this node, if it is still running, and renews it.
const RECOVER: &str = "
    SELECT name, beehive_token(name, node), to_json(scheduled_at) #>> '{}', attempt,
           beehive_renew(name, node)
    FROM beehive_job_runs WHERE job = $1 AND node = $2 AND state = 'running'";
const FINISH: &str = "SELECT beehive_job_finish($1, $2, token => $3)";
const FAIL: &str = "SELECT beehive_job_fail($1, $2, token => $3, error => $4)";
/// Whether this attempt at a run is the last that any host has begun.
const IS_LATEST: &str = "
    SELECT max(attempt) = $3 FROM beehive_job_runs WHERE job = $1 AND scheduled_at = $2";

const SHORTEST_SLEEP: Duration = Duration::from_millis(50);
/// The server's clock may be set meanwhile, and another host's attempt may fail.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// `--once` can exit as soon as another host has taken the retry.
const LONGEST_SLEEP_FOR_RETRY: Duration = Duration::from_secs(1);
const SLEEP_AFTER_ERROR: Duration = Duration::from_secs(1);

pub fn cron(options: &Cron) -> Outcome {
    let mut scheduler = Scheduler {
        options,
        database: Database::new(options.common.dbname.as_deref(), options.common.lease)?,
        node: hold::new_node()?,
        signals: Signals::listen()?,
        due_at: None,
        next_run: None,
        unsettled: None,
        failures: Vec::new(),
    };
    scheduler.serve()?;
    Ok(scheduler.failures.last().map_or(0, |(_, code)| *code))
}

/// One attempt at one run.
struct Attempt {
    hold: Hold,
    scheduled_at: String,
    number: i32,
}

struct Scheduler<'a> {
    options: &'a Cron,
    database: Database,
    node: String,
    signals: Signals,
    /// With `--once`, the moment that decides which runs are due. Later runs are not for it, or a
    /// slow command would keep it going for ever.
    due_at: Option<String>,
    /// With `--once`, the next run if none was due, and no attempt has been made.
    next_run: Option<String>,
    /// The name, node and token of an attempt that was lost or could not be recorded.
    unsettled: Option<Vec<Option<String>>>,
    /// With `--once`, the last attempt and the exit code of each run that has not succeeded.
    failures: Vec<(Attempt, u8)>,
}

impl Scheduler<'_> {
    /// Claims and runs until a signal comes or, with `--once`, nothing is left to do.
    fn serve(&mut self) -> Result<(), Failure> {
        let mut errors = 0_u64;
        let mut failing_since = Moment::now();
        loop {
            let sleep = match self.step(errors > 0) {
                Ok(None) => return Ok(()),
                Ok(Some(sleep)) => {
                    errors = 0;
                    sleep
                }
                Err(error) if !error.is_transient => return Err(error.into()),
                // A connection that was closed while it was idle is worth no message.
                Err(_) if errors == 0 => {
                    errors = 1;
                    failing_since = Moment::now();
                    Duration::ZERO
                }
                Err(error) => {
                    if self.options.once && failing_since.elapsed() > self.options.common.lease.0 {
                        return Err(error.into());
                    }
                    if errors == 1 {
                        say(format_args!("trying again: {}", error.message));
                    }
                    errors += 1;
                    SLEEP_AFTER_ERROR
                }
            };
            if self.signals.sleep_until(Moment::now() + sleep).is_some() {
                return Ok(());
            }
        }
    }

    /// Asks the server once, and makes the attempt if there is one. Returns how long to sleep
    /// before asking again, or None if `--once` is done.
    fn step(&mut self, is_after_error: bool) -> Result<Option<Duration>, Error> {
        let options = self.options;
        if options.once && self.due_at.is_none() {
            let arguments = [
                text(&options.schedule),
                text(&options.time_zone),
                interval(options.catch_up),
            ];
            let plan = self.database.call(PLAN, &arguments)?;
            (self.due_at, self.next_run) = (plan.get(0), plan.get(2));
            if self.due_at.is_none() {
                return Err(Error::mistake("the schedule has no more runs"));
            }
            return Ok(Some(Duration::from_secs_f64(
                plan.get(1).unwrap_or_default(),
            )));
        }
        // Otherwise it could be recovered, or renewed along with the next attempt.
        if let Some(arguments) = &self.unsettled {
            self.database.call(hold::RELEASE, arguments)?;
            self.unsettled = None;
        }
        let recovered = match is_after_error {
            true => self.recover()?,
            false => None,
        };
        let row = recovered.map_or_else(|| self.claim(), Ok)?;
        if let (Some(name), Some(token)) = (row.get(0), row.get(1)) {
            self.next_run = None;
            self.make(Attempt {
                hold: Hold {
                    name,
                    node: self.node.clone(),
                    token,
                    lease: options.common.lease,
                    confirmed_at: row.sent,
                },
                scheduled_at: row.get(2).unwrap_or_default(),
                number: row.get(3).unwrap_or_default(),
            });
            return Ok(Some(Duration::ZERO));
        }
        if options.once {
            self.forget_retried_elsewhere()?;
            if !self.awaits_retry() {
                if let Some(next) = &self.next_run {
                    say(format_args!(
                        "no run of \"{}\" is due. The next is at {next}",
                        options.job
                    ));
                }
                return Ok(None);
            }
        }
        let sleep = Duration::try_from_secs_f64(row.get(4).unwrap_or(LONGEST_SLEEP.as_secs_f64()));
        let sleep = sleep.unwrap_or_default();
        let longest = match options.once {
            true => LONGEST_SLEEP_FOR_RETRY,
            false => LONGEST_SLEEP,
        };
        Ok(Some(sleep.clamp(SHORTEST_SLEEP, longest)))
    }

    fn claim(&mut self) -> Result<Row, Error> {
        let options = self.options;
        let arguments = [
            text(&options.job),
            text(&options.schedule),
            text(&self.node),
            text(&options.time_zone),
            interval(options.common.lease.0),
            text(options.max_attempts),
            interval(options.backoff),
            interval(options.catch_up),
            text(options.backfill),
            text(options.overlap),
            self.due_at.clone(),
        ];
        self.database.call(CLAIM, &arguments)
    }

    /// Finds the attempt of a claim whose reply was lost. Another claim would be refused, so the
    /// attempt would be used up without running, and `--once` would exit as if nothing were due.
    fn recover(&mut self) -> Result<Option<Row>, Error> {
        let arguments = [text(&self.options.job), text(&self.node)];
        match self.database.call(RECOVER, &arguments) {
            Ok(row) => Ok(row.get::<i64>(1).map(|_| row)),
            Err(error) if error.is_loss() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Runs the command, and records how it ended.
    fn make(&mut self, mut attempt: Attempt) {
        let variables = [
            ("BEEHIVE_SCHEDULED_AT", attempt.scheduled_at.clone()),
            ("BEEHIVE_ATTEMPT", attempt.number.to_string()),
        ];
        let hold = &mut attempt.hold;
        let (outcome, stderr) = hold.keep_during(
            &self.options.common.command,
            &variables,
            Stderr::KeepTail,
            &mut self.database,
            &self.signals,
        );
        let failure = match outcome {
            Ok(0) => None,
            Ok(code) => Some(Failure::new(code, format_args!("exit code {code}"))),
            Err(failure) => Some(failure),
        };

        let error = (failure.as_ref()).map(|failure| format!("{}\n{stderr}", failure.message));
        let recorded = self.record(hold, error.as_deref().map(str::trim_end));
        self.unsettled = (!matches!(recorded, Ok(true))).then(|| hold.arguments());
        let subject = format!(
            "attempt {} at the {} run of \"{}\"",
            attempt.number, attempt.scheduled_at, self.options.job
        );
        if let Some(failure) = &failure {
            say(format_args!("{subject} failed: {}", failure.message));
        }
        match recorded {
            Ok(false) if failure.is_none() => say(format_args!(
                "{subject} lost its lock just before it ended, so it may run again"
            )),
            Ok(_) => {}
            Err(error) => say(format_args!(
                "{subject} could not be recorded, so it may run again: {}",
                error.message
            )),
        }

        (self.failures).retain(|(earlier, _)| earlier.scheduled_at != attempt.scheduled_at);
        if let Some(failure) = failure.filter(|_| self.options.once) {
            self.failures.push((attempt, failure.code));
        }
    }

    /// Ends the attempt as a success, or as a failure with this error.
    fn record(&mut self, hold: &Hold, error: Option<&str>) -> Result<bool, Error> {
        const UNTRANSLATABLE_CHARACTER: &str = "22P05";
        let mut end = |sql, error: Option<&str>| {
            let mut arguments = hold.arguments();
            arguments.extend(error.map(text));
            hold::give_up(hold.lease, hold.expires_at(), || {
                self.database.call(sql, &arguments)
            })
        };
        let Some(error) = error else {
            return end(FINISH, None);
        };
        match end(FAIL, Some(error)) {
            // The database's encoding lacks a character that the command printed.
            Err(refusal) if refusal.sqlstate.as_deref() == Some(UNTRANSLATABLE_CHARACTER) => {
                end(FAIL, Some(&error.replace(|it: char| !it.is_ascii(), "?")))
            }
            recorded => recorded,
        }
    }

    /// Whether a run that failed here has an attempt left.
    fn awaits_retry(&self) -> bool {
        (self.failures.iter()).any(|(attempt, _)| attempt.number < self.options.max_attempts)
    }

    /// Forgets the failures that another host has retried meanwhile, which are that host's to
    /// report. Goes from the newest to the first that still awaits its retry.
    fn forget_retried_elsewhere(&mut self) -> Result<(), Error> {
        for index in (0..self.failures.len()).rev() {
            let (attempt, _) = &self.failures[index];
            if attempt.number < self.options.max_attempts {
                let arguments = [
                    text(&self.options.job),
                    text(&attempt.scheduled_at),
                    text(attempt.number),
                ];
                if self.database.call(IS_LATEST, &arguments)?.is_true(0) {
                    break;
                }
                self.failures.remove(index);
            }
        }
        Ok(())
    }
}

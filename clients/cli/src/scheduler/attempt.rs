//! One attempt at one run, from its grant until the server knows how it ended.

use std::fmt::{self, Display};
use std::rc::Rc;

use super::job::{Job, SLEEP_AFTER_ERROR};
use crate::clock::Moment;
use crate::database::{Database, Error, Row, text};
use crate::exit::{self, Failure, say};
use crate::hold::{End, Hold};
use crate::process::program::Program;
use crate::process::signals::Signals;

const FINISH: &str = "SELECT beehive_job_finish($1, $2, token => $3)";
pub const FAIL: &str =
    "SELECT beehive_job_fail($1, $2, token => $3, error => $4, interrupted => $5)";

pub struct Attempt {
    pub job: Rc<Job>,
    pub scheduled_at: String,
    pub number: i32,
    claimed_at: Moment,
}

impl Attempt {
    pub fn granted(job: Rc<Job>, node: &str, row: &Row) -> (Self, Hold) {
        let hold = Hold {
            name: row.get(0).unwrap_or_default(),
            node: node.into(),
            token: row.get(1).unwrap_or_default(),
            lease: job.lease,
            confirmed_at: row.sent,
        };
        let attempt = Self {
            job,
            scheduled_at: row.get(2).unwrap_or_default(),
            number: row.get(3).unwrap_or_default(),
            claimed_at: row.sent,
        };
        (attempt, hold)
    }

    pub fn program(&self) -> Program {
        (self.job.program.clone())
            .with("BEEHIVE_SCHEDULED_AT", &self.scheduled_at)
            .with("BEEHIVE_ATTEMPT", self.number.to_string())
    }

    pub fn end(self, end: End, signals: &Signals) -> Ended {
        let drain = self.job.program.drain;
        let is_interrupted =
            matches!(end.outcome, Ok(code) if code != 0 && signals.explains(code, drain));
        let timeout = self.job.policy.timeout;
        let is_overtime = timeout.is_some_and(|it| self.claimed_at.elapsed() >= it);
        let failure = match end.outcome {
            Ok(0) => None,
            Ok(code) => Some(Failure::new(code, format_args!("exit code {code}"))),
            // The server keeps a job's timeout, and recalls the attempt.
            Err(failure) if failure.code == exit::STOPPED && is_overtime => {
                Some(Failure::new(exit::TIMED_OUT, failure.message))
            }
            Err(failure) => Some(failure),
        };
        if let Some(failure) = &failure {
            let verb = if is_interrupted {
                "was interrupted"
            } else {
                "failed"
            };
            say(format_args!("{self} {verb}: {}", failure.message));
        }
        Ended {
            attempt: self,
            hold: end.hold,
            failure,
            tail: end.tail,
            is_interrupted,
            due: Moment::now(),
            is_retry: false,
        }
    }
}

impl Display for Attempt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (number, run, job) = (self.number, &self.scheduled_at, &self.job.name);
        write!(out, "attempt {number} at the {run} run of \"{job}\"")
    }
}

/// An attempt whose program has gone, so that its lock may be given up.
pub struct Ended {
    pub attempt: Attempt,
    pub hold: Hold,
    pub failure: Option<Failure>,
    tail: String,
    is_interrupted: bool,
    /// When to try to record it.
    pub due: Moment,
    /// Whether an earlier try may have worked, although its reply did not arrive.
    is_retry: bool,
}

impl Ended {
    /// Tries to tell the server, and returns false if that is to be tried again. A process that
    /// `is_leaving` tries only until the lease ends. After a restart, the hold may outlast that.
    pub fn record(&mut self, database: &mut Database, is_leaving: bool) -> bool {
        let is_expired = self.hold.expires_at().has_passed();
        let attempt = &self.attempt;
        match self.tell(database) {
            Ok(true) => {}
            Ok(false) if self.failure.is_some() || self.is_retry => {}
            Ok(false) => say(format_args!(
                "{attempt} lost its lock just before it ended, so it may run again"
            )),
            Err(error) if error.is_transient && !(is_leaving && is_expired) => {
                let pause = match is_expired {
                    true => SLEEP_AFTER_ERROR,
                    false => self.hold.lease.retry_pause(),
                };
                (self.is_retry, self.due) = (true, Moment::now() + pause);
                return false;
            }
            Err(error) => say(format_args!(
                "{attempt} could not be recorded, so it may run again: {}",
                error.message
            )),
        }
        true
    }

    /// Ends the attempt as a success or a failure. False if it was no longer this node's.
    fn tell(&self, database: &mut Database) -> Result<bool, Error> {
        const UNTRANSLATABLE_CHARACTER: &str = "22P05";
        let mut fail = |error: &str| {
            let how = vec![text(error.trim_end()), text(self.is_interrupted)];
            database.call(FAIL, &[self.hold.arguments(), how].concat())
        };
        let error = (self.failure.as_ref()).map(|it| format!("{}\n{}", it.message, self.tail));
        let row = match error.as_ref().map(|error| (error, fail(error))) {
            None => database.call(FINISH, &self.hold.arguments()),
            // The database's encoding lacks a character that the command printed.
            Some((error, Err(it))) if it.sqlstate.as_deref() == Some(UNTRANSLATABLE_CHARACTER) => {
                fail(&error.replace(|it: char| !it.is_ascii(), "?"))
            }
            Some((_, row)) => row,
        }?;
        Ok(row.is_true(0))
    }
}

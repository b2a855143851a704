//! `beehive run`: waits for a lock, and holds it while a command runs.

use std::io::{self, IsTerminal};
use std::time::Duration;

use crate::clock::Moment;
use crate::database::{Database, Error, interval, text};
use crate::exit::{self, Failure, Outcome, say};
use crate::hold::{self, Hold};
use crate::lease::Lease;
use crate::options::Run;
use crate::process::signals::Signals;
use crate::process::work::Stderr;

/// Adds `wait` to a call, as long as the argument `$block` or else zero.
///
/// A blocked call occupies one of a pooler's server connections, which holders need for their
/// renewals. So a call blocks only if it gets one of two advisory locks, which all the clients of
/// a database share. The other waiters poll.
#[rustfmt::skip]
macro_rules! blocking {
    ($call:literal, $block:literal) => {
        concat!($call, ", wait => CASE WHEN ", $block, "::interval > '0'
            AND (pg_try_advisory_xact_lock(1650812264, 1) OR pg_try_advisory_xact_lock(1650812264, 2))
            THEN ", $block, "::interval ELSE '0' END)")
    };
}

/// The statements for one kind of lock.
struct Calls {
    /// Joins the queue, or renews the caller's place in it.
    request: &'static str,
    /// Tries for the lock, from that place if the caller has one. It has one more argument.
    attempt: &'static str,
}

const PLAIN: Calls = Calls {
    request: "SELECT beehive_request($1, $2, lease => $3, shared => $4, permits => $5)",
    attempt: blocking!(
        "SELECT beehive_acquire($1, $2, lease => $3, shared => $4, permits => $5",
        "$6"
    ),
};
const PATH: Calls = Calls {
    request: "SELECT beehive_request_path($1, $2, lease => $3)",
    attempt: blocking!("SELECT beehive_acquire_path($1, $2, lease => $3", "$4"),
};
const DESCRIBE: &str = "SELECT beehive_describe($1)";
/// With no token it also ends a request, and a grant whose reply was lost.
const RELEASE: &str = "SELECT beehive_release($1, $2)";

/// How long a release is retried. If it never gets through, the lease frees the lock.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(options: &Run) -> Outcome {
    let began = Moment::now();
    let lease = options.common.lease;
    let wait = options.no_wait.then_some(Duration::ZERO).or(options.wait);
    let mut claim = Claim {
        options,
        lease,
        node: hold::new_node()?,
        database: Database::connect(options.common.dbname.clone(), lease)?,
        began,
        give_up_at: wait.map(|wait| began + wait),
        request_due: None,
        needs_release: false,
    };
    let signals = Signals::listen()?;
    let mut hold = match claim.acquire(&signals) {
        Ok(hold) => hold,
        Err(failure) => {
            if claim.needs_release {
                let _ = claim.release(Moment::now() + lease.0);
            }
            return Err(failure);
        }
    };

    let command = &options.common.command;
    let database = &mut claim.database;
    let (outcome, _) = hold.keep_during(command, &[], Stderr::Inherit, database, &signals);
    match claim.release(hold.expires_at()) {
        Ok(false) if outcome.is_ok() => say("the lock was lost just before the command ended"),
        Err(error) if outcome.is_ok() => say(format_args!(
            "could not release the lock, so it stays taken until its lease ends: {}",
            error.message
        )),
        _ => {}
    }
    outcome
}

/// One acquisition, from the first attempt to the release.
struct Claim<'a> {
    options: &'a Run,
    lease: Lease,
    node: String,
    database: Database,
    began: Moment,
    give_up_at: Option<Moment>,
    /// When to make or renew the request. None until the first attempt has failed.
    request_due: Option<Moment>,
    /// Whether the server may have a request or a hold of this node.
    needs_release: bool,
}

impl Claim<'_> {
    fn acquire(&mut self, signals: &Signals) -> Result<Hold, Failure> {
        let mut commentary = Commentary::new(self.began);
        loop {
            let mut next = Moment::now();
            let last_error = match self.attempt() {
                Ok(Some(hold)) => return self.pause(signals, next).map(|()| hold),
                Ok(None) if self.request_due.is_none() => None,
                Ok(None) => {
                    next = next + self.lease.poll_interval(self.began.elapsed());
                    None
                }
                Err(error) if error.is_transient() => {
                    next = Moment::now() + self.lease.retry_pause();
                    self.request_due = Some(next);
                    self.needs_release = true;
                    Some(error)
                }
                Err(error) => return Err(error.into()),
            };
            if self.give_up_at.is_some_and(Moment::has_passed) {
                let message = format!("did not get the lock: {}", self.obstacle(last_error));
                return Err(Failure::new(exit::NOT_ACQUIRED, message));
            }
            commentary.update(|| self.obstacle(last_error));
            self.request_due.get_or_insert(next);
            self.pause(signals, next)?;
        }
    }

    fn attempt(&mut self) -> Result<Option<Hold>, Error> {
        let Run { lock, permits, .. } = self.options;
        let mut arguments = vec![text(lock), text(&self.node), interval(self.lease.0)];
        let calls = if self.options.path {
            PATH
        } else {
            let is_shared = self.options.shared || permits.is_some();
            arguments.extend([text(is_shared), permits.and_then(text)]);
            PLAIN
        };
        if self.request_due.is_some_and(Moment::has_passed) {
            self.needs_release = true;
            self.request_due = Some(Moment::now() + self.lease.renew_after());
            self.database.call(calls.request, &arguments)?;
        }

        let time_left = self.give_up_at.map_or(Duration::MAX, Moment::remaining);
        let block = (self.request_due).map(|_| self.lease.longest_block().min(time_left));
        arguments.push(interval(block.unwrap_or_default()));
        let sent = Moment::now();
        let Some(token) = self.database.call(calls.attempt, &arguments)?.get(0) else {
            return Ok(None);
        };
        self.needs_release = true;
        if sent.elapsed() > self.lease.stale_after() {
            let cause = "the server took over half of the lease to answer";
            return Err(Error::without_sqlstate(cause));
        }
        Ok(Some(Hold {
            name: lock.clone(),
            node: self.node.clone(),
            token,
            lease: self.lease,
            confirmed_at: sent,
        }))
    }

    /// Sleeps until `end` or the end of the wait, and fails if a signal has come.
    fn pause(&self, signals: &Signals, end: Moment) -> Result<(), Failure> {
        match signals.sleep_until(self.give_up_at.unwrap_or(end).min(end)) {
            None => Ok(()),
            Some(signal) => Err(Failure::new(
                exit::by_signal(signal),
                format_args!("stopped waiting on {signal}"),
            )),
        }
    }

    /// Why the last attempt failed: its error, or else who has the lock.
    fn obstacle(&mut self, last_error: Option<Error>) -> String {
        let describe = || self.database.call(DESCRIBE, &[text(&self.options.lock)]);
        match last_error.map_or_else(describe, Err) {
            Ok(row) => row.get(0).unwrap_or_default(),
            Err(error) => error.message,
        }
    }

    fn release(&mut self, expires_at: Moment) -> Result<bool, Error> {
        let arguments = [text(&self.options.lock), text(&self.node)];
        let deadline = expires_at.min(Moment::now() + RELEASE_TIMEOUT);
        hold::give_up(self.lease, deadline, || {
            self.database.call(RELEASE, &arguments)
        })
    }
}

/// Tells a person at a terminal what the wait is for: at once, and then twice a minute.
struct Commentary {
    /// None if standard error is not a terminal, so that cron sends no mail.
    due: Option<Moment>,
}

impl Commentary {
    fn new(first: Moment) -> Self {
        let due = io::stderr().is_terminal().then_some(first);
        Self { due }
    }

    fn update(&mut self, obstacle: impl FnOnce() -> String) {
        if self.due.is_some_and(Moment::has_passed) {
            say(format_args!("waiting: {}", obstacle()));
            self.due = Some(Moment::now() + Duration::from_secs(30));
        }
    }
}

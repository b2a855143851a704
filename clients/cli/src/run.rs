//! `beehive run`: waits for a lock, and holds it while a command runs.

use std::io::{self, IsTerminal};
use std::time::Duration;
use std::{env, thread};

use crate::clock::Moment;
use crate::database::{Database, Error, interval, text};
use crate::exit::{self, Failure, Outcome, say};
use crate::hold::{self, DESCRIBE, Hold, Running};
use crate::lease::Lease;
use crate::options::Run;
use crate::process::program::{Output, Program};
use crate::process::signals::Signals;
use crate::wait::first_of;

/// Tries for the lock, and joins the queue if it is refused and `$4` is true.
const ASK: &str = "
    SELECT token, CASE WHEN token IS NULL AND $4
        THEN beehive_request($1, $2, lease => $3, shared => $5, permits => $6)::text END
    FROM beehive_acquire($1, $2, lease => $3, shared => $5, permits => $6, wait => '0') token";
const ASK_FOR_PATH: &str = "
    SELECT token, CASE WHEN token IS NULL AND $4
        THEN beehive_request_path($1, $2, lease => $3)::text END
    FROM beehive_acquire_path($1, $2, lease => $3, wait => '0') token";
/// Whether the holds with the tokens `$2` are enough to keep the caller out.
const IS_OWN_OBSTACLE: &str = "
    SELECT bool_or(mode = 'exclusive' OR NOT $3) OR count(*) >= $4
    FROM beehive_status($1) WHERE token::text = ANY (string_to_array($2, ','))";
/// With no token it also ends a request, and a grant whose reply was lost.
const RELEASE: &str = "SELECT beehive_release($1, $2)";

/// How long a release is retried. If it never gets through, the lease frees the lock.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(options: &Run) -> Outcome {
    let began = Moment::now();
    let lease = options.common.lease;
    let wait = options.no_wait.then_some(Duration::ZERO).or(options.wait);
    let mut database = Database::new(options.common.dbname.as_deref(), lease)?;
    database.connect()?;
    let mut claim = Claim {
        options,
        lease,
        node: hold::new_node()?,
        database,
        began,
        give_up_at: wait.map(|wait| began + wait),
        is_queued: false,
        needs_release: false,
    };
    let signals = Signals::listen()?;
    let hold = match claim.acquire(&signals) {
        Ok(hold) => hold,
        Err(failure) => {
            if claim.needs_release {
                let _ = claim.release(Moment::now() + lease.0);
            }
            return Err(failure);
        }
    };

    let program = Program::new(&options.common.command, Output::Inherit);
    let (outcome, hold) = match Running::start(&hold, program, options.timeout, &signals) {
        Ok(mut running) => {
            claim.keep(&mut running);
            let end = running.finish(&mut claim.database);
            (end.outcome, end.hold)
        }
        Err(error) => (Err(error.into()), hold),
    };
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

enum Turn {
    Granted(Hold),
    NotBefore(Moment),
}

/// One acquisition, from the first attempt to the release.
struct Claim<'a> {
    options: &'a Run,
    lease: Lease,
    node: String,
    database: Database,
    began: Moment,
    give_up_at: Option<Moment>,
    is_queued: bool,
    /// Whether the server may have a request or a hold of this node.
    needs_release: bool,
}

impl Claim<'_> {
    fn acquire(&mut self, signals: &Signals) -> Result<Hold, Failure> {
        let mut commentary = Commentary::new(self.began);
        loop {
            let (next, last_error) = match self.attempt(signals) {
                Ok(Turn::Granted(hold)) => return self.pause(signals, self.began).map(|()| hold),
                Ok(Turn::NotBefore(next)) => (next, None),
                Err(error) if error.is_transient => {
                    self.needs_release = true;
                    (Moment::now() + self.lease.retry_pause(), Some(error))
                }
                Err(error) => return Err(error.into()),
            };
            self.pause(signals, self.began)?;
            if self.give_up_at.is_some_and(Moment::has_passed) {
                let message = format!("did not get the lock: {}", self.obstacle(last_error));
                return Err(Failure::new(exit::NOT_ACQUIRED, message));
            }
            commentary.update(|| self.obstacle(last_error));
            self.pause(signals, next)?;
        }
    }

    fn attempt(&mut self, signals: &Signals) -> Result<Turn, Error> {
        let stops = [signals.ending()];
        let time_left = self.give_up_at.map_or(Duration::MAX, Moment::remaining);
        let (token, sent, next) = if self.is_queued {
            let news = self.database.attend(&stops, &self.node, &[], time_left)?;
            self.is_queued = news.has_request;
            let again = news.sent + self.lease.retry_pause();
            let next = if self.is_queued { news.next } else { again };
            (news.gained.first().map(|hold| hold.1), news.sent, next)
        } else {
            let (lock, will_wait) = (text(&self.options.lock), !time_left.is_zero());
            let mut arguments = vec![
                lock,
                text(&self.node),
                interval(self.lease.0),
                text(will_wait),
            ];
            let sql = if self.options.path {
                ASK_FOR_PATH
            } else {
                arguments.extend(self.sharing());
                ASK
            };
            let row = self.database.call_unless(&stops, sql, &arguments)?;
            let is_queued = will_wait && row.get::<i64>(0).is_none();
            self.needs_release |= will_wait;
            if is_queued && self.give_up_at.is_none() {
                self.refuse_to_wait_for_itself()?;
            }
            self.is_queued = is_queued;
            (row.get(0), row.sent, row.sent)
        };
        let Some(token) = token else {
            return Ok(Turn::NotBefore(next));
        };
        self.needs_release = true;
        if sent.elapsed() > self.lease.stale_after() {
            return Err(Error::transient(
                "the server took over half of the lease to answer",
            ));
        }
        Ok(Turn::Granted(Hold {
            name: self.options.lock.clone(),
            node: self.node.clone(),
            token,
            lease: self.lease,
            confirmed_at: sent,
        }))
    }

    /// Renews until the command has ended, or has to stop.
    fn keep(&mut self, running: &mut Running) {
        while let Some(due) = running.renewal_due()
            && first_of(&[running.ended()], due).is_none()
            && running.renewal_due().is_some()
        {
            let (stops, held) = ([running.ended()], [running.hold.token]);
            let news = (self.database).attend(&stops, &self.node, &held, Duration::ZERO);
            running.hear(&news);
            // A call for the lock that was given up has got through after all.
            for (name, token) in news.iter().flat_map(|news| &news.gained) {
                let arguments = [text(name), text(&self.node), text(token)];
                let _ = (self.database).call_unless(&[running.ended()], hold::RELEASE, &arguments);
            }
        }
    }

    /// The arguments `shared` and `permits`.
    fn sharing(&self) -> [Option<String>; 2] {
        let permits = self.options.permits;
        [
            text(self.options.shared || permits.is_some()),
            permits.and_then(text),
        ]
    }

    fn refuse_to_wait_for_itself(&mut self) -> Result<(), Error> {
        let (lock, Ok(tokens)) = (&self.options.lock, env::var(hold::ENCLOSING)) else {
            return Ok(());
        };
        let arguments = [[text(lock), text(tokens)], self.sharing()].concat();
        match self.database.call(IS_OWN_OBSTACLE, &arguments)?.is_true(0) {
            false => Ok(()),
            true => Err(Error::mistake(format_args!(
                "this command runs under the lock \"{lock}\" already, and would wait for it for ever"
            ))),
        }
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

    /// False means that the hold had been lost. That is only known at the first try, since an
    /// earlier try may have worked although its reply did not arrive.
    fn release(&mut self, expires_at: Moment) -> Result<bool, Error> {
        let arguments = [text(&self.options.lock), text(&self.node)];
        let deadline = expires_at.min(Moment::now() + RELEASE_TIMEOUT);
        let mut is_retry = false;
        loop {
            match self.database.call(RELEASE, &arguments) {
                Ok(row) => return Ok(row.is_true(0) || is_retry),
                Err(error) if error.is_transient && !deadline.has_passed() => is_retry = true,
                Err(error) => return Err(error),
            }
            thread::sleep(self.lease.retry_pause());
        }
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

//! Running a command while a hold is renewed.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{env, process, thread};

use nix::unistd::gethostname;

use crate::clock::Moment;
use crate::database::{Database, Error, Row, text};
use crate::exit::{self, Failure, say};
use crate::lease::Lease;
use crate::process::orders::{Order, Orders, Report};
use crate::process::signals::Signals;
use crate::process::work::{Stderr, Work};
use crate::wait::{Task, first_of};

/// The variable with the tokens of all the holds that a command runs under, outermost first.
pub const ENCLOSING: &str = "BEEHIVE_ENCLOSING_TOKENS";
pub const DESCRIBE: &str = "SELECT beehive_describe($1)";
pub const RELEASE: &str = "SELECT beehive_release($1, $2, token => $3)";

/// A node id that no other process has, and that tells a person where the holder runs.
pub fn new_node() -> Result<String, Failure> {
    let random = getrandom::u64().map_err(|error| Failure::new(exit::FAILED, error))?;
    let host = gethostname().unwrap_or_default();
    Ok(format!(
        "{}:{}:{random:016x}",
        host.display(),
        process::id()
    ))
}

/// Why a hold was not renewed.
enum Trouble {
    Lost,
    Failed(Error),
}

pub struct Hold {
    pub name: String,
    pub node: String,
    pub token: i64,
    pub lease: Lease,
    /// When the last call that granted or renewed the hold was sent.
    pub confirmed_at: Moment,
}

impl Hold {
    /// The arguments that identify the hold: its name, node and token.
    pub fn arguments(&self) -> Vec<Option<String>> {
        vec![text(&self.name), text(&self.node), text(self.token)]
    }

    /// When the command is told to stop, unless the hold is renewed first.
    pub fn stop_at(&self) -> Moment {
        self.confirmed_at + self.lease.stop_after()
    }

    /// When the lease may be over.
    pub fn expires_at(&self) -> Moment {
        self.confirmed_at + self.lease.0
    }

    /// Runs the command, and renews the hold until the command and all that it started have ended.
    /// Returns its exit code, and the end of its standard error if that is kept.
    pub fn keep_during(
        &mut self,
        command: &[OsString],
        variables: &[(&str, String)],
        stderr: Stderr,
        database: &mut Database,
        signals: &Signals,
    ) -> (exit::Outcome, String) {
        let token = self.token.to_string();
        let tokens = env::var(ENCLOSING).map_or(token.clone(), |outer| format!("{outer},{token}"));
        let variables = [&[("BEEHIVE_TOKEN", token), (ENCLOSING, tokens)], variables].concat();
        let grace = self.lease.grace();
        let started =
            Work::start(command, self.stop_at(), grace, &variables, stderr).and_then(|mut work| {
                Ok((
                    work.orders(),
                    Task::start(move || (work.wait(), work.stderr_tail()))?,
                ))
            });
        let (orders, work) = match started {
            Ok(started) => started,
            Err(error) => return (Err(error.into()), String::new()),
        };
        let (trouble, (report, tail)) = signals.forward_during(&orders, || {
            (
                self.renew_until(work.ended(), database, &orders),
                work.join(),
            )
        });
        (self.outcome(report, trouble, database), tail)
    }

    /// Renews until the work has ended or the hold is lost. Returns what the last call ran into.
    fn renew_until(
        &mut self,
        work_ended: BorrowedFd,
        database: &mut Database,
        orders: &Orders,
    ) -> Option<Trouble> {
        let stops = [work_ended];
        let mut trouble = None;
        let mut next = self.confirmed_at + self.lease.renew_after();
        while first_of(&stops, next).is_none() && !self.stop_at().has_passed() {
            match database.attend(&stops, &self.node, Some(self.token), Duration::ZERO) {
                Ok(news) if news.has_lost => {
                    orders.send(Order::StopNow);
                    return Some(Trouble::Lost);
                }
                Ok(news) => {
                    self.confirmed_at = news.sent;
                    orders.send(Order::StopAt(self.stop_at()));
                    (trouble, next) = (None, news.sent + self.lease.renew_after());
                    // A claim that was given up has got through after all.
                    if let Some((name, token)) = news.gained.first() {
                        let arguments = [text(name), text(&self.node), text(token)];
                        let _ = database.call_unless(&stops, RELEASE, &arguments);
                    }
                }
                Err(error) => {
                    trouble = Some(Trouble::Failed(error));
                    next = Moment::now() + self.lease.retry_pause();
                }
            }
        }
        trouble
    }

    fn outcome(
        &self,
        report: Report,
        trouble: Option<Trouble>,
        database: &mut Database,
    ) -> exit::Outcome {
        let name = &self.name;
        let cause = match (report, trouble) {
            (Report::Ended(code), _) => return Ok(code),
            (Report::Outlived(code), _) => {
                say("stopped the processes that the command left running");
                return Ok(code);
            }
            (Report::NotStarted(code, message), _) => return Err(Failure::new(code, message)),
            (Report::WardenDied, _) => "the process that watched over it was killed".into(),
            (Report::Stopped, None) => format!("could not renew \"{name}\" in time"),
            (Report::Stopped, Some(Trouble::Failed(error))) => {
                format!("could not renew \"{name}\" in time: {}", error.message)
            }
            (Report::Stopped, Some(Trouble::Lost)) => {
                let state = database.call(DESCRIBE, &[text(name)]).ok();
                let state = state.and_then(|row| row.get::<String>(0));
                format!("lost the lock: {}", state.as_ref().unwrap_or(name))
            }
        };
        let message = format!("stopped the command: {cause}");
        Err(Failure::new(exit::STOPPED, message))
    }
}

/// Makes a call that gives something up and answers whether there was anything, at least once and
/// until `deadline`. False means that the hold had been lost. That is only known at the first try,
/// since an earlier try may have worked although its reply did not arrive.
pub fn give_up(
    lease: Lease,
    deadline: Moment,
    mut call: impl FnMut() -> Result<Row, Error>,
) -> Result<bool, Error> {
    let mut is_retry = false;
    loop {
        match call() {
            Ok(row) => return Ok(row.is_true(0) || is_retry),
            Err(error) if error.is_transient && !deadline.has_passed() => is_retry = true,
            Err(error) => return Err(error),
        }
        thread::sleep(lease.retry_pause());
    }
}

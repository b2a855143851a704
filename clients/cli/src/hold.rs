//! Running a command while a hold is renewed.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{mem, process, thread};

use nix::unistd::gethostname;

use crate::clock::Moment;
use crate::database::{Database, Error, Row, text};
use crate::exit::{self, Failure};
use crate::lease::Lease;
use crate::process::orders::{Order, Orders, Report};
use crate::process::signals::Signals;
use crate::process::work::{Stderr, Work};

const RENEW: &str = "SELECT beehive_renew($1, $2, token => $3)";

/// A node id that no other acquisition has, and that tells a person where the holder runs.
pub fn new_node() -> Result<String, Failure> {
    let random = getrandom::u64().map_err(|error| Failure::new(exit::FAILED, error))?;
    let host = gethostname().unwrap_or_default();
    Ok(format!(
        "{}:{}:{random:016x}",
        host.display(),
        process::id()
    ))
}

#[derive(Clone)]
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
        let token = [("BEEHIVE_TOKEN", self.token.to_string())];
        let variables = [&token, variables].concat();
        let grace = self.lease.grace();
        let mut work = match Work::start(command, self.stop_at(), grace, &variables, stderr) {
            Ok(work) => work,
            Err(error) => return (Err(error.into()), String::new()),
        };
        let (working, work_ended) = mpsc::channel::<()>();
        let (hand_back, handed_back) = mpsc::channel();
        let (tell, news) = mpsc::channel();
        let mut hold = self.clone();
        let orders = work.orders();
        let mut connection = mem::replace(database, database.another());
        thread::spawn(move || {
            hold.renew_until(&work_ended, &mut connection, &orders, |it| {
                drop(tell.send(it))
            });
            let _ = hand_back.send(connection);
        });
        let report = signals.forward_during(&work.orders(), || work.wait());

        // If a renewal hangs, its connection is left behind and the next call opens another.
        drop(working);
        if let Ok(connection) = handed_back.recv_timeout(Duration::from_millis(250)) {
            *database = connection;
        }
        let mut last_error = None;
        for renewal in news.try_iter() {
            self.confirmed_at = *renewal.as_ref().unwrap_or(&self.confirmed_at);
            last_error = renewal.err();
        }
        (self.outcome(report, last_error), work.stderr_tail())
    }

    /// Renews until the work has ended or the hold is lost, and tells of each call's result.
    fn renew_until(
        &mut self,
        work_ended: &Receiver<()>,
        database: &mut Database,
        orders: &Orders,
        mut tell: impl FnMut(Result<Moment, Error>),
    ) {
        let mut next = self.confirmed_at + self.lease.renew_after();
        while work_ended.recv_timeout(next.remaining()) == Err(RecvTimeoutError::Timeout) {
            let sent = Moment::now();
            if self.stop_at().has_passed() {
                return;
            }
            match database.call(RENEW, &self.arguments()) {
                Ok(_) => {
                    self.confirmed_at = sent;
                    orders.send(Order::StopAt(self.stop_at()));
                    tell(Ok(sent));
                    next = sent + self.lease.renew_after();
                }
                Err(error) if error.is_loss() => {
                    tell(Err(error));
                    return orders.send(Order::StopNow);
                }
                Err(error) => {
                    tell(Err(error));
                    next = Moment::now() + self.lease.retry_pause();
                }
            }
        }
    }

    fn outcome(&self, report: Report, last_error: Option<Error>) -> exit::Outcome {
        let name = &self.name;
        let cause = match (report, last_error) {
            (Report::Ended(code), _) => return Ok(code),
            (Report::NotStarted(code, message), _) => return Err(Failure::new(code, message)),
            (Report::WardenDied, _) => "the process that watched over it was killed".into(),
            (Report::Stopped, None) => format!("could not renew \"{name}\" in time"),
            (Report::Stopped, Some(error)) if error.is_loss() => {
                format!("lost the lock: {}", error.message)
            }
            (Report::Stopped, Some(error)) => {
                format!("could not renew \"{name}\" in time: {}", error.message)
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
            Err(error) if error.is_transient() && !deadline.has_passed() => is_retry = true,
            Err(error) => return Err(error),
        }
        thread::sleep(lease.retry_pause());
    }
}

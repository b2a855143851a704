//! Running a command while a hold is renewed.

use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{env, io, process};

use nix::unistd::gethostname;

use crate::clock::Moment;
use crate::database::{Database, Error, News, text};
use crate::exit::{self, Failure, say};
use crate::lease::Lease;
use crate::process::orders::{Order, Orders, Report};
use crate::process::program::Program;
use crate::process::signals::{Forwarding, Signals};
use crate::process::work::Work;
use crate::wait::Task;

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
}

/// Why a hold was not renewed.
enum Trouble {
    Lost,
    Recalled(String),
    Failed(String),
}

/// A command that runs under a hold, for as long as it hears of renewals.
pub struct Running {
    pub hold: Hold,
    orders: Orders,
    work: Task<(Report, String)>,
    _signals: Forwarding,
    timeout: Option<(Duration, Moment)>,
    renew_at: Moment,
    trouble: Option<Trouble>,
}

/// What is left once the command and all that it started have gone. The hold may still stand.
pub struct End {
    pub hold: Hold,
    pub outcome: exit::Outcome,
    /// The end of the command's output, if that was kept.
    pub tail: String,
}

impl Running {
    pub fn start(
        hold: &Hold,
        program: Program,
        timeout: Option<Duration>,
        signals: &Signals,
    ) -> io::Result<Self> {
        let token = hold.token.to_string();
        let tokens = env::var(ENCLOSING).map_or(token.clone(), |outer| format!("{outer},{token}"));
        let program = program.with("BEEHIVE_TOKEN", token).with(ENCLOSING, tokens);
        let timeout = timeout.map(|timeout| (timeout, Moment::now() + timeout));
        let (orders, work) = Work::start(&program, deadline(hold, timeout), hold.lease.grace())?;
        Ok(Self {
            hold: hold.clone(),
            _signals: signals.forward_to(&orders, program.drain),
            orders,
            work,
            timeout,
            renew_at: hold.confirmed_at + hold.lease.look_after(),
            trouble: None,
        })
    }

    /// Can be read once [`Self::finish`] would not wait.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.work.ended()
    }

    /// None once it is too late for a renewal.
    pub fn renewal_due(&self) -> Option<Moment> {
        let is_lost = matches!(self.trouble, Some(Trouble::Lost | Trouble::Recalled(_)));
        (!is_lost && !self.hold.stop_at().has_passed()).then_some(self.renew_at)
    }

    /// Acts on the answer to a call of `beehive_attend` that named this hold.
    pub fn hear(&mut self, news: &Result<News, Error>) {
        match news
            .as_ref()
            .map(|it| (it.sent, it.lost.get(&self.hold.token)))
        {
            Ok((_, Some(reason))) => {
                self.orders.send(Order::StopNow);
                self.trouble = Some(reason.clone().map_or(Trouble::Lost, Trouble::Recalled));
            }
            Ok((sent, None)) => {
                self.hold.confirmed_at = sent;
                (self.orders).send(Order::StopAt(deadline(&self.hold, self.timeout)));
                (self.trouble, self.renew_at) = (None, sent + self.hold.lease.look_after());
            }
            Err(error) => {
                self.trouble = Some(Trouble::Failed(error.message.clone()));
                self.renew_at = Moment::now() + self.hold.lease.retry_pause();
            }
        }
    }

    /// Waits until the command and all that it started have gone.
    pub fn finish(self, database: &mut Database) -> End {
        let (hold, (report, tail)) = (self.hold, self.work.join());
        let name = &hold.name;
        let timeout = (self.timeout).filter(|(_, at)| at.has_passed() && *at <= hold.stop_at());
        let stopped =
            |code, cause| Err(Failure::new(code, format!("stopped the command: {cause}")));
        let lost = |cause: String| stopped(exit::STOPPED, cause);
        let outcome = match (report, self.trouble, timeout) {
            (Report::Ended(code), ..) => Ok(code),
            (Report::Outlived(code), ..) => {
                say(format_args!(
                    "stopped the processes that the command left running under \"{name}\""
                ));
                Ok(code)
            }
            (Report::NotStarted(code, message), ..) => Err(Failure::new(code, message)),
            (Report::WardenDied, ..) => lost("the process that watched over it was killed".into()),
            (_, None | Some(Trouble::Failed(_)), Some((timeout, _))) => {
                let timeout = humantime::format_duration(timeout);
                stopped(
                    exit::TIMED_OUT,
                    format!("it reached its timeout of {timeout}"),
                )
            }
            (_, None, _) => lost(format!("could not renew \"{name}\" in time")),
            (_, Some(Trouble::Failed(error)), _) => {
                lost(format!("could not renew \"{name}\" in time: {error}"))
            }
            (_, Some(Trouble::Recalled(reason)), _) => {
                let colon = if reason.is_empty() { "" } else { ": " };
                lost(format!("the lock was recalled{colon}{reason}"))
            }
            (_, Some(Trouble::Lost), _) => {
                let state = database.call(DESCRIBE, &[text(name)]).ok();
                let state = state.and_then(|row| row.get::<String>(0));
                lost(format!("lost the lock: {}", state.as_ref().unwrap_or(name)))
            }
        };
        End {
            hold,
            outcome,
            tail,
        }
    }
}

/// When the warden stops the command, unless it is told otherwise.
fn deadline(hold: &Hold, timeout: Option<(Duration, Moment)>) -> Moment {
    timeout.map_or(hold.stop_at(), |(_, at)| at.min(hold.stop_at()))
}

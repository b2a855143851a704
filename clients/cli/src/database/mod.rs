//! Calls to the server that take a bounded time, on one connection that is replaced when it fails.

mod error;
mod libpq;
mod row;
mod settings;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use error::Error;
use libpq::Connection;
pub use row::Row;
use settings::Settings;

use crate::clock::Moment;
use crate::lease::Lease;
use crate::wait::{Task, first_of};

/// How long each host is tried, until one has answered for the first time.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a call that is no longer needed may take to end, which saves its connection.
const COURTESY: Duration = Duration::from_millis(250);
/// How long an abandoned call gets to take its cancel request.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether the extension is recent enough, its version, for how many seconds a call may block, and
/// whether the server is a standby. No call blocks behind a pooler, which makes up the process id
/// that it gives a client.
const GREETING: &str = "
    SELECT EXISTS (SELECT FROM pg_proc WHERE proname = 'beehive_attend'),
           (SELECT extversion FROM pg_extension WHERE extname = 'beehive'),
           CASE WHEN pg_backend_pid() = $1 THEN extract(epoch FROM least('10 s',
               nullif(current_setting('statement_timeout')::interval, '0') / 2,
               nullif(current_setting('lock_timeout')::interval, '0') / 2)) END,
           pg_is_in_recovery()";
const ATTEND: &str = "CALL beehive_attend($1, $2, $3)";

/// An argument that is not NULL.
pub fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// An argument of the type `interval`.
pub fn interval(duration: Duration) -> Option<String> {
    text(format_args!("{:.6} s", duration.as_secs_f64()))
}

/// What `beehive_attend` answers.
pub struct News {
    /// The name and token of each hold that the caller did not know of.
    pub gained: Vec<(String, i64)>,
    /// The token of each hold that must stop, with the reason if it was recalled.
    pub lost: HashMap<i64, Option<String>>,
    pub has_request: bool,
    pub sent: Moment,
    /// When a waiter's next call is due.
    pub next: Moment,
}

pub struct Database {
    settings: Settings,
    lease: Lease,
    connect_timeout: Duration,
    /// The next connection then asks the server itself, since PgBouncer goes on describing a server as a
    /// standby after its promotion.
    has_met_only_standbys: bool,
    connection: Option<Connection>,
    /// How long a call may block on `connection`.
    longest_block: Duration,
    /// libpq can hang in a name look-up or a handshake, so it connects in another thread.
    opening: Option<Task<Result<Connection, Error>>>,
    /// The connection whose call was last abandoned.
    closing: Option<Task<()>>,
}

impl Database {
    /// The first call connects.
    pub fn new(dbname: Option<&str>, lease: Lease) -> Result<Self, Error> {
        Ok(Self {
            settings: Settings::new(dbname)?,
            has_met_only_standbys: false,
            lease,
            connect_timeout: FIRST_CONNECT_TIMEOUT,
            connection: None,
            longest_block: Duration::ZERO,
            opening: None,
            closing: None,
        })
    }

    /// Fits the calls' time limits to the shortest lease that depends on them.
    pub fn set_lease(&mut self, lease: Lease) {
        self.lease = lease;
    }

    /// Connects now, however long libpq takes to try all the hosts.
    pub fn connect(&mut self) -> Result<(), Error> {
        loop {
            let outcome = self.open(&[]);
            if self.opening.is_none() {
                return outcome;
            }
        }
    }

    /// Runs one statement as its own transaction. After an error it may or may not have committed.
    pub fn call(&mut self, sql: &str, arguments: &[Option<String>]) -> Result<Row, Error> {
        self.call_unless(&[], sql, arguments)
    }

    /// [`Self::call`], given up as soon as one of `stops` can be read.
    pub fn call_unless(
        &mut self,
        stops: &[BorrowedFd],
        sql: &str,
        arguments: &[Option<String>],
    ) -> Result<Row, Error> {
        self.open(stops)?;
        let reply = self.exchange(stops, sql, arguments, Duration::ZERO);
        reply.map_err(|error| Error {
            may_have_worked: error.is_transient,
            ..error
        })
    }

    /// Renews all that the node has. Waits up to `wait` for news, where that takes none of a pool.
    pub fn attend(
        &mut self,
        stops: &[BorrowedFd],
        node: &str,
        held: &[i64],
        wait: Duration,
    ) -> Result<News, Error> {
        self.open(stops)?;
        let block = wait.min(self.longest_block).min(self.lease.renew_after());
        let held = Vec::from_iter(held.iter().map(i64::to_string));
        let held = text(format_args!("{{{}}}", held.join(",")));
        let row = self.exchange(stops, ATTEND, &[text(node), held, interval(block)], block)?;
        let news: serde_json::Value = row.get(0).unwrap_or_default();
        let (Some(gained), Some(lost)) = (news["gained"].as_array(), news["lost"].as_array())
        else {
            return Err(Error::mistake("cannot read the answer of beehive_attend"));
        };
        let hold =
            |it: &serde_json::Value| Some((it["name"].as_str()?.into(), it["token"].as_i64()?));
        let loss = |it: &serde_json::Value| {
            let reason = news["reasons"].get(it.to_string());
            Some((
                it.as_i64()?,
                reason.map(|it| it.as_str().unwrap_or_default().into()),
            ))
        };
        let pause = Duration::try_from_secs_f64(news["next_in"].as_f64().unwrap_or_default());
        Ok(News {
            gained: gained.iter().filter_map(hold).collect(),
            lost: lost.iter().filter_map(loss).collect(),
            has_request: news["requests"] != 0,
            sent: row.sent,
            next: match block.is_zero() {
                true => Moment::now() + pause.unwrap_or_default().max(Duration::from_millis(1)),
                false => row.sent + block.min(self.lease.retry_pause()),
            },
        })
    }

    fn open(&mut self, stops: &[BorrowedFd]) -> Result<(), Error> {
        if self.connection.is_some() {
            return Ok(());
        }
        let settings = self
            .settings
            .with(self.connect_timeout, !self.has_met_only_standbys);
        let start = || Task::start(move || Connection::open(&settings)).map_err(Error::transient);
        let opening = self.opening.take().map_or_else(start, Ok)?;
        let end = Moment::now() + self.lease.call_timeout();
        if first_of(&[&[opening.ended()], stops].concat(), end) != Some(0) {
            // libpq is working through the hosts. Starting again would never reach the last.
            self.opening = Some(opening);
            return Err(no_answer());
        }
        let opened = opening.join();
        let is_read_only = |error: &Error| error.message.contains("session is read-only");
        let is_first_refusal =
            !self.has_met_only_standbys && opened.as_ref().is_err_and(is_read_only);
        self.has_met_only_standbys = is_first_refusal;
        if is_first_refusal {
            return self.open(stops);
        }
        let pid = self.connection.insert(opened?).backend_pid();
        self.connect_timeout = self.lease.connect_timeout();
        let greeting = self.exchange(stops, GREETING, &[text(pid)], Duration::ZERO);
        let row = greeting.and_then(|row| match row.get::<String>(1) {
            _ if row.is_true(3) => Err(Error::transient("the server is a standby")),
            _ if row.is_true(0) => Ok(row),
            Some(version) => Err(Error::mistake(format_args!(
                "this command needs a newer extension than {version}. \
                 Run ALTER EXTENSION beehive UPDATE in this database."
            ))),
            None => Err(Error::mistake(
                "the extension is missing. Run CREATE EXTENSION beehive in this database.",
            )),
        });
        let row = row.inspect_err(|_| self.connection = None)?;
        self.longest_block = Duration::from_secs_f64(row.get(2).unwrap_or_default());
        Ok(())
    }

    fn exchange(
        &mut self,
        stops: &[BorrowedFd],
        sql: &str,
        arguments: &[Option<String>],
        block: Duration,
    ) -> Result<Row, Error> {
        let mut connection = self.connection.take().ok_or_else(no_answer)?;
        connection.send(sql, arguments)?;
        let end = Moment::now() + block + self.lease.call_timeout();
        let mut reply = connection.receive(stops, end);
        if reply.is_none() && block.is_zero() {
            reply = connection.receive(&[], end.min(Moment::now() + COURTESY));
        }
        match &reply {
            None => self.abandon(connection),
            // A new connection finds whichever host is the primary now.
            Some(Err(error)) if error.is_transient => {}
            Some(_) => self.connection = Some(connection),
        }
        reply.unwrap_or_else(|| Err(no_answer()))
    }

    /// A backend that waits for a standby outlives its socket, so its call is cancelled first.
    fn abandon(&mut self, mut connection: Connection) {
        self.finish_closing();
        let closing = Task::start(move || {
            connection.cancel();
            connection.receive(&[], Moment::now() + CANCEL_TIMEOUT);
        });
        self.closing = closing.ok();
    }

    fn finish_closing(&mut self) {
        self.closing.take().map(Task::join);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.finish_closing();
    }
}

fn no_answer() -> Error {
    Error::transient("the server did not answer in time")
}

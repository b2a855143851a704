//! Calls to the server that take a bounded time, and reconnect when they have to.
//!
//! libpq can hang in a name look-up, a handshake or a call. So each connection lives in a thread
//! of its own, which the caller abandons when its time is up. No cancel request is ever sent: that
//! would need a server that answers, and behind a pooler it can hit another client's call.

mod error;
mod libpq;
mod row;

use std::env;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use nix::sys::socket::{Shutdown, shutdown};

pub use error::Error;
use libpq::Connection;
pub use row::Row;

use crate::lease::Lease;

/// How long the first connection tries each host.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An argument that is not NULL.
pub fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// An argument of the type `interval`.
pub fn interval(duration: Duration) -> Option<String> {
    text(format_args!("{:.6} s", duration.as_secs_f64()))
}

pub struct Database {
    dbname: Option<String>,
    lease: Lease,
    link: Option<Link>,
}

impl Database {
    /// Connects, or fails: a wrong address or password must not be retried for ever.
    pub fn connect(dbname: Option<String>, lease: Lease) -> Result<Self, Error> {
        let mut link = Link::open(settings(dbname.as_deref(), FIRST_CONNECT_TIMEOUT));
        link.socket = Some(link.opened.recv().map_err(|_| no_answer())??);
        let link = Some(link);
        Ok(Self {
            dbname,
            lease,
            link,
        })
    }

    /// The same database, on a connection that its first call opens.
    pub fn another(&self) -> Self {
        Self {
            dbname: self.dbname.clone(),
            lease: self.lease,
            link: None,
        }
    }

    /// Runs one statement as its own transaction. After an error it may or may not have committed.
    pub fn call(&mut self, sql: &'static str, arguments: &[Option<String>]) -> Result<Row, Error> {
        let timeout = self.lease.call_timeout();
        let mut link = self.link.take().unwrap_or_else(|| {
            Link::open(settings(
                self.dbname.as_deref(),
                self.lease.connect_timeout(),
            ))
        });
        if link.socket.is_none() {
            let Ok(opened) = link.opened.recv_timeout(timeout) else {
                // libpq is working through the hosts. Starting again would never reach the last.
                self.link = Some(link);
                return Err(no_answer());
            };
            link.socket = Some(opened?);
        }
        let _ = link.calls.send((sql, arguments.to_vec()));
        let reply = link
            .replies
            .recv_timeout(timeout + self.lease.longest_block());
        let reply = reply.unwrap_or_else(|_| Err(no_answer()));
        // After a transient error, a new connection finds whichever host is the primary now.
        if !reply.as_ref().is_err_and(Error::is_transient) {
            self.link = Some(link);
        } else if let Some(socket) = link.socket {
            let _ = shutdown(socket.as_raw_fd(), Shutdown::Both);
        }
        reply
    }
}

impl Drop for Database {
    /// Gives the connection a moment to say goodbye, so that the server logs no lost client.
    fn drop(&mut self) {
        if let Some(Link { calls, replies, .. }) = self.link.take() {
            drop(calls);
            let _ = replies.recv_timeout(Duration::from_millis(100));
        }
    }
}

fn no_answer() -> Error {
    Error::without_sqlstate("the server did not answer in time")
}

/// libpq's settings. What `dbname` or a variable says overrides the defaults given here.
fn settings(dbname: Option<&str>, connect_timeout: Duration) -> Vec<(&'static str, String)> {
    let seconds = connect_timeout.as_secs().to_string();
    let defaults = [
        ("PGCONNECT_TIMEOUT", "connect_timeout", &*seconds),
        ("PGTARGETSESSIONATTRS", "target_session_attrs", "read-write"),
        ("PGAPPNAME", "fallback_application_name", "beehive"),
    ];
    (defaults.into_iter())
        .filter(|(variable, ..)| env::var_os(variable).is_none())
        .map(|(_, keyword, value)| (keyword, value))
        .chain(dbname.map(|dbname| ("dbname", dbname)))
        .chain([("client_encoding", "UTF8")])
        .map(|(keyword, value)| (keyword, value.to_owned()))
        .collect()
}

/// The caller's end of a connection's thread, which ends when this is dropped.
struct Link {
    opened: Receiver<Result<OwnedFd, Error>>,
    /// None until the connection is open.
    socket: Option<OwnedFd>,
    calls: Sender<(&'static str, Vec<Option<String>>)>,
    replies: Receiver<Result<Row, Error>>,
}

impl Link {
    fn open(settings: Vec<(&'static str, String)>) -> Self {
        let (report_opened, opened) = mpsc::channel();
        let (calls, next_calls) = mpsc::channel::<(&str, Vec<_>)>();
        let (reply, replies) = mpsc::channel();
        thread::spawn(move || match Connection::open(&settings) {
            Err(error) => drop(report_opened.send(Err(error))),
            Ok(mut connection) => {
                let _ = report_opened.send(connection.socket());
                for (sql, arguments) in next_calls {
                    let _ = reply.send(connection.query(sql, &arguments));
                }
            }
        });
        Self {
            opened,
            socket: None,
            calls,
            replies,
        }
    }
}

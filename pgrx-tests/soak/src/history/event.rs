//! One call and its reply.

use std::fmt;
use std::time::Duration;

use super::{Lock, Op, Pool, Time};

/// What a cancel or `statement_timeout` gives, and what `lock_timeout` gives.
pub const CANCELLED: [&str; 2] = ["57014", "55P03"];

/// What a call gives that has to wait for the pause after a promotion to end.
const PAUSED: &str = "57P03";

/// A holder. One client uses it for a few calls, one at a time, and nobody uses it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node(pub u32);

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
    /// As one of at most this many.
    Permit(u8),
    /// Shared, using this many permits of a stored limit.
    Weight(u8),
}

/// What a holder asked for.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub mode: Mode,
    pub lease: Duration,
    pub keep_alive: bool,
}

/// A grant of one lock.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub lock: Lock,
    pub token: i64,
    pub terms: Terms,
}

/// What a client was told.
#[derive(Clone, Debug)]
pub enum Reply {
    /// These are the caller's, granted or renewed by this call. For `keep_alive`, that the
    /// connection still lives is as good as a renewal.
    Held(Box<[Hold]>),
    /// A heartbeat renewed all the caller's holds but these.
    Heartbeat { lost: Box<[Lock]> },
    /// The row was committed, with the promise of surviving a crash if `durable`.
    Committed { durable: bool },
    /// The followed locks have this version.
    Version(Box<str>),
    /// It worked, and tells nothing about how long a hold lasts.
    Done,
    /// The lock was not to be had.
    Refused,
    /// The hold is not the caller's.
    Lost,
    /// It was granted, but no longer held when the same statement asked for its token.
    Lapsed,
    /// The caller holds a lock that it was refused, or whose grant it rolled back.
    Phantom,
    /// Any other error, with no SQLSTATE if the connection just closed. It may have committed.
    Failed {
        sqlstate: Option<Box<str>>,
        message: Box<str>,
    },
}

impl Reply {
    /// Whether the operation did what it was for.
    pub fn is_success(&self) -> bool {
        matches!(
            self,
            Self::Held(_)
                | Self::Heartbeat { .. }
                | Self::Committed { .. }
                | Self::Version(_)
                | Self::Done
        )
    }

    /// Whether it is an error or no reply, so that the caller must ask again.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }

    /// Whether it is a timeout or a cancellation, after which the call must have done nothing.
    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Failed { sqlstate: Some(code), .. } if CANCELLED.contains(&&**code))
    }

    /// Whether it says to ask again after the pause that follows a promotion.
    pub fn is_paused(&self) -> bool {
        matches!(self, Self::Failed { sqlstate: Some(code), .. } if &**code == PAUSED)
    }

    /// The holds that it confirms.
    pub fn holds(&self) -> &[Hold] {
        match self {
            Self::Held(holds) => holds,
            _ => &[],
        }
    }
}

/// One call. The server acted at some moment between `sent` and `told`.
#[derive(Clone, Debug)]
pub struct Event {
    pub client: u8,
    pub node: Node,
    /// Which primary it went to, counting promotions from 0. An order may reach a later one.
    pub server: u16,
    /// For a guarded write, when its COMMIT was sent. For an await, when its request was.
    pub sent: Time,
    pub told: Time,
    pub op: Op,
    /// The lock that it names, unless it is about several.
    pub lock: Option<Lock>,
    /// The id of the ledger row that it tried to write.
    pub row: Option<u32>,
    /// Whether the server waited for the client with a change uncommitted, and so might evict it.
    pub in_steps: bool,
    pub reply: Reply,
}

impl Event {
    /// The locks that it shows to have changed hands. One more reader does not count, since a
    /// reader that is stuck would not stop it.
    pub fn handovers(&self) -> impl Iterator<Item = Lock> {
        let holds = self.reply.holds().iter().filter(|_| self.op.contends());
        holds
            .filter(|hold| hold.terms.mode != Mode::Shared && hold.lock.pool != Pool::Rare)
            .map(|hold| hold.lock)
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.told.saturating_sub(self.sent)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node-{}", self.0)
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(holds) => holds.iter().try_for_each(|Hold { lock, token, terms }| {
                let Terms { mode, lease, .. } = terms;
                write!(f, "[{lock}, token {token}, {mode:?}, {lease:?}]")
            }),
            Self::Heartbeat { lost } => {
                let names: Vec<_> = lost.iter().map(Lock::to_string).collect();
                write!(f, "lost {{{}}}", names.join(","))
            }
            Self::Committed { .. } => f.write_str("committed"),
            Self::Version(version) => write!(f, "version {version}"),
            Self::Done => f.write_str("done"),
            Self::Refused => f.write_str("refused"),
            Self::Lost => f.write_str("not the caller's"),
            Self::Lapsed => f.write_str("granted, yet not held"),
            Self::Phantom => f.write_str("not granted, yet held"),
            Self::Failed { sqlstate, message } => {
                write!(
                    f,
                    "{}: {message}",
                    sqlstate.as_deref().unwrap_or("no reply")
                )
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:11.6} to {:11.6}  server {}, client {}, {}: {}({}) -> {}",
            self.sent.as_secs_f64(),
            self.told.as_secs_f64(),
            self.server,
            self.client,
            self.node,
            self.op,
            self.lock.map(|lock| lock.to_string()).unwrap_or_default(),
            self.reply,
        )
    }
}

//! One row of the lock table, as the rules see it.

use std::rc::Rc;

use crate::time::{Micros, Stamp};

pub type Token = i64;
pub type Role = u32;
pub type Xid = u32;

/// Who has, or asks for, a hold. An empty `thread` is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Holder {
    pub node: Rc<str>,
    pub thread: Rc<str>,
    pub role: Role,
}

impl Holder {
    /// The same node and thread, whatever the role.
    pub fn is_named_like(&self, other: &Self) -> bool {
        self.node == other.node && self.thread == other.thread
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
    /// Shared by at most this many.
    Semaphore(i32),
}

impl Mode {
    pub fn permits(self) -> Option<i32> {
        match self {
            Self::Semaphore(permits) => Some(permits),
            _ => None,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            _ => "shared",
        }
    }

    pub(crate) fn hold_lane(self) -> Lane {
        match self {
            Self::Exclusive => Lane::Sole,
            _ => Lane::Shared,
        }
    }

    pub(crate) fn queue_lane(self) -> Lane {
        match self {
            Self::Exclusive => Lane::WantsSole,
            Self::Semaphore(_) => Lane::WantsPermit,
            Self::Shared => Lane::WantsShared,
        }
    }
}

/// A lock's rows are sorted into lanes, so that a rule reads only those that can matter to it.
/// The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The exclusive hold, or the marker of a free lock.
    #[default]
    Sole = 0,
    /// Shared holds, newest first.
    Shared = 1,
    WantsSole = 2,
    WantsPermit = 3,
    WantsShared = 4,
    /// Notices of lost holds, which heartbeats report, and their waivers.
    Loss = 5,
    /// A node's heartbeat, filed under the node's id in place of a lock's name.
    Heartbeat = 6,
}

impl Lane {
    pub const HOLDS: [Self; 2] = [Self::Sole, Self::Shared];
    pub const QUEUE: [Self; 3] = [Self::WantsSole, Self::WantsPermit, Self::WantsShared];
    pub const CLAIMS: [Self; 5] = [
        Self::Sole,
        Self::Shared,
        Self::WantsSole,
        Self::WantsPermit,
        Self::WantsShared,
    ];

    pub fn from_number(number: i16) -> Option<Self> {
        let mut all = Self::CLAIMS
            .into_iter()
            .chain([Self::Loss, Self::Heartbeat]);
        all.find(|lane| *lane as i16 == number)
    }
}

/// Storage's handle on one version of a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RowId {
    pub address: u64,
    pub creator: Xid,
}

/// Another transaction, still open, has made this version or is removing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flight {
    pub xid: Xid,
    /// It made the version.
    pub is_new: bool,
    /// It has replaced or deleted the version.
    pub is_superseded: bool,
}

/// What makes a hold a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub name: Rc<str>,
    pub is_permanent: bool,
    /// While it runs it is an ordinary hold, to be renewed.
    pub is_leased: bool,
    pub attempt: i32,
    pub started: Stamp,
    pub retention: Micros,
    /// How long after its start the lock stays taken once the job has finished.
    pub kept_for: Micros,
    pub finished_at: Option<Micros>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub id: RowId,
    pub flight: Option<Flight>,
    /// The row claims nothing. In [`Lane::Sole`] it shows that the lock exists.
    pub is_free: bool,
    pub lane: Lane,
    /// The order within the lane. For a request, its ticket in the queue.
    pub place: i64,
    pub holder: Holder,
    pub token: Token,
    pub levels: i32,
    pub permits: Option<i32>,
    /// Of a shared hold: at most this many were there when it was granted, itself included.
    pub crowd: i32,
    pub lease: Micros,
    /// The last renewal.
    pub stamp: Stamp,
    /// The wall clock at the grant or the request.
    pub since: Micros,
    /// The connection that keeps a hold alive. On a request, that one is to.
    pub keeper: Option<i64>,
    pub job: Option<Rc<Job>>,
}

impl Entry {
    pub fn is_hold(&self) -> bool {
        !self.is_free && Lane::HOLDS.contains(&self.lane)
    }

    pub fn is_request(&self) -> bool {
        !self.is_free && Lane::QUEUE.contains(&self.lane)
    }

    pub fn is_claim(&self) -> bool {
        self.is_hold() || self.is_request()
    }

    /// A claim that its node's heartbeats renew.
    pub fn follows_heartbeats(&self) -> bool {
        self.is_claim() && !self.has_fixed_end()
    }

    pub fn mode(&self) -> Mode {
        match self.lane {
            Lane::Sole | Lane::WantsSole => Mode::Exclusive,
            _ => self.permits.map_or(Mode::Shared, Mode::Semaphore),
        }
    }

    /// No other transaction is changing the row, so this one may.
    pub fn is_settled(&self) -> bool {
        self.flight.is_none()
    }

    /// Another transaction made this version, and has yet to commit.
    pub fn is_pending(&self) -> bool {
        self.flight.is_some_and(|flight| flight.is_new)
    }

    pub fn is_superseded(&self) -> bool {
        self.flight.is_some_and(|flight| flight.is_superseded)
    }

    pub fn is_finished(&self) -> bool {
        let job = self.job.as_ref();
        job.is_some_and(|job| job.finished_at.is_some())
    }

    /// A job's record that its node has let go of unfinished. It is nobody's.
    pub fn is_given_up(&self) -> bool {
        self.job.is_some() && self.lease == 0
    }

    /// Neither heartbeats nor an outage prolong it.
    pub fn has_fixed_end(&self) -> bool {
        let job = self.job.as_ref();
        job.is_some_and(|job| !job.is_leased) || self.is_finished() || self.is_given_up()
    }
}

/// A call's `token` argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenCheck {
    Unchecked,
    /// NULL is `None`, and matches no hold.
    Is(Option<Token>),
}

impl TokenCheck {
    pub fn admits(self, token: Token) -> bool {
        self == Self::Unchecked || self == Self::Is(Some(token))
    }
}

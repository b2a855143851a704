//! What a call has to wait for.

use std::rc::Rc;

use crate::time::{Micros, NEVER};
use crate::{Entry, Lane, Lock, Mode, Xid};

/// What is in the way for now.
#[derive(Debug)]
pub struct Obstacle {
    pub seat: Seat,
    /// When it may go by itself, on the steady clock.
    pub until: Micros,
    /// The open transactions that are part of it.
    pub writers: Vec<Writer>,
}

impl Obstacle {
    pub(crate) fn until(until: Micros, seat: Seat) -> Self {
        Self {
            seat,
            until,
            writers: Vec::new(),
        }
    }

    /// A guarded transaction is committing.
    pub(crate) fn guarded(seat: Seat) -> Self {
        Self::until(NEVER, seat)
    }

    /// The transaction that is changing these versions of one claim.
    pub(crate) fn writer(lock: &impl Lock, versions: &[Entry], seat: Seat) -> Self {
        Self {
            writers: Vec::from_iter(Writer::changing(lock, versions)),
            ..Self::until(NEVER, seat)
        }
    }
}

/// Where a blocked call waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    /// In the queue: with this ticket, or else at the back.
    Queue { mode: Mode, ticket: Option<i64> },
    /// For another connection to finish with the caller's own hold. Even a try waits for this.
    Turn,
    /// For any change.
    Watch,
}

/// An open transaction in the way. It may keep its client waiting for `lease`.
#[derive(Clone, Debug)]
pub struct Writer {
    pub xid: Xid,
    pub lease: Micros,
    pub node: Rc<str>,
}

impl Writer {
    /// It has the longest lease among the claim's versions. If it is putting another holder's hold
    /// in the claim's place, it has that one's.
    pub(crate) fn changing(lock: &impl Lock, versions: &[Entry]) -> Option<Self> {
        let longest = |versions: &[Entry]| {
            let in_flight = versions
                .iter()
                .filter_map(|row| Some(Self::of(row.flight?.xid, row)));
            in_flight.max_by_key(|writer| writer.lease)
        };
        let (writer, holder) = (longest(versions)?, &versions.first()?.holder);
        if versions
            .iter()
            .any(|row| row.is_pending() && !row.is_superseded())
        {
            return Some(writer);
        }
        let newest_shared = lock.lane(Lane::Shared).take_while(Entry::is_pending);
        let successor = lock.lane(Lane::Sole).chain(newest_shared).find(|hold| {
            let is_its = hold
                .flight
                .is_some_and(|flight| flight.is_new && flight.xid == writer.xid);
            hold.is_hold() && is_its && hold.holder != *holder
        });
        successor
            .and_then(|hold| longest(&lock.claims_of(&hold.holder)))
            .or(Some(writer))
    }

    pub(crate) fn of(xid: Xid, claim: &Entry) -> Self {
        Self {
            xid,
            lease: claim.lease,
            node: claim.holder.node.clone(),
        }
    }
}

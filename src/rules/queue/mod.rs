//! A lock's wait queue, which has two kinds of member: blocked calls, and stored requests.
//!
//! A call that waits for its own request to be granted has that request's ticket. The two are then
//! one member, which stays live for as long as the call waits. No other module merges them.

pub(crate) mod admission;
pub mod limit;
pub mod pace;
pub mod waits;

use std::iter;

use crate::liveness::{self, Liveness};
use crate::time::{Clock, NEVER};
use crate::{Entry, Kind, Lane, Lock, Mode, Pid, Ticket, Waiter};

/// A hold or a member of the queue, with its liveness.
pub(crate) struct Contender {
    /// For a blocked call, the request that it would have stored.
    pub stake: Entry,
    pub liveness: Liveness,
    /// The process of a blocked call.
    pub pid: Option<Pid>,
}

impl Contender {
    pub fn of_row(lock: &impl Lock, stake: Entry) -> Self {
        Self {
            liveness: liveness::of(lock, &stake),
            stake,
            pid: None,
        }
    }

    fn of_waiter(waiter: Waiter) -> Self {
        Self {
            stake: Entry {
                kind: Kind::Request,
                lane: waiter.mode.queue_lane(),
                place: waiter.ticket,
                holder: waiter.holder,
                permits: waiter.mode.permits(),
                weight: waiter.mode.extra_weight(),
                since: waiter.since,
                ..Entry::default()
            },
            liveness: Liveness::Live(NEVER),
            pid: Some(waiter.pid),
        }
    }

    pub fn counts_as_live(&self) -> bool {
        matches!(self.liveness, Liveness::Live(_) | Liveness::Undecided(_))
    }
}

/// Whether this row is a request that a blocked call is waiting on.
pub(crate) fn is_awaited(lock: &impl Lock, row: &Entry) -> bool {
    row.is_request() && lock.has_waiter(row.place)
}

/// The ticket of a holder that converts its shared hold. It is ahead of every ordinary ticket, which
/// is positive, because the whole queue may be waiting for that hold.
pub(crate) fn conversion_ticket(clock: &Clock) -> Ticket {
    Ticket::MIN / 4 + clock.now.steady
}

/// Whether this ticket is ahead of the ordinary ones, since its caller has a hold already.
pub(crate) fn is_of_a_holder(ticket: Ticket) -> bool {
    ticket < 0
}

/// Every ticket is ahead of a caller that has none.
pub(crate) fn is_ahead(ticket: Ticket, of: Option<Ticket>) -> bool {
    of.is_none_or(|own| ticket < own)
}

/// The blocked calls ahead of `ticket`, in no order.
pub(crate) fn waiters_ahead(
    lock: &impl Lock,
    ticket: Option<Ticket>,
) -> impl Iterator<Item = Contender> {
    lock.waiters_ahead_of(ticket).map(Contender::of_waiter)
}

/// The rows of one lane of the queue ahead of `ticket`, except those that a waiter stands for.
pub(crate) fn requests_ahead(
    lock: &impl Lock,
    lane: Lane,
    ticket: Option<Ticket>,
) -> impl Iterator<Item = Contender> {
    (lock.lane(lane))
        .take_while(move |row| is_ahead(row.place, ticket))
        .filter(|row| !is_awaited(lock, row))
        .map(|row| Contender::of_row(lock, row))
}

/// The live members, each once, in the order in which they are served.
pub(crate) fn in_order(lock: &impl Lock) -> impl Iterator<Item = Contender> {
    let mut waiters = Vec::from_iter(waiters_ahead(lock, None));
    // A call that waits here for a path below this lock is listed under that path, by its request.
    waiters.retain(|waiter| waiter.stake.mode() != Mode::Intent);
    waiters.sort_by_key(|waiter| waiter.stake.place);
    let waiters = waiters.into_iter().map(|mut waiter| {
        // A call that waits on its request has been in the queue since it made the request.
        let mut stakes = lock.stakes_of(&waiter.stake.holder).into_iter();
        let request = stakes.find(|row| row.is_request() && row.place == waiter.stake.place);
        waiter.stake.since = request.map_or(waiter.stake.since, |row| row.since);
        waiter
    });
    let [exclusive, semaphore, shared] =
        Lane::QUEUE.map(|lane| requests_ahead(lock, lane, None).filter(Contender::counts_as_live));
    let mut previous = None;
    // A request that is being renewed has two tuples, with one ticket.
    merge(merge(waiters, exclusive), merge(semaphore, shared))
        .filter(move |member| previous.replace(member.stake.place) != Some(member.stake.place))
}

fn merge(
    left: impl Iterator<Item = Contender>,
    right: impl Iterator<Item = Contender>,
) -> impl Iterator<Item = Contender> {
    let mut left = left.peekable();
    let mut right = right.peekable();
    iter::from_fn(move || match (left.peek(), right.peek()) {
        (Some(first), Some(second)) if second.stake.place < first.stake.place => right.next(),
        (Some(_), _) => left.next(),
        (None, _) => right.next(),
    })
}

//! What a rule may ask about one lock.

use crate::intent::Standing;
use crate::time::{Clock, Micros};
use crate::{ConnectionId, Entry, Holder, Lane, Mode, Token};

/// A backend's process id.
pub type Pid = i32;

/// A position in a lock's wait queue: the lower ticket is served first.
pub type Ticket = i64;

/// A blocked call in a lock's wait queue. It is in shared memory, and has no row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Waiter {
    pub pid: Pid,
    pub holder: Holder,
    pub mode: Mode,
    pub ticket: Ticket,
    /// The wall clock when the call joined the queue.
    pub since: Micros,
}

/// One lock, whose rows nobody else writes for as long as this value lives.
///
/// Reads return every version that is committed, that this transaction has written, or that
/// another open transaction is inserting or deleting.
pub trait Lock {
    fn clock(&self) -> &Clock;

    /// The rows of one lane, in the order of their places.
    fn lane(&self, lane: Lane) -> impl Iterator<Item = Entry>;

    /// The rows of each of these lanes in turn.
    fn lanes(&self, lanes: impl IntoIterator<Item = Lane>) -> impl Iterator<Item = Entry> {
        lanes.into_iter().flat_map(|lane| self.lane(lane))
    }

    /// The lock's exclusive hold, if no other transaction is changing it. To renew such a hold
    /// within its lease, the rules read no other row.
    fn settled_exclusive_hold(&self) -> Option<Entry> {
        (self.lane(Lane::Exclusive)).find(Entry::is_settled_exclusive_hold)
    }

    /// The holds and requests of this node and thread, under any role.
    fn claims_of(&self, holder: &Holder) -> Vec<Entry>;

    /// This node's notices and waivers for the lock, of every thread and role.
    fn losses_of(&self, node: &str) -> impl Iterator<Item = Entry>;

    /// The node's heartbeats. A later one may arrive before the plan is written: see
    /// [`crate::Plan::expired_claims`].
    fn heartbeats_of(&self, node: &str) -> Vec<Entry>;

    /// [`crate::intent::outranks`], on each lock above this hold's path. Those locks are read without
    /// their mutexes, so the answer is a reason to refuse a hold, and never a reason to grant one.
    fn is_outranked_from_above(&self, hold: &Entry) -> bool;

    /// The blocked calls that are ahead of this ticket in the wait queue, or with none, all of
    /// them, in no order. A rule reads no more of them than it needs, since there may be thousands.
    fn waiters_ahead_of(&self, ticket: Option<Ticket>) -> impl Iterator<Item = Waiter>;

    /// Whether a blocked call has this ticket.
    fn has_waiter(&self, ticket: Ticket) -> bool {
        (self.waiters_ahead_of(None)).any(|waiter| waiter.ticket == ticket)
    }

    /// The limit that is committed, or that this transaction has stored. The answer must not
    /// change while this value lives, even if another transaction commits a new limit.
    fn stored_limit(&self) -> Option<i32> {
        crate::capacity::in_force(self.lane(Lane::Limit))
    }

    /// Whether the holder has a path below this name.
    fn has_intent_of(&self, holder: &Holder) -> bool {
        (self.lane(Lane::Intent)).any(|row| !row.is_free() && row.holder == *holder)
    }

    /// [`crate::intent::standing`], on the lock that one of this lock's intents points to.
    ///
    /// That lock is read without its mutex, so a claim may be missed. The answer is therefore a
    /// reason to wait, and never a reason to grant.
    fn look_below(&self, intent: &Entry) -> Option<Standing>;

    fn is_connected(&self, keeper: ConnectionId) -> bool;

    /// Whether another transaction that is guarded by this token is committing.
    ///
    /// Once the answer for a token has been false, it must stay false while this value lives:
    /// [`crate::invariants::check`] asks again. A commit that begins in between is safe, because it
    /// checks its hold only after this decision has been written.
    fn is_guarded(&self, token: Token) -> bool;

    /// A number greater than every token and ticket that was handed out before.
    fn fresh_token(&self) -> Token;
}

//! What a rule may ask about one lock.

use crate::time::Clock;
use crate::{Applicant, ConnectionId, Entry, Holder, Kind, Lane, Obstacle, Ticket, Token, Waiter};

/// One lock, whose rows nobody else writes for as long as this value lives.
///
/// Reads return every tuple that is committed, that this transaction has written, or that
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
    fn stakes_of(&self, holder: &Holder) -> Vec<Entry>;

    /// This node's notices and waivers for the lock, of every thread and role.
    fn losses_of(&self, node: &str) -> impl Iterator<Item = Entry>;

    /// The node's heartbeats. A later one may arrive before the plan is written: see
    /// [`crate::Plan::expired_stakes`].
    fn heartbeats_of(&self, node: &str) -> Vec<Entry>;

    /// The blocked calls that are ahead of this ticket in the wait queue, or with none, all of
    /// them, in no order. A rule reads no more of them than it needs, since there may be thousands.
    fn waiters_ahead_of(&self, ticket: Option<Ticket>) -> impl Iterator<Item = Waiter>;

    /// Whether a blocked call has this ticket.
    fn has_waiter(&self, ticket: Ticket) -> bool {
        (self.waiters_ahead_of(None)).any(|waiter| waiter.ticket == ticket)
    }

    /// The limit that is committed, or that this transaction has stored.
    fn stored_limit(&self) -> Option<i32> {
        let rows = self.limits().into_iter();
        let in_force = rows.filter(|row| row.kind == Kind::Limit && !row.is_being_inserted());
        // A restore into a database that has a limit already can leave two.
        in_force.filter_map(|row| row.permits).min()
    }

    /// The rows of [`Lane::Limit`] as of one moment, which is the same for as long as this value
    /// lives, even if another transaction commits a new limit.
    fn limits(&self) -> Vec<Entry> {
        self.lane(Lane::Limit).collect()
    }

    /// What the paths below the lock mean to an exclusive applicant. This and the next are all that
    /// the rules for one lock know of paths. [`crate::paths::intent`] has the answers.
    fn paths_below(&self, applicant: Applicant) -> Below;

    /// Whether a path or a lock that is related to this hold's was granted to another after it.
    fn is_outranked_by_path(&self, hold: &Entry) -> bool;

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

/// The paths below a lock that conflict with an applicant.
#[derive(Debug)]
pub enum Below {
    None,
    /// All of them have expired.
    Expired,
    Live(Obstacle),
}

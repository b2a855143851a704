//! What a rule may ask about one lock.

use crate::time::{Clock, Micros};
use crate::{Entry, Holder, Lane, Mode, Token};

pub type Pid = i32;

/// A blocked call that stands in a lock's queue. It has no row.
#[derive(Clone, Debug)]
pub struct Waiter {
    pub pid: Pid,
    pub holder: Holder,
    pub mode: Mode,
    pub ticket: i64,
    /// The wall clock when it joined.
    pub since: Micros,
}

/// One lock, which nobody else is writing to for as long as this value lives.
///
/// Rows come in every version that is committed, this transaction's own, or in flight.
pub trait Lock {
    fn clock(&self) -> &Clock;

    /// A settled exclusive hold, if one is at hand. There is then no other hold.
    fn sole_hold(&self) -> Option<Entry>;

    /// All of the lock's rows, if they are at hand.
    fn all_rows(&self) -> Option<impl AsRef<[Entry]>>;

    /// The rows of one lane, in the order of their places.
    fn lane(&self, lane: Lane) -> impl Iterator<Item = Entry>;

    /// The rows of each of these lanes in turn.
    fn lanes(&self, lanes: impl IntoIterator<Item = Lane>) -> impl Iterator<Item = Entry> {
        lanes.into_iter().flat_map(|lane| self.lane(lane))
    }

    /// The holds and requests of this node and thread, under any role.
    fn claims_of(&self, holder: &Holder) -> Vec<Entry>;

    /// The notices that this node has lost the lock.
    fn losses_of(&self, node: &str) -> Vec<Entry>;

    /// The node's heartbeats. No new one begins before this decision's changes are written.
    fn heartbeats_of(&self, node: &str) -> Vec<Entry>;

    fn waiters(&self) -> &[Waiter];

    fn is_connected(&self, keeper: i64) -> bool;

    /// Whether another transaction that is guarded by this token is committing.
    fn is_guarded(&self, token: Token) -> bool;

    /// A number that has not been used before, and is greater than those that have.
    fn fresh_token(&self) -> Token;
}

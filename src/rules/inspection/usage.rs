//! How a lock's permits are being used.

use super::listing::{self, State};
use crate::{Lane, Lock, Mode};

/// A row of `beehive_limits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub permits: i32,
    /// The sum of the weights of the shared holds that have not expired.
    pub used: i64,
    /// The sum of the weights of the shared members of the queue.
    pub wanted: i64,
}

pub fn usage(lock: &impl Lock) -> Option<Usage> {
    let permits = lock.stored_limit()?;
    let weight = |mode: Mode| (mode != Mode::Exclusive).then_some(i64::from(mode.weight()));
    let live = listing::holds(lock).filter(|hold| hold.state != State::Expired);
    Some(Usage {
        permits,
        used: live.filter_map(|hold| weight(hold.entry.mode())).sum(),
        wanted: (listing::queue(lock).filter_map(|queued| weight(queued.mode))).sum(),
    })
}

/// Whether the lock's live holders gave different `permits`, and no stored limit overrules them.
pub fn is_disputed(lock: &impl Lock) -> bool {
    let live = listing::holds(lock).filter(|hold| hold.state == State::Held);
    let mut permits = live.map(|hold| hold.entry.permits);
    lock.lane(Lane::Shared).nth(1).is_some()
        && lock.stored_limit().is_none()
        && (permits.next()).is_some_and(|first| permits.any(|other| other != first))
}

//! For how long a call is willing to wait, and how often it looks at its lock meanwhile.

use beehive_rules::time::{MILLISECOND, NEVER, SECOND};
use beehive_rules::{Micros, WaitFor};

use crate::pg::time;

/// How often a blocked call reads its lock without having been woken, as a safety net.
pub const RECHECK: Micros = 1_600 * MILLISECOND;
/// [`RECHECK`] for a call behind another in the queue. If the call ahead gets the lock with a lease
/// longer than this, the call behind is not woken, and learns of the new hold at its next read. For
/// a shorter lease it is woken.
pub const RECHECK_BEHIND: Micros = 4 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// The call waits only for a transaction that is changing the caller's own stake.
    Try,
    /// The call waits until this moment on the monotonic clock.
    Until(Micros),
}

impl Patience {
    /// From a `wait` argument.
    pub fn of(wait: Option<Micros>) -> Self {
        match wait {
            None => Self::Until(NEVER),
            Some(..=0) => Self::Try,
            Some(wait) => Self::Until(time::monotonic() + wait),
        }
    }

    /// This, but for no longer than `duration` from now.
    pub(super) fn at_most(self, duration: Micros) -> Self {
        match self {
            Self::Until(deadline) => Self::Until(deadline.min(time::monotonic() + duration)),
            Self::Try => self,
        }
    }

    /// When the call stops waiting for this kind of obstacle, on the monotonic clock.
    pub(super) fn deadline(self, wait_for: WaitFor) -> Micros {
        match self {
            Self::Until(deadline) => deadline,
            Self::Try if wait_for == WaitFor::Transaction => NEVER,
            Self::Try => Micros::MIN,
        }
    }
}

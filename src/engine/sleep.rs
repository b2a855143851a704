//! Sleeping, and for how long a call is willing to.

use beehive_rules::time::{MILLISECOND, NEVER};
use beehive_rules::{Micros, Seat};

use super::Session;
use crate::board;
use crate::pg::{backend, time, transaction};

/// The longest sleep. It bounds how long a dead client keeps its place, and is a net under the
/// wake-ups.
pub const RECHECK: Micros = 800 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// Waits for nothing but its turn with another connection of the same holder.
    Try,
    /// On the monotonic clock.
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

    pub(super) fn deadline(self, seat: Seat) -> Micros {
        match self {
            Self::Until(deadline) => deadline,
            Self::Try if seat == Seat::Turn => NEVER,
            Self::Try => Micros::MIN,
        }
    }
}

impl Session {
    /// Lets time pass.
    pub fn pause(&mut self, duration: Micros) {
        if duration > 0 {
            self.close();
            sleep_until(time::monotonic() + duration, || false);
        }
    }

    /// Lets time pass until the call is woken. A procedure commits first.
    pub(super) fn sleep(&mut self, duration: Micros) {
        self.close();
        let sleep = || sleep_until(time::monotonic() + duration, || board::get().take_wake_up());
        if self.commits {
            transaction::between_transactions(sleep);
        } else {
            sleep();
        }
    }
}

/// Returns only while the client is still there.
fn sleep_until(end: Micros, is_woken: impl Fn() -> bool) {
    loop {
        backend::check_connection();
        let left = end - time::monotonic();
        if is_woken() || left <= 0 {
            return;
        }
        backend::sleep(left.min(RECHECK));
    }
}

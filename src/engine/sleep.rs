//! Sleeping, and for how long a call is willing to.

use beehive_rules::time::{MILLISECOND, NEVER};
use beehive_rules::{Micros, Seat};

use super::Session;
use crate::board;
use crate::pg::{backend, time, transaction};

/// How often a sleeping call looks whether its client is still there.
const CLIENT_CHECK: Micros = 800 * MILLISECOND;
/// How often it reads its lock unwoken. That is a net under the wake-ups, and is how it learns of
/// a lease that is longer than this.
pub const RECHECK: Micros = 2 * CLIENT_CHECK;
/// The same behind another blocked call, where nothing can change unannounced.
pub const RECHECK_BEHIND: Micros = 5 * CLIENT_CHECK;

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
    let mut is_over = is_woken();
    loop {
        if !is_over {
            backend::sleep((end - time::monotonic()).min(CLIENT_CHECK));
        }
        backend::check_connection();
        is_over |= is_woken();
        if is_over || time::monotonic() >= end {
            return;
        }
    }
}

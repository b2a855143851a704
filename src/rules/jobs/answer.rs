//! What a claim tells its caller: the attempt that it has, and when to ask again.

use super::Attempt;
use crate::time::{Micros, NEVER, SECOND};
use crate::{Obstacle, Stop, WaitFor};

/// Nobody can tell when an open transaction will end, so a caller behind one asks this often.
const RECHECK: Micros = SECOND;

pub struct Answer {
    /// The run's moment and the attempt, if the caller now has its hold.
    pub granted: Option<(Micros, Attempt)>,
    /// When it is worth asking again, on the wall clock.
    pub next_at: Micros,
    /// False once every run that is due has begun or has been recorded.
    pub is_due: bool,
    /// The open transactions that the job has to wait for. One that has stalled may be evicted.
    pub obstacle: Obstacle,
    now: Micros,
    /// How far off `next_at` is.
    delay: Micros,
}

impl Answer {
    pub(super) fn new(now: Micros) -> Self {
        Self {
            granted: None,
            next_at: NEVER,
            is_due: true,
            obstacle: Obstacle::until(NEVER, WaitFor::AnyChange),
            now,
            delay: NEVER,
        }
    }

    pub(super) fn wait_for(&mut self, stop: Stop) {
        self.ask_again_soon();
        if let Stop::Blocked(obstacle) = stop {
            for transaction in obstacle.transactions {
                self.obstacle.add(transaction);
            }
        }
    }

    pub(super) fn ask_again_soon(&mut self) {
        self.ask_again_at(self.now + RECHECK);
    }

    /// Leases and pauses end by the server's clock.
    pub(super) fn ask_again_at(&mut self, moment: Micros) {
        self.ask_again_for(moment, self.now);
    }

    /// Runs come due by the call's `at`, which need not be now.
    pub(super) fn ask_again_for(&mut self, moment: Micros, at: Micros) {
        let delay = moment.saturating_sub(at);
        if delay < self.delay {
            (self.next_at, self.delay) = (moment, delay);
        }
    }
}

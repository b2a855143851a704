//! Counting the waits for locks, one for each acquisition. See [`beehive_rules::queue::waits`].

use beehive_rules::queue::waits::{self, Step};
use beehive_rules::{Counter, Lock, Micros, Plan, Total};

use crate::board;
use crate::pg::time;

/// What a call knows of the acquisition that it is making.
#[derive(Default)]
pub(super) struct Acquisition {
    is_under_way: bool,
    /// Since when the call has been blocked with no request, on the monotonic clock.
    blocked_since: Option<Micros>,
    /// Likewise, with a request.
    awaiting_since: Option<Micros>,
}

impl Acquisition {
    /// Answers whether this is the start, and not a further try of the same acquisition.
    pub fn begin(&mut self) -> bool {
        !std::mem::replace(&mut self.is_under_way, true)
    }

    pub fn has_to_wait(&mut self) {
        if self.blocked_since.is_none() {
            self.blocked_since = Some(time::monotonic());
            count(Step::Begun);
        }
    }

    pub fn awaits_request(&mut self) {
        self.awaiting_since.get_or_insert_with(time::monotonic);
    }

    /// For the caller that began it.
    pub fn end(&mut self, has_given_up: bool) {
        if let Some(time) = std::mem::take(self).blocked_for().filter(|_| has_given_up) {
            count(Step::GivenUp(time));
        }
    }

    /// For any plan that is about to be written.
    pub fn note<T>(&self, lock: &impl Lock, plan: &mut Plan<T>) {
        let awaited_for = (self.awaiting_since).map_or(0, |since| time::monotonic() - since);
        if let Some(step) = waits::step(lock, plan, self.blocked_for(), awaited_for) {
            count(step);
        }
    }

    fn blocked_for(&self) -> Option<Micros> {
        self.blocked_since.map(|since| time::monotonic() - since)
    }
}

fn count(step: Step) {
    let board = board::get();
    match step {
        Step::Begun => board.count(Counter::Waits),
        Step::Granted(time) => board.add(Total::Waited, time),
        Step::GivenUp(time) => {
            board.count(Counter::Timeouts);
            board.add(Total::Waited, time);
        }
    }
}

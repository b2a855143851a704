//! Counting the waits for locks, one for each acquisition. See [`beehive_rules::queue::waits`].

use beehive_rules::queue::waits::{self, Step};
use beehive_rules::{Counter, Micros, Plan, Total};

use crate::board;
use crate::pg::time;

/// What a call knows of the acquisition that it is making with no request.
#[derive(Default)]
pub(super) struct Acquisition {
    is_under_way: bool,
    /// On the monotonic clock.
    blocked_since: Option<Micros>,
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

    /// For the caller that began it.
    pub fn end(&mut self, has_given_up: bool) {
        if let Some(time) = std::mem::take(self).blocked_for().filter(|_| has_given_up) {
            count(Step::GivenUp(time));
        }
    }

    /// For any plan that is about to be written. `now` is the wall clock.
    pub fn note<T>(&self, plan: &mut Plan<T>, now: Micros) {
        if let Some(step) = waits::step(plan, now, self.blocked_for()) {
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

//! The one loop in which a call waits: it looks, says on the board what it waits for, and sleeps.

use std::cell::Cell;

use beehive_rules::time::NEVER;
use beehive_rules::{Counter, Entry, Holder, Lock, Micros, Mode, Obstacle, Ticket, Token, WaitFor};

use super::evict::{self, Evicted};
use super::patience::{Patience, RECHECK, RECHECK_BEHIND};
use super::{Call, deadlock};
use crate::board::{self, Target, WaitState};
use crate::error::{Error, Result};
use crate::pg::{server_setting, time};
use crate::store::{self, StoredLock};

/// What came of one look.
pub(super) enum Look<'a, T> {
    Done(T),
    /// The obstacle is at this name: the one that the call waits for, or for a path, an ancestor.
    Blocked(&'a str, Obstacle),
}

pub struct Waited<T> {
    /// The answer, or what blocked the call when its patience ran out.
    pub answer: Result<T, Obstacle>,
    pub has_slept: bool,
}

impl Waited<Option<Token>> {
    /// The token of a grant. None if the call was refused or gave up.
    pub fn token(&self) -> Option<Token> {
        *self.answer.as_ref().ok()?
    }
}

/// One call's wait. Once it has been published, the backend's slot on the board is its own until it is
/// dropped, and the call must begin no other wait.
pub(super) struct Wait<'a> {
    target: Target,
    name: &'a str,
    pub caller: &'a Holder,
    patience: Patience,
    /// The call's place in the wait queue, once it has one.
    pub ticket: Cell<Option<Ticket>>,
    /// What the call has last published.
    state: Cell<Option<WaitState>>,
}

/// The moments at which a call that sleeps has to check something, on the monotonic clock.
struct Timers {
    began: Micros,
    next_deadlock_check: Micros,
}

impl<'a> Wait<'a> {
    pub fn new(target: Target, name: &'a str, caller: &'a Holder, patience: Patience) -> Self {
        Self {
            target,
            name,
            caller,
            patience,
            ticket: Cell::new(None),
            state: Cell::new(None),
        }
    }

    /// Looks until that gives an answer, or the patience has run out.
    pub fn until<'n, T>(
        &self,
        call: &mut Call,
        look: impl FnMut(&mut Call) -> Result<Look<'n, T>>,
    ) -> Result<Waited<T>> {
        let is_whole = call.acquisition.begin();
        let waited = self.look_and_sleep(call, look);
        if is_whole {
            call.acquisition.end(match &waited {
                Ok(waited) => waited.answer.is_err(),
                Err(error) => matches!(error, Error::LockTimeout(_)),
            });
        }
        waited
    }

    fn look_and_sleep<'n, T>(
        &self,
        call: &mut Call,
        mut look: impl FnMut(&mut Call) -> Result<Look<'n, T>>,
    ) -> Result<Waited<T>> {
        let mut timers = None;
        let mut is_counted = self.patience == Patience::Try;
        let answer = loop {
            if self.state.get().is_some() {
                board::get().take_wake_up();
            }
            let (at, obstacle) = match look(call)? {
                Look::Done(answer) => break Ok(answer),
                Look::Blocked(at, obstacle) => (at, obstacle),
            };
            if let (false, WaitFor::Grant { ticket, .. }) = (is_counted, obstacle.wait_for) {
                is_counted = true;
                self.count_unless_requested(call, ticket);
            }
            let deadline = self.patience.deadline(obstacle.wait_for);
            if time::monotonic() < deadline {
                let is_news = self.publish(at, &obstacle);
                // A transaction that ended before the call was on the board has woken nobody.
                if is_news {
                    continue;
                }
            }
            let until_eviction = match evict::stalled(call, at, self.caller, &obstacle) {
                Evicted::One => continue,
                Evicted::NoneFor(time) => time,
            };
            let now = time::monotonic();
            if now >= deadline {
                if self.patience == Patience::Try && obstacle.wait_for != WaitFor::AnyChange {
                    board::get().count(Counter::Refusals);
                }
                break Err(obstacle);
            }
            let timers = timers.get_or_insert_with(|| Timers::start(now, obstacle.wait_for));
            let until_check = self.check_limits(call, at, timers, now)?.min(deadline) - now;
            let until_expiry = obstacle.until.saturating_sub(board::get().now().steady);
            let until_due = until_check.min(until_expiry).min(until_eviction);
            call.sleep(until_due.min(self.recheck(at)));
        };
        Ok(Waited {
            answer,
            has_slept: timers.is_some(),
        })
    }

    /// Puts the call on the board. Answers whether that differs from what it has published before.
    pub fn publish(&self, at: &str, obstacle: &Obstacle) -> bool {
        let before = self.state.get();
        let queued = match obstacle.wait_for {
            WaitFor::Grant { mode, ticket } => {
                // A path's ticket at one lock may be lower than at its others.
                let own = self
                    .ticket
                    .get()
                    .or(ticket.filter(|_| self.target == Target::Lock));
                let own = own.unwrap_or_else(|| store::ticket(board::get().now()));
                self.ticket.set(Some(own));
                Some((mode, ticket.unwrap_or(own)))
            }
            // The call keeps its place while it waits for something other than a grant.
            _ => before
                .filter(|it| it.at == at.len())
                .and_then(|it| it.queued),
        };
        let is_for_grant = matches!(obstacle.wait_for, WaitFor::Grant { .. });
        let state = WaitState {
            at: at.len(),
            queued,
            path_ticket: self.ticket.get().filter(|_| self.target == Target::Path),
            wakes_on_any_change: obstacle.may_go_with_any_change(),
            lets_others_pass: obstacle.lets_others_pass,
            transaction: obstacle.writer().filter(|_| !is_for_grant),
        };
        // A rollback to a savepoint, as of a takeover that led to no grant, ends the wait too.
        if before != Some(state) || !board::get().is_waiting() {
            board::get().set_wait(self.target, self.name, self.caller, state);
        }
        self.state.replace(Some(state)) != Some(state)
    }

    pub fn is_queued_exclusively(&self) -> bool {
        let queued = self.state.get().and_then(|state| state.queued);
        matches!(queued, Some((Mode::Exclusive, _)))
    }

    /// For how long the call may sleep if nothing wakes it.
    fn recheck(&self, at: &str) -> Micros {
        let only_queued = self.state.get().filter(|state| !state.wakes_on_any_change);
        let is_behind = |(_, ticket)| {
            let queue = board::get().queue(board::key_of(at));
            queue.iter().any(|other| other.ticket < ticket)
        };
        match only_queued.and_then(|state| state.queued) {
            Some(queued) if is_behind(queued) => RECHECK_BEHIND,
            _ => RECHECK,
        }
    }

    /// Fails on `lock_timeout` or a deadlock. Otherwise answers when to wake for those.
    fn check_limits(
        &self,
        call: &Call,
        at: &str,
        timers: &mut Timers,
        now: Micros,
    ) -> Result<Micros> {
        let timeout = server_setting::lock_timeout_from(timers.began);
        if now >= timeout {
            return Err(Error::LockTimeout(Some(at.into())));
        }
        // Only the first deadlock check is worth waking for. Later ones are made when the call is awake.
        let first_check = timers.began + server_setting::deadlock_timeout();
        if now < first_check {
            return Ok(timeout.min(first_check));
        }
        store::refuse_to_hold_up_maintenance()?;
        if now >= timers.next_deadlock_check {
            let timeouts = deadlock::check(call, at)?;
            let interval = server_setting::deadlock_timeout().saturating_mul(timeouts);
            timers.next_deadlock_check = now.saturating_add(interval);
        }
        Ok(timeout)
    }

    /// Begins a wait of the call's own, unless its `ticket` is that of a request, which outlasts it.
    fn count_unless_requested(&self, call: &mut Call, ticket: Option<Ticket>) {
        let is_own = |row: &Entry| row.is_request() && row.holder == *self.caller;
        let has_request = |lock: &StoredLock| lock.stakes_of(self.caller).iter().any(is_own);
        if ticket.is_none() || !call.with_lock(self.name, has_request) {
            call.acquisition.has_to_wait();
        } else {
            call.acquisition.awaits_request();
        }
    }
}

impl Drop for Wait<'_> {
    /// After an error of the server's, the abort ends the wait.
    fn drop(&mut self) {
        if self.state.get().is_some() && !std::thread::panicking() {
            board::get().end_wait();
        }
    }
}

impl Timers {
    /// A call that only watches is in no deadlock.
    fn start(now: Micros, wait_for: WaitFor) -> Self {
        let is_watching = wait_for == WaitFor::AnyChange;
        Self {
            began: now,
            next_deadlock_check: if is_watching { NEVER } else { now },
        }
    }
}

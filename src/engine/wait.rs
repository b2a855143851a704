//! Asking a rule again and again until it has an answer, and sleeping in between.

use beehive_rules::intent::Takeover;
use beehive_rules::time::NEVER;
use beehive_rules::{
    BATCH_ROWS, Counter, Decision, Entry, Holder, Lane, Lock, Micros, Mode, Obstacle, Outcome,
    Plan, Stop, Ticket, Token, WaitFor,
};

use super::call::refused;
use super::evict::{self, Evicted};
use super::patience::{Patience, RECHECK, RECHECK_BEHIND};
use super::{Call, deadlock};
use crate::board::{self, KeySet, WaitState};
use crate::error::{Error, Result};
use crate::pg::{server_setting, time};
use crate::store::{self, StoredLock};

type Decide<'a, T> = &'a dyn Fn(&StoredLock, Option<Ticket>) -> Decision<T>;
type Clear<'a> = &'a dyn Fn(&StoredLock, Vec<Entry>) -> Decision<()>;
type Grant<'a, T> = &'a dyn Fn(&Call) -> (T, bool);
type AtTimeout<'a> = &'a dyn Fn(&StoredLock) -> Plan<()>;

/// The rules by which one call decides about one lock.
pub struct Rules<'a, T> {
    decide: Decide<'a, T>,
    clear: Option<Clear<'a>>,
    at_timeout: Option<AtTimeout<'a>>,
    grant: Option<Grant<'a, T>>,
}

impl<'a, T> Rules<'a, T> {
    /// `decide` is told the call's ticket, once the call has been in the wait queue.
    pub fn new(decide: Decide<'a, T>) -> Self {
        Self {
            decide,
            clear: None,
            at_timeout: None,
            grant: None,
        }
    }

    /// The rule for each batch of rows, which a rule that can say [`Stop::TooManyRows`] needs.
    pub fn clearing(self, clear: Clear<'a>) -> Self {
        Self {
            clear: Some(clear),
            ..self
        }
    }

    /// For a rule that only waits: makes the grant that must follow a takeover of expired paths, and
    /// gives the call's answer and whether there was a grant.
    pub(super) fn granting(self, grant: Grant<'a, T>) -> Self {
        Self {
            grant: Some(grant),
            ..self
        }
    }

    /// A plan for when the patience runs out. It is written while the call is still in the queue.
    pub fn at_timeout(self, at_timeout: AtTimeout<'a>) -> Self {
        Self {
            at_timeout: Some(at_timeout),
            ..self
        }
    }
}

pub struct Waited<T> {
    /// The rule's answer, or what blocked the call when its patience ran out.
    pub answer: Result<T, Obstacle>,
    pub has_slept: bool,
}

impl Waited<Option<Token>> {
    /// The token of a grant. None if the call was refused or gave up.
    pub fn token(&self) -> Option<Token> {
        *self.answer.as_ref().ok()?
    }
}

/// One call's wait for one lock.
struct Wait<'a, T> {
    name: &'a str,
    caller: &'a Holder,
    patience: Patience,
    rules: Rules<'a, T>,
    /// The wait that the call has published on the board, once it has published one.
    state: Option<WaitState>,
    /// The lane whose expired rows the call is removing in batches, and the place up to which it
    /// has got.
    clearing: Option<(Lane, Option<i64>)>,
    /// What kept the call from ending the expired paths below the lock, since its last look.
    obstacle_below: Option<Obstacle>,
    /// For how long the call may sleep if nothing wakes it.
    recheck: Micros,
    /// When the call first slept. This and `next_deadlock_check` are on the monotonic clock.
    began: Option<Micros>,
    next_deadlock_check: Micros,
}

/// What came of one look at the lock.
enum Attempt<T> {
    Done(T),
    /// The call has to look again at once.
    Again,
    /// The call has to end the expired paths below the lock, with the lock's own mutex released.
    ExpiredPaths(Box<Takeover>),
    Blocked(Obstacle),
}

impl Call {
    /// Carries out what the rules decide for the lock, waiting for as long as `patience` allows.
    pub fn decide_by<T>(
        &mut self,
        name: &str,
        caller: &Holder,
        patience: Patience,
        rules: Rules<T>,
    ) -> Result<Waited<T>> {
        let mut wait = Wait {
            name,
            caller,
            patience,
            rules,
            state: None,
            clearing: None,
            obstacle_below: None,
            recheck: RECHECK,
            began: None,
            next_deadlock_check: NEVER,
        };
        let answer = wait.run(self);
        if let (Ok(Err(_)), Some(at_timeout)) = (&answer, wait.rules.at_timeout) {
            self.with_lock(name, |lock| self.apply(lock, caller, at_timeout(lock)));
        }
        board::get().end_wait();
        let has_slept = wait.began.is_some();
        answer.map(|answer| Waited { answer, has_slept })
    }

    /// [`Self::decide_by`] for a rule that can be blocked only by another transaction's change to
    /// the caller's own claim, and waits for that however long it takes.
    pub fn decide<T: Default>(
        &mut self,
        name: &str,
        caller: &Holder,
        rule: impl Fn(&StoredLock) -> Decision<T>,
    ) -> Result<T> {
        self.decide_patiently(name, caller, Rules::new(&|lock, _| rule(lock)))
    }

    /// [`Self::decide`] with more rules than one.
    pub fn decide_patiently<T: Default>(
        &mut self,
        name: &str,
        caller: &Holder,
        rules: Rules<T>,
    ) -> Result<T> {
        let waited = self.decide_by(name, caller, Patience::of(None), rules)?;
        Ok(waited.answer.unwrap_or_default())
    }
}

impl<T> Wait<'_, T> {
    fn run(&mut self, call: &mut Call) -> Result<Result<T, Obstacle>> {
        loop {
            let obstacle = match call.with_lock(self.name, |lock| self.attempt(call, lock))? {
                Attempt::Done(answer) => return Ok(Ok(answer)),
                Attempt::Again => continue,
                Attempt::ExpiredPaths(takeover) => match self.take_over_paths(call, &takeover)? {
                    Some(answer) => return Ok(Ok(answer)),
                    None => continue,
                },
                Attempt::Blocked(obstacle) => obstacle,
            };
            let until_eviction = match evict::stalled(call, self.name, self.caller, &obstacle) {
                Evicted::One => continue,
                Evicted::NoneFor(time) => time,
            };
            let (now, deadline) = (time::monotonic(), self.patience.deadline(obstacle.wait_for));
            if now >= deadline {
                self.count_giving_up(obstacle.wait_for);
                return Ok(Err(obstacle));
            }
            let timeout = self.check_limits(call, now, obstacle.wait_for)?;
            let until_expiry = obstacle.until.saturating_sub(board::get().now().steady);
            let until_limit = deadline.min(timeout).min(self.first_deadlock_check(now)) - now;
            call.sleep(
                until_limit
                    .min(until_expiry)
                    .min(until_eviction)
                    .min(self.recheck),
            );
        }
    }

    /// Ends the expired paths below the lock, and undoes that unless the grant follows at once. A
    /// call that went on waiting with its takeover uncommitted would block those ahead of it.
    #[cold]
    fn take_over_paths(&mut self, call: &mut Call, takeover: &Takeover) -> Result<Option<T>> {
        let mut answer = None;
        call.all_or_nothing(|call| {
            self.obstacle_below = call.take_over_paths(self.name, takeover).err();
            if self.obstacle_below.is_some() {
                return Ok(false);
            }
            if let Some(grant) = self.rules.grant {
                let (given, is_granted) = grant(call);
                answer = Some(given);
                return Ok(is_granted);
            }
            loop {
                match call.with_lock(self.name, |lock| self.attempt(call, lock))? {
                    Attempt::Done(given) => answer = Some(given),
                    Attempt::Again => continue,
                    Attempt::Blocked(_) | Attempt::ExpiredPaths(_) => {}
                }
                return Ok(answer.is_some());
            }
        })?;
        // The rollback has taken the call off the board.
        if let Some(state) = self.state.filter(|_| answer.is_none()) {
            call.with_lock(self.name, |_| {
                board::get().set_wait(self.name, self.caller, state)
            });
        }
        Ok(answer)
    }

    fn attempt(&mut self, call: &Call, lock: &StoredLock) -> Result<Attempt<T>> {
        if self.state.is_some() {
            board::get().take_wake_up();
        }
        let attempt = match (self.obstacle_below.take(), self.clearing.take()) {
            (Some(obstacle), _) => Err(obstacle.into()),
            (None, Some((lane, after))) => self.clear_batch(call, lock, lane, after),
            (None, None) => (self.rules.decide)(lock, self.queued().map(|(_, ticket)| ticket))
                .map(|plan| self.finish(call, lock, plan)),
        };
        attempt.or_else(|stop| match stop {
            Stop::Refused(refusal) => Err(refused(lock, self.caller, refusal)),
            Stop::TooManyRows(lane) => {
                self.clearing = Some((lane, None));
                Ok(Attempt::Again)
            }
            Stop::ExpiredPaths(takeover) => Ok(Attempt::ExpiredPaths(takeover)),
            // A transaction that ended before the call was on the board has woken nobody.
            Stop::Blocked(obstacle) if self.enqueue(lock, &obstacle) => Ok(Attempt::Again),
            Stop::Blocked(obstacle) => Ok(Attempt::Blocked(obstacle)),
        })
    }

    fn clear_batch(
        &mut self,
        call: &Call,
        lock: &StoredLock,
        lane: Lane,
        after: Option<i64>,
    ) -> Result<Attempt<T>, Stop> {
        let clear = (self.rules.clear).expect("a rule that finds too many rows can clear them");
        let rows = lock.batch(lane, after, BATCH_ROWS);
        if let Some(last) = rows.last().map(|row| row.place) {
            let is_written = call.apply(lock, self.caller, clear(lock, rows)?).is_some();
            self.clearing = Some((lane, if is_written { Some(last) } else { after }));
        }
        Ok(Attempt::Again)
    }

    fn queued(&self) -> Option<(Mode, Ticket)> {
        self.state?.queued
    }

    /// Writes the plan and ends the wait. The call leaves the queue under the same mutex under
    /// which it gets its hold.
    fn finish(&mut self, call: &Call, lock: &StoredLock, plan: Plan<T>) -> Attempt<T> {
        if !plan.changes.is_empty() {
            board::get().wake_holder(lock.key, self.caller);
        }
        let blocks_next = matches!(self.queued(), Some((Mode::Exclusive, _)))
            && plan.outcome == Outcome::Granted
            && !plan.wakes_waiters(RECHECK_BEHIND);
        let Some(answer) = call.apply(lock, self.caller, plan) else {
            return Attempt::Again;
        };
        match blocks_next {
            true => board::get().end_wait_quietly(),
            false => board::get().end_wait(),
        }
        Attempt::Done(answer)
    }

    /// Puts the call on the board if it is going to wait. Answers whether that changed anything.
    fn enqueue(&mut self, lock: &StoredLock, obstacle: &Obstacle) -> bool {
        if time::monotonic() >= self.patience.deadline(obstacle.wait_for) {
            return false;
        }
        let state = wait_state(lock, obstacle, self.queued());
        let is_behind = |(_, ticket)| lock.waiters_ahead_of(Some(ticket)).next().is_some();
        let is_only_behind = !state.wakes_on_any_change && state.queued.is_some_and(is_behind);
        self.recheck = if is_only_behind {
            RECHECK_BEHIND
        } else {
            RECHECK
        };
        let before = self.state.replace(state);
        if before != Some(state) {
            board::get().set_wait(self.name, self.caller, state);
        }
        // The call may have been woken as the first in the queue, which another now is.
        if state.lets_others_pass && before.is_some_and(|before| !before.lets_others_pass) {
            let mut freed = KeySet::EMPTY;
            freed.add(lock.key);
            board::get().wake(&KeySet::EMPTY, &freed);
        }
        before != Some(state)
    }

    /// Fails on `lock_timeout` or a deadlock. Otherwise answers when `lock_timeout` is due.
    fn check_limits(&mut self, call: &Call, now: Micros, wait_for: WaitFor) -> Result<Micros> {
        let began = *self.began.get_or_insert_with(|| {
            if wait_for != WaitFor::AnyChange {
                board::get().count(Counter::Waits);
                self.next_deadlock_check = now + server_setting::deadlock_timeout();
            }
            now
        });
        let timeout = server_setting::lock_timeout_from(began);
        if now >= timeout {
            return Err(Error::LockTimeout(Some(self.name.into())));
        }
        if now - began >= server_setting::deadlock_timeout() {
            store::refuse_to_hold_up_maintenance()?;
        }
        if now >= self.next_deadlock_check {
            let pauses = deadlock::check(call, self.name)?;
            let pause = server_setting::deadlock_timeout().saturating_mul(pauses);
            self.next_deadlock_check = now.saturating_add(pause);
        }
        Ok(timeout)
    }

    /// When the first deadlock check is due. Only that one is worth waking for. The later ones are
    /// made when the call is awake.
    fn first_deadlock_check(&self, now: Micros) -> Micros {
        let first = (self.began).map(|began| began + server_setting::deadlock_timeout());
        first.filter(|first| *first > now).unwrap_or(NEVER)
    }

    fn count_giving_up(&self, wait_for: WaitFor) {
        match self.patience {
            _ if wait_for == WaitFor::AnyChange => {}
            Patience::Try => board::get().count(Counter::Refusals),
            Patience::Until(_) => board::get().count(Counter::Timeouts),
        }
    }
}

/// What to publish on the board for a call that this obstacle blocks. A call that is `queued` keeps
/// its place while it waits for something other than a grant.
fn wait_state(lock: &StoredLock, obstacle: &Obstacle, queued: Option<(Mode, Ticket)>) -> WaitState {
    let transaction = obstacle.writer();
    match obstacle.wait_for {
        WaitFor::Grant { mode, ticket } => WaitState {
            queued: Some((
                mode,
                ticket.unwrap_or_else(|| store::ticket(lock.clock().now)),
            )),
            wakes_on_any_change: transaction.is_some(),
            lets_others_pass: obstacle.lets_others_pass,
            transaction: None,
        },
        WaitFor::Transaction | WaitFor::AnyChange => WaitState {
            queued,
            wakes_on_any_change: true,
            lets_others_pass: false,
            transaction,
        },
    }
}

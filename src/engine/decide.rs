//! Asking a rule until it has an answer, and clearing away what it says is in its way.

use std::rc::Rc;

use beehive_rules::time::MILLISECOND;
use beehive_rules::{
    BATCH_ROWS, Decision, Entry, Holder, Lane, Micros, Obstacle, Outcome, Plan, Stop, Takeover,
    Ticket, WaitFor, Xid,
};

use super::call::refused;
use super::patience::RECHECK_BEHIND;
use super::wait::{Look, Wait, Waited};
use super::{Call, Patience};
use crate::board::{self, Target};
use crate::error::{Error, Result};
use crate::pg::backend;
use crate::store::StoredLock;

type Decide<'a, T> = &'a dyn Fn(&StoredLock, Option<Ticket>) -> Decision<T>;
type Clear<'a> = &'a dyn Fn(&StoredLock, Vec<Entry>) -> Decision<()>;
type AtTimeout<'a> = &'a dyn Fn(&StoredLock) -> Plan<()>;

/// The rules by which one call decides about one lock.
pub struct Rules<'a, T> {
    decide: Decide<'a, T>,
    clear: Option<Clear<'a>>,
    at_timeout: Option<AtTimeout<'a>>,
}

impl<'a, T> Rules<'a, T> {
    /// `decide` is told the call's ticket, once the call has been in the wait queue.
    pub fn new(decide: Decide<'a, T>) -> Self {
        Self {
            decide,
            clear: None,
            at_timeout: None,
        }
    }

    /// The rule for each batch of rows, which a rule that can say [`Stop::TooManyRows`] needs.
    pub fn clearing(self, clear: Clear<'a>) -> Self {
        Self {
            clear: Some(clear),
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

/// One decision: its answer once the plan is written, or none if a heartbeat came in between.
pub(super) type Attempt<'a, T> = Result<Option<T>, Stopped<'a>>;

/// Why a rule has no plan, and the lock that it is about.
pub(super) struct Stopped<'a> {
    pub at: &'a str,
    pub stop: Stop,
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
        let wait = Wait::new(Target::Lock, name, caller, patience);
        let attempt = |call: &Self| {
            call.with_lock(name, |lock| match (rules.decide)(lock, wait.ticket.get()) {
                Ok(plan) => Ok(call.finish(&wait, lock, plan)),
                Err(stop) => Err(Stopped { at: name, stop }),
            })
        };
        let waited = wait.until(self, |call| call.look(&wait, &attempt, rules.clear))?;
        if let (Err(_), Some(at_timeout)) = (&waited.answer, rules.at_timeout) {
            self.with_lock(name, |lock| self.apply(lock, caller, at_timeout(lock)));
        }
        Ok(waited)
    }

    /// [`Self::decide_by`] for a rule that can be blocked only by another transaction's change to
    /// the caller's own stake, and waits for that however long it takes.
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

    /// Repeats `work` while it is blocked, perhaps by the open transaction that it names. This is for
    /// a heartbeat's or a job's rows, whose commit wakes nobody. Fails after `wait`.
    pub(super) fn past_writers<T>(
        &mut self,
        name: &Rc<str>,
        by: &Holder,
        wait: Micros,
        work: impl Fn(&Self) -> Result<T, Option<Xid>>,
    ) -> Result<T> {
        const LOOK_AGAIN: Micros = 10 * MILLISECOND;
        let mut writer = None;
        let wait = Wait::new(Target::Lock, name, by, Patience::of(Some(wait)));
        let waited = wait.until(self, |call| {
            Ok(work(call).map_or_else(
                |blocker| {
                    writer = blocker;
                    let soon = board::get().now().steady + LOOK_AGAIN;
                    Look::Blocked(name, Obstacle::until(soon, WaitFor::AnyChange))
                },
                Look::Done,
            ))
        })?;
        waited.answer.map_err(|_| Error::behind(name, writer))
    }

    /// Writes the plan. The call leaves the queue under the same mutex under which it gets its hold.
    fn finish<T>(&self, wait: &Wait, lock: &StoredLock, plan: Plan<T>) -> Option<T> {
        if !plan.changes.is_empty() {
            board::get().wake_holder(lock.key, wait.caller);
        }
        let blocks_next = wait.is_queued_exclusively()
            && plan.outcome == Outcome::Granted
            && !plan.wakes_waiters(RECHECK_BEHIND);
        let answer = self.apply(lock, wait.caller, plan)?;
        match blocks_next {
            true => board::get().end_wait_quietly(),
            false => board::get().end_wait(),
        }
        Some(answer)
    }

    /// Makes attempts until one has an answer, or is blocked by what only a wait can remove.
    pub(super) fn look<'a, T>(
        &mut self,
        wait: &Wait,
        attempt: &dyn Fn(&Self) -> Attempt<'a, T>,
        clear: Option<Clear>,
    ) -> Result<Look<'a, T>> {
        let mut next = attempt(self);
        loop {
            let Stopped { at, stop } = match next {
                Ok(Some(answer)) => return Ok(Look::Done(answer)),
                Ok(None) => {
                    next = attempt(self);
                    continue;
                }
                Err(stopped) => stopped,
            };
            next = match stop {
                Stop::Blocked(obstacle) => return Ok(Look::Blocked(at, obstacle)),
                Stop::Refused(refusal) => {
                    return Err(self.with_lock(at, |lock| refused(lock, wait.caller, refusal)));
                }
                Stop::TooManyRows(lane) => {
                    let clear = clear.expect("a rule that finds too many rows can clear them");
                    let cleared = self.clear_lane(at, wait.caller, lane, clear);
                    cleared.map(|()| None).map_err(|stop| Stopped { at, stop })
                }
                Stop::ExpiredPaths(takeover) => {
                    let look = |call: &mut Self| call.look(wait, attempt, clear);
                    return self.look_after_takeover(at, &takeover, look);
                }
            };
        }
    }

    /// Hands the lane's rows to `clear`, and takes the lock's mutex anew for each batch.
    #[cold]
    fn clear_lane(
        &self,
        name: &str,
        caller: &Holder,
        lane: Lane,
        clear: Clear,
    ) -> Result<(), Stop> {
        let mut after = None;
        loop {
            backend::check_for_interrupts();
            let lock = self.store().lock(name);
            let rows = lock.batch(lane, after, BATCH_ROWS);
            let Some(last) = rows.last().map(|row| row.place) else {
                return Ok(());
            };
            let written = self.apply(&lock, caller, clear(&lock, rows)?);
            after = written.map_or(after, |()| Some(last));
            drop(lock);
            self.remove_intents();
        }
    }

    /// Ends the expired paths below the lock, and undoes that unless the grant follows at once. A
    /// call that went on waiting with its takeover uncommitted would block those ahead of it.
    #[cold]
    fn look_after_takeover<'a, T>(
        &mut self,
        name: &'a str,
        takeover: &Takeover,
        look: impl FnOnce(&mut Self) -> Result<Look<'a, T>>,
    ) -> Result<Look<'a, T>> {
        let mut seen = None;
        self.all_or_nothing(|call| {
            let look = match call.take_over_paths(name, takeover) {
                Ok(()) => look(call)?,
                Err(obstacle) => Look::Blocked(name, obstacle),
            };
            Ok(matches!(seen.insert(look), Look::Done(_)))
        })?;
        Ok(seen.expect("the subtransaction has run"))
    }
}

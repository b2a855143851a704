//! Deciding again and again until a rule has an answer, and sleeping in between.

use beehive_rules::time::NEVER;
use beehive_rules::{
    Counter, Decision, Holder, Lock, Micros, Mode, Obstacle, Plan, Seat, Stop, Token,
};

use super::session::refused;
use super::sleep::{Patience, RECHECK, RECHECK_BEHIND};
use super::{Session, deadlock, evict};
use crate::board::{self, Posture};
use crate::error::{Error, Result};
use crate::pg::{setting, time};
use crate::store::{self, StoredLock};

pub struct Outcome<T> {
    /// Or what was in the way when the patience ran out.
    pub answer: Result<T, Obstacle>,
    pub has_slept: bool,
}

impl Outcome<Option<Token>> {
    /// None for a refusal of either kind.
    pub fn token(&self) -> Option<Token> {
        *self.answer.as_ref().ok()?
    }
}

type Parting<'a> = &'a dyn Fn(&StoredLock) -> Plan<()>;

/// One call's wait for one lock.
struct Wait<'a> {
    name: &'a str,
    caller: &'a Holder,
    patience: Patience,
    posture: Option<Posture>,
    recheck: Micros,
    /// When it first slept. These times are monotonic.
    began: Option<Micros>,
    deadlock_check: Micros,
}

enum Attempt<T> {
    Done(T),
    /// What ended before the call was on the board has woken nobody, so it has to look again.
    Moved,
    Blocked(Obstacle),
}

impl Session {
    /// Carries out what `rule` decides for the lock. The rule is told the call's ticket, once it
    /// has stood in the queue.
    pub fn decide<T>(
        &mut self,
        name: &str,
        caller: &Holder,
        patience: Patience,
        rule: impl Fn(&StoredLock, Option<i64>) -> Decision<T>,
    ) -> Result<Outcome<T>> {
        self.wait_for(name, caller, patience, rule, None)
    }

    /// [`Self::decide`], with a `parting` plan for when the patience runs out. That is written
    /// while the call still has its place.
    pub fn decide_or<T>(
        &mut self,
        name: &str,
        caller: &Holder,
        patience: Patience,
        rule: impl Fn(&StoredLock, Option<i64>) -> Decision<T>,
        parting: impl Fn(&StoredLock) -> Plan<()>,
    ) -> Result<Outcome<T>> {
        self.wait_for(name, caller, patience, rule, Some(&parting))
    }

    fn wait_for<T>(
        &mut self,
        name: &str,
        caller: &Holder,
        patience: Patience,
        rule: impl Fn(&StoredLock, Option<i64>) -> Decision<T>,
        parting: Option<Parting>,
    ) -> Result<Outcome<T>> {
        let mut wait = Wait {
            name,
            caller,
            patience,
            posture: None,
            recheck: RECHECK,
            began: None,
            deadlock_check: NEVER,
        };
        let answer = wait.run(self, rule);
        if let (Ok(Err(_)), Some(parting)) = (&answer, parting) {
            self.with_lock(name, |lock| self.apply(lock, caller, parting(lock)));
        }
        board::get().stand_up(true);
        let has_slept = wait.began.is_some();
        answer.map(|answer| Outcome { answer, has_slept })
    }

    /// [`Self::decide`] for a rule that only ever waits for its turn.
    pub fn in_turn<T: Default>(
        &mut self,
        name: &str,
        caller: &Holder,
        rule: impl Fn(&StoredLock) -> Decision<T>,
    ) -> Result<T> {
        let outcome = self.decide(name, caller, Patience::of(None), |lock, _| rule(lock))?;
        Ok(outcome.answer.unwrap_or_default())
    }
}

impl Wait<'_> {
    fn run<T>(
        &mut self,
        session: &mut Session,
        rule: impl Fn(&StoredLock, Option<i64>) -> Decision<T>,
    ) -> Result<Result<T, Obstacle>> {
        loop {
            let attempt =
                session.with_lock(self.name, |lock| self.attempt(session, lock, &rule))?;
            let obstacle = match attempt {
                Attempt::Done(answer) => return Ok(Ok(answer)),
                Attempt::Moved => continue,
                Attempt::Blocked(obstacle) => obstacle,
            };
            let Some(next_eviction) = evict::stalled(session, self.name, self.caller, &obstacle)
            else {
                continue;
            };
            let (now, deadline) = (time::monotonic(), self.patience.deadline(obstacle.seat));
            if now >= deadline {
                self.count_giving_up(obstacle.seat);
                return Ok(Err(obstacle));
            }
            let timeout = self.check_limits(session, now, obstacle.seat)?;
            let expiry = obstacle.until.saturating_sub(board::get().now().steady);
            let next = deadline.min(timeout).min(self.first_deadlock_check(now)) - now;
            session.sleep(next.min(expiry).min(next_eviction).min(self.recheck));
        }
    }

    fn attempt<T>(
        &mut self,
        session: &Session,
        lock: &StoredLock,
        rule: impl Fn(&StoredLock, Option<i64>) -> Decision<T>,
    ) -> Result<Attempt<T>> {
        if self.posture.is_some() {
            board::get().take_wake_up();
        }
        match rule(lock, self.place().map(|(_, ticket)| ticket)) {
            Ok(plan) => Ok(Attempt::Done(self.finish(session, lock, plan))),
            Err(Stop::Refused(refusal)) => Err(refused(lock, self.caller, refusal)),
            Err(Stop::Blocked(obstacle)) if self.take_seat(lock, &obstacle) => Ok(Attempt::Moved),
            Err(Stop::Blocked(obstacle)) => Ok(Attempt::Blocked(obstacle)),
        }
    }

    fn place(&self) -> Option<(Mode, i64)> {
        self.posture?.place
    }

    /// The call leaves the queue under the same mutex under which it gets its hold.
    fn finish<T>(&mut self, session: &Session, lock: &StoredLock, plan: Plan<T>) -> T {
        if !plan.changes.is_empty() {
            board::get().wake_holder(lock.key, self.caller);
        }
        let is_sole = self
            .place()
            .is_some_and(|(mode, _)| mode == Mode::Exclusive);
        let bars_next = is_sole && plan.counter == Some(Counter::Grants);
        let answer = session.apply(lock, self.caller, plan);
        board::get().stand_up(!bars_next);
        answer
    }

    /// Puts the call on the board if it is going to wait. Answers whether that changed anything.
    fn take_seat(&mut self, lock: &StoredLock, obstacle: &Obstacle) -> bool {
        if time::monotonic() >= self.patience.deadline(obstacle.seat) {
            return false;
        }
        let posture = posture(lock, obstacle, self.place());
        let is_behind = |(_, ticket)| lock.waiters().iter().any(|other| other.ticket < ticket);
        let is_calm = !posture.is_eager && posture.place.is_some_and(is_behind);
        self.recheck = if is_calm { RECHECK_BEHIND } else { RECHECK };
        let has_moved = self.posture.replace(posture) != Some(posture);
        if has_moved {
            board::get().sit(self.name, self.caller, posture);
        }
        has_moved
    }

    /// Raises `lock_timeout` or a deadlock. Otherwise answers when the former is due.
    fn check_limits(&mut self, session: &Session, now: Micros, seat: Seat) -> Result<Micros> {
        let began = *self.began.get_or_insert_with(|| {
            if seat != Seat::Watch {
                board::get().count(Counter::Waits);
                self.deadlock_check = now + setting::deadlock_timeout();
            }
            now
        });
        let timeout = setting::lock_timeout().map_or(NEVER, |timeout| began + timeout);
        if now >= timeout {
            return Err(Error::LockTimeout(self.name.into()));
        }
        if now >= self.deadlock_check {
            let effort = deadlock::check(session, self.name, self.caller)?;
            self.deadlock_check = now + setting::deadlock_timeout().saturating_mul(effort);
        }
        Ok(timeout)
    }

    /// Only the first check is worth waking for. The later ones are made when the call is awake.
    fn first_deadlock_check(&self, now: Micros) -> Micros {
        let first = self.began.map(|began| began + setting::deadlock_timeout());
        first.filter(|first| *first > now).unwrap_or(NEVER)
    }

    fn count_giving_up(&self, seat: Seat) {
        match self.patience {
            _ if seat == Seat::Watch => {}
            Patience::Try => board::get().count(Counter::Refusals),
            Patience::Until(_) => board::get().count(Counter::Timeouts),
        }
    }
}

fn posture(lock: &StoredLock, obstacle: &Obstacle, place: Option<(Mode, i64)>) -> Posture {
    let writer = obstacle.writers.first().map(|writer| writer.xid);
    match obstacle.seat {
        Seat::Queue { mode, ticket } => Posture {
            place: Some((
                mode,
                ticket.unwrap_or_else(|| store::ticket(lock.clock().now)),
            )),
            is_eager: writer.is_some(),
            turn_after: None,
        },
        Seat::Turn | Seat::Watch => Posture {
            place,
            is_eager: true,
            turn_after: writer,
        },
    }
}

//! Deciding again and again until a rule has an answer, and sleeping in between.

use beehive_rules::time::{MILLISECOND, NEVER};
use beehive_rules::{
    Counter, Decision, Holder, Lock, Micros, Mode, Obstacle, Plan, Seat, Stop, Token,
};

use super::session::refused;
use super::{Session, deadlock, evict};
use crate::board::{self, Posture};
use crate::error::{Error, Result};
use crate::pg::{backend, setting, time, transaction};
use crate::store::{self, StoredLock};

/// The longest sleep. It bounds how long a dead client keeps its place, and is a net under the
/// wake-ups.
pub const RECHECK: Micros = 800 * MILLISECOND;
/// Behind another blocked call nothing can change unannounced, so the lock is read less often.
const RECHECK_BEHIND: Micros = 5 * RECHECK;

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

    fn deadline(self, seat: Seat) -> Micros {
        match self {
            Self::Until(deadline) => deadline,
            Self::Try if seat == Seat::Turn => NEVER,
            Self::Try => Micros::MIN,
        }
    }
}

pub struct Outcome<T> {
    /// Or what was in the way when the patience ran out.
    pub answer: Result<T, Obstacle>,
    pub has_slept: bool,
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
    Blocked { obstacle: Obstacle, has_moved: bool },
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
        if wait.posture.is_some() {
            board::get().stand_up(true);
        }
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

    /// Lets time pass.
    pub fn pause(&mut self, duration: Micros) {
        if duration > 0 {
            self.close();
            sleep_until(time::monotonic() + duration, || false);
        }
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
                // What ended before the call was on the board has woken nobody.
                Attempt::Blocked {
                    has_moved: true, ..
                } => continue,
                Attempt::Blocked { obstacle, .. } => obstacle,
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
            sleep(
                session,
                next.min(expiry).min(next_eviction).min(self.recheck),
            );
        }
    }

    fn attempt<T>(
        &mut self,
        session: &Session,
        lock: &StoredLock,
        rule: impl Fn(&StoredLock, Option<i64>) -> Decision<T>,
    ) -> Result<Attempt<T>> {
        let board = board::get();
        let place = self.posture.and_then(|posture| posture.place);
        if self.posture.is_some() {
            board.take_wake_up();
        }
        let obstacle = match rule(lock, place.map(|(_, ticket)| ticket)) {
            Err(Stop::Refused(refusal)) => return Err(refused(lock, self.caller, refusal)),
            Err(Stop::Blocked(obstacle)) => obstacle,
            Ok(plan) => {
                if !plan.changes.is_empty() {
                    board.wake_holder(lock.key, self.caller);
                }
                let is_sole = place.is_some_and(|(mode, _)| mode == Mode::Exclusive);
                let bars_next = is_sole && plan.counter == Some(Counter::Grants);
                let answer = session.apply(lock, self.caller, plan);
                if self.posture.take().is_some() {
                    board.stand_up(!bars_next);
                }
                return Ok(Attempt::Done(answer));
            }
        };

        let stays = time::monotonic() < self.patience.deadline(obstacle.seat);
        let posture = stays.then(|| posture(lock, &obstacle, place));
        let moved = posture.filter(|posture| self.posture != Some(*posture));
        if let Some(posture) = moved {
            board.sit(self.name, self.caller, posture);
            self.posture = Some(posture);
        }
        let is_behind = |(_, ticket)| lock.waiters().iter().any(|other| other.ticket < ticket);
        let is_calm =
            place.is_some_and(is_behind) && posture.is_some_and(|posture| !posture.is_eager);
        self.recheck = if is_calm { RECHECK_BEHIND } else { RECHECK };
        let has_moved = moved.is_some();
        Ok(Attempt::Blocked {
            obstacle,
            has_moved,
        })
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

fn sleep(session: &mut Session, duration: Micros) {
    session.close();
    let sleep = || sleep_until(time::monotonic() + duration, || board::get().take_wake_up());
    if session.commits {
        transaction::between_transactions(sleep);
    } else {
        sleep();
    }
}

impl Outcome<Option<Token>> {
    /// None for a refusal of either kind.
    pub fn token(&self) -> Option<Token> {
        *self.answer.as_ref().ok()?
    }
}

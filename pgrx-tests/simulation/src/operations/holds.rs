//! Acquiring, requesting, renewing and releasing.

use std::rc::Rc;

use beehive_rules::TokenCheck::Unchecked;
use beehive_rules::leases::terms::{IfHeld, Terms};
use beehive_rules::leases::{acquire, release, renew, request};
use beehive_rules::time::SECOND;
use beehive_rules::{Lane, Lock, Micros, Mode, Outcome, Pid, Plan, Stop, Ticket, WaitFor, Waiter};
use fastrand::Rng;

use super::{Operation, draw_lease, draw_lock, pick};
use crate::beliefs::{Record, written_hold};
use crate::promises::Promise;
use crate::world::{Name, Who, World};

/// The arguments of a call that asks for a hold.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub lock: Name,
    pub mode: Mode,
    pub lease: Micros,
    pub if_held: IfHeld,
    pub keep_alive: bool,
}

impl Ask {
    pub fn new(lock: Name, mode: Mode, lease: Micros) -> Self {
        Self {
            lock,
            mode,
            lease,
            if_held: IfHeld::Renew,
            keep_alive: false,
        }
    }

    pub fn terms(&self, world: &World, who: Who) -> Terms {
        Terms {
            mode: self.mode,
            if_held: self.if_held,
            keeper: self.keep_alive.then_some(world.clients[who].connection),
            ..Terms::exclusive(world.holder(who), Some(self.lease), SECOND)
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Try(Ask),
    /// Joins the wait queue if it is blocked.
    Acquire(Ask),
    Request(Ask),
    /// One batch of what a grant on a very large lock does first.
    Clear(Ask, Lane),
    TakeUp(Name),
    KeepPlace(Name),
    Renew(Name, Option<Micros>),
    Unlock(Name),
    Release(Name),
    Create(Name),
}

/// The client's blocked call wakes up, and has the rule decide again.
#[derive(Debug)]
pub struct LookAgain;

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    use IfHeld::{Reenter, Refuse, Renew, Replace};
    use Mode::{Exclusive, Semaphore, Shared};
    let lock = draw_lock(rng, world);
    let ask = Ask {
        lock,
        mode: pick(
            rng,
            &[Exclusive, Exclusive, Shared, Semaphore(2), Semaphore(3)],
        ),
        lease: draw_lease(rng),
        if_held: pick(rng, &[Renew, Renew, Reenter, Refuse, Replace]),
        keep_alive: rng.u8(..8) == 0,
    };
    Rc::new(match rng.u8(..29) {
        0..6 => Call::Try(ask),
        6..10 => Call::Acquire(ask),
        10..12 => Call::Request(ask),
        12..14 => Call::TakeUp(lock),
        14..19 => Call::Renew(lock, None),
        19 => Call::Renew(lock, Some(ask.lease)),
        20..23 => Call::Unlock(lock),
        23..26 => Call::Release(lock),
        26 => Call::Clear(ask, pick(rng, &Lane::STAKES[1..])),
        27 => Call::KeepPlace(lock),
        _ => Call::Create(lock),
    })
}

impl Operation for Call {
    fn apply(&self, world: &mut World, who: Who) {
        let caller = world.holder(who);
        let connection = world.clients[who].connection;
        match *self {
            Self::Try(ask) => take(world, who, ask.lock, ask.terms(world, who), false),
            Self::Acquire(ask) => take(world, who, ask.lock, ask.terms(world, who), true),
            Self::Request(ask) => {
                let terms = ask.terms(world, who);
                if let Ok(plan) = world.call(who, ask.lock, |lock| request::request(lock, &terms)) {
                    tell_terms(world, who, ask.lock, &terms, &plan);
                }
            }
            Self::Clear(ask, lane) => {
                let terms = ask.terms(world, who);
                let _ = world.call(who, ask.lock, |lock| {
                    acquire::clear(lock, &terms, lock.lane(lane).collect())
                });
            }
            Self::TakeUp(name) => {
                let decision = world.call(who, name, |lock| {
                    request::take_up(lock, &caller, connection)
                });
                if let Ok(plan) = decision {
                    world.tell(who, name, &plan, None);
                }
            }
            Self::KeepPlace(name) => {
                let _ = world.call(who, name, |lock| Ok(request::keep_place(lock, &caller)));
            }
            Self::Renew(name, _) if !world.may_confirm(who, name) => {}
            Self::Renew(name, lease) => {
                let decision = world.call(who, name, |lock| {
                    renew::renew(lock, &caller, lease, Unchecked)
                });
                if let Ok(plan) = decision {
                    // A job with no lease of its own may be told a later end than its lease gives.
                    let told = plan.answer - world.clock.now.wall;
                    world.tell(who, name, &plan, Some(told));
                    (world.happened).extend(world.clock.quiet_until().map(|_| "carried on"));
                }
            }
            Self::Unlock(name) => {
                let _ = world.call(who, name, |lock| release::unlock(lock, &caller, Unchecked));
            }
            Self::Release(name) => {
                let decision =
                    world.call(who, name, |lock| release::release(lock, &caller, Unchecked));
                if decision.is_ok() {
                    let_go(world, who, name);
                }
            }
            Self::Create(name) => drop(world.call(who, name, |lock| release::create(lock))),
        }
    }
}

impl Operation for LookAgain {
    fn apply(&self, world: &mut World, who: Who) {
        if let Some((name, terms)) = world.clients[who].waiting.clone() {
            take(world, who, name, terms, true);
        }
    }

    fn continues_wait(&self) -> bool {
        true
    }
}

/// The client has released the name. With no thread, that speaks for all the threads of its node.
pub fn let_go(world: &mut World, who: Who, name: Name) {
    let caller = world.holder(who);
    world.forget(|belief| {
        let holder = &belief.holder;
        (belief.lock, &holder.node, holder.role) == (name, &caller.node, caller.role)
            && (caller.thread.is_empty() || caller.thread == holder.thread)
    });
}

/// One decision of a call that asks for a hold. If it `waits`, a blocked call joins the queue.
pub fn take(world: &mut World, who: Who, name: Name, terms: Terms, waits: bool) {
    let view = world.view(who, name);
    let is_newcomer = (view.stakes_of(&terms.holder).iter()).all(|it| it.holder != terms.holder);
    let limit = view.stored_limit();
    let waiters = world.waiters.get(name).cloned().unwrap_or_default();
    let own = waiters.iter().find(|waiter| waiter.pid == who as Pid);
    let ticket = own.map(|waiter| waiter.ticket);

    match world.call(who, name, |lock| acquire::acquire(lock, &terms, ticket)) {
        Ok(plan) => {
            if plan.outcome == Outcome::Granted && is_newcomer {
                require_in_order(world, &terms, ticket, &waiters, limit);
                (world.happened).push(ticket.map_or("grant", |_| "grant after a wait"));
            }
            tell_terms(world, who, name, &terms, &plan);
            world.stop_waiting(who);
        }
        Err(Stop::ExpiredPaths(takeover)) => {
            if world.take_over_paths(who, name, &takeover) {
                take(world, who, name, terms, waits);
            }
        }
        Err(Stop::Blocked(obstacle)) => {
            let mut rows = world
                .table
                .range(name, Lane::Limit, Lane::SharedQueue)
                .iter();
            let has_cause = rows.any(|row| !row.entry.is_free())
                || !waiters.is_empty()
                || world.clock.quiet_until().is_some();
            world.require(has_cause, Promise::Fairness, || {
                "a free lock is refused".into()
            });
            if let (WaitFor::Grant { ticket, .. }, true) = (obstacle.wait_for, waits) {
                enqueue(world, who, name, terms, ticket);
            }
        }
        Err(_) => world.stop_waiting(who),
    }
}

fn enqueue(world: &mut World, who: Who, name: Name, terms: Terms, ticket: Option<Ticket>) {
    world.stop_waiting(who);
    let ticket = ticket.unwrap_or_else(|| {
        world.last_number += 1;
        world.last_number
    });
    let waiters = world.waiters.entry(name).or_default();
    waiters.push(Waiter {
        pid: who as Pid,
        holder: terms.holder.clone(),
        mode: terms.mode,
        ticket,
        since: 0,
    });
    waiters.sort_by_key(|waiter| waiter.pid);
    world.clients[who].waiting = Some((name, terms));
}

fn require_in_order(
    world: &mut World,
    terms: &Terms,
    ticket: Option<Ticket>,
    waiters: &[Waiter],
    limit: Option<i32>,
) {
    let passed = waiters.iter().find(|waiter| {
        let is_too_heavy = limit.is_some_and(|limit| waiter.mode.weight() > limit);
        waiter.holder != terms.holder
            && (waiter.mode == Mode::Exclusive || !is_too_heavy)
            && ticket.is_none_or(|own| waiter.ticket < own)
            && (waiter.mode == Mode::Exclusive || terms.mode == Mode::Exclusive)
    });
    world.require(passed.is_none(), Promise::Fairness, || {
        format!("{terms:?} passes {passed:?}")
    });
}

/// A client counts on the lease that it asked for and, when it re-enters, on the one that it had.
fn tell_terms<T>(world: &mut World, who: Who, name: Name, terms: &Terms, plan: &Plan<T>) {
    let outer = written_hold(plan).and_then(|hold| world.belief_of(who, hold.token));
    let outer = outer.filter(|_| terms.if_held == IfHeld::Reenter);
    let outer = outer.filter(|belief| belief.record != Record::MayLackGrant);
    let lease = terms.lease.max(outer.map(|belief| belief.lease));
    world.tell(who, name, plan, lease);
}

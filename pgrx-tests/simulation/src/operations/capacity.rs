//! Stored limits, weights and conversions.

use std::rc::Rc;

use beehive_rules::TokenCheck::Unchecked;
use beehive_rules::leases::convert;
use beehive_rules::queue::limit;
use beehive_rules::{Change, Decision, Lane, Mode, Pid, Plan, Stop, Token, WaitFor, Waiter, Xid};
use fastrand::Rng;

use super::admin::ALLOWANCE;
use super::holds::{Ask, Call};
use super::{Operation, draw_lease, draw_lock, pick};
use crate::promises::Promise;
use crate::table::Writer;
use crate::world::{Name, Who, World};

#[derive(Clone, Copy, Debug)]
pub enum Capacity {
    SetLimit(Name, Option<i32>),
    ToShared(Name),
    /// If it is blocked, it waits ahead of the queue until the client's next operation.
    ToExclusive(Name),
}

/// An operator removes every committed limit, so that no waiter stays too heavy.
#[derive(Debug)]
pub struct RemoveLimits;

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    let lock = draw_lock(rng, world);
    let limit = pick(rng, &[None, None, Some(0), Some(1), Some(2), Some(4)]);
    let mode = Mode::shared(pick(rng, &[None, Some(3), Some(4)]), rng.i32(2..=3));
    let ask = Ask::new(lock, mode, draw_lease(rng));
    match rng.u8(..10) {
        0 => Rc::new(Capacity::SetLimit(lock, limit)),
        1 | 2 => Rc::new(Capacity::ToShared(lock)),
        3..6 => Rc::new(Capacity::ToExclusive(lock)),
        _ => Rc::new(pick(
            rng,
            &[Call::Try, Call::Try, Call::Acquire, Call::Request],
        )(ask)),
    }
}

impl Operation for Capacity {
    fn apply(&self, world: &mut World, who: Who) {
        let caller = world.holder(who);
        match *self {
            Self::SetLimit(name, limit) => {
                let _ = world.call(who, name, |lock| limit::set(lock, limit, ALLOWANCE));
            }
            Self::ToShared(name) => {
                let decision = world.call(who, name, |lock| {
                    convert::to_shared(lock, &caller, Unchecked)
                });
                conclude(world, who, name, decision);
            }
            Self::ToExclusive(name) => {
                let decision = world.call(who, name, |lock| {
                    convert::to_exclusive(lock, &caller, Unchecked, None)
                });
                conclude(world, who, name, decision);
            }
        }
    }
}

fn conclude(world: &mut World, who: Who, name: Name, decision: Decision<Option<Token>>) {
    match decision {
        Ok(plan) => {
            require_no_gap(world, who, &plan);
            world.tell(who, name, &plan, None);
        }
        Err(Stop::ExpiredPaths(takeover)) => drop(world.take_over_paths(who, name, &takeover)),
        Err(Stop::Blocked(obstacle)) => {
            if let WaitFor::Grant { mode, ticket } = obstacle.wait_for {
                let waiter = Waiter {
                    pid: who as Pid,
                    holder: world.holder(who),
                    mode,
                    ticket: ticket.expect("a conversion brings its own ticket"),
                    since: 0,
                };
                world.waiters.entry(name).or_default().push(waiter);
            }
        }
        Err(_) => {}
    }
}

/// The caller's hold is only ever replaced by its next one, in the same write. So the caller has one
/// of the two whether or not the transaction commits.
fn require_no_gap(world: &mut World, who: Who, plan: &Plan<Option<Token>>) {
    let caller = world.holder(who);
    for change in &plan.changes {
        let Some(old) = change
            .removed()
            .filter(|it| it.is_hold() && it.holder == caller)
        else {
            continue;
        };
        let new = change
            .written()
            .filter(|it| it.is_hold() && it.holder == caller);
        world.require(new.is_some(), Promise::NotTakeableEarly, || {
            format!("a conversion has a gap: {change:?}")
        });
        match new.map(|new| (old.lane, new.lane)) {
            Some((Lane::Shared, Lane::Exclusive)) => world.happened.push("conversion to exclusive"),
            Some((Lane::Exclusive, Lane::Shared)) => world.happened.push("conversion to shared"),
            _ => {}
        }
    }
}

impl Operation for RemoveLimits {
    fn apply(&self, world: &mut World, _: Who) {
        let xid = Xid::MAX - 1;
        let savepoints = 0;
        for name in world.setup.locks {
            let limits = world.table.range(name, Lane::Limit, Lane::Limit).iter();
            let limits = limits.filter(|row| row.inserter.is_none() && row.deleter.is_none());
            let changes = Vec::from_iter(limits.map(|row| Change::Delete(row.entry.clone())));
            (world.table).write(name, Writer { xid, savepoints }, &changes, false);
        }
        world.table.commit(xid);
    }

    fn is_clients(&self) -> bool {
        false
    }
}

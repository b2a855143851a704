//! Recalling, forcing and cleaning up.

use std::rc::Rc;

use beehive_rules::TokenCheck::Unchecked;
use beehive_rules::leases::cleanup::{self, Policy};
use beehive_rules::leases::{force, recall};
use beehive_rules::time::SECOND;
use beehive_rules::{Kind, Lane, Lock, Micros};
use fastrand::Rng;

use super::{Operation, draw_lock};
use crate::world::{Name, Who, World};

/// `beehive.default_lease`
pub const ALLOWANCE: Micros = 7 * SECOND;
/// `beehive.retention`
pub const RETENTION: Micros = 5 * SECOND;

#[derive(Clone, Copy, Debug)]
pub enum Admin {
    /// Of one node's holds, or of all.
    ForceUnlock(Name, Option<Name>),
    /// Of one node's holds, or of all.
    Recall(Name, Option<Name>),
    /// One batch of a forced unlock of a very large lock.
    ForceBatch(Name),
    /// `beehive_release_node` for the holder of another client.
    ForceOut(Name, Who),
    /// Of the rows of a lock, or of the heartbeats of a node.
    CleanUp(Name),
}

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    let lock = draw_lock(rng, world);
    let other = rng.usize(..world.clients.len());
    let node = world.clients[other].node;
    Rc::new(match rng.u8(..14) {
        0 | 1 => Admin::ForceUnlock(lock, rng.bool().then_some(node)),
        2 => Admin::ForceBatch(lock),
        3 => Admin::ForceOut(lock, other),
        4 | 5 => Admin::CleanUp(node),
        6..10 => Admin::Recall(lock, rng.bool().then_some(node)),
        _ => Admin::CleanUp(lock),
    })
}

impl Operation for Admin {
    fn apply(&self, world: &mut World, who: Who) {
        let _ = match *self {
            Self::ForceUnlock(name, node) => world.call(who, name, |lock| {
                force::force_unlock(lock, node, Unchecked, ALLOWANCE)
            }),
            Self::Recall(name, node) => world.call(who, name, |lock| {
                recall::recall(lock, node, Unchecked, ALLOWANCE)
            }),
            Self::ForceBatch(name) => world.call(who, name, |lock| {
                force::clear(
                    lock,
                    None,
                    Unchecked,
                    ALLOWANCE,
                    lock.lane(Lane::Shared).collect(),
                )
            }),
            Self::ForceOut(name, other) => {
                let holder = world.holder(other);
                world.call(who, name, |lock| force::force_out(lock, &holder, ALLOWANCE))
            }
            Self::CleanUp(name) => return clean_up(world, who, name),
        };
    }
}

fn clean_up(world: &mut World, who: Who, name: Name) {
    let policy = Policy {
        retention: RETENTION,
        is_asked_for: false,
    };
    world.table.drop_earlier_keepers(name, &world.clock);
    let rows = world
        .view(who, name)
        .rows(name, Lane::Exclusive, Lane::Heartbeat);
    for row in Vec::from_iter(rows) {
        // A recall notice has gone with its hold. The engine too reads each row again.
        if row.kind == Kind::RecallNotice
            && world
                .view(who, name)
                .lane(Lane::Loss)
                .all(|it| it.id != row.id)
        {
            continue;
        }
        let mut stakes = world.table.tuples().iter().map(|tuple| &tuple.entry);
        let has_stakes = stakes.any(|stake| {
            stake.lives_by_heartbeats()
                && (&stake.holder.node, stake.holder.role) == (&row.holder.node, row.holder.role)
        });
        let decision = world.call(who, name, |lock| {
            Ok(cleanup::remove(lock, row, policy, || has_stakes))
        });
        if decision.is_ok_and(|plan| plan.answer) {
            world.happened.push("row cleaned up");
        }
    }
}

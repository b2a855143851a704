//! Commits, rollbacks, savepoints and guards.

use std::rc::Rc;

use beehive_rules::leases::guard;
use beehive_rules::{Token, TokenCheck};
use fastrand::Rng;

use super::{Operation, draw_lock, pick};
use crate::beliefs::Effect;
use crate::promises::Promise;
use crate::world::{Name, Who, World, xid};

#[derive(Clone, Copy, Debug)]
pub enum Control {
    /// A guarded transaction takes two of these: one to check its holds, and one to become visible.
    Commit,
    Rollback,
    Savepoint,
    /// Rolls back to the latest savepoint, and releases it.
    RollbackToSavepoint,
    Guard(Name),
}

pub fn draw(rng: &mut Rng, world: &World, who: Who) -> Rc<dyn Operation> {
    use Control::{Guard, Rollback, RollbackToSavepoint, Savepoint};
    let lock = draw_lock(rng, world);
    let savepoint = match world.clients[who].transaction.savepoints {
        0 => Savepoint,
        _ => RollbackToSavepoint,
    };
    Rc::new(pick(
        rng,
        &[Rollback, savepoint, savepoint, Guard(lock), Guard(lock)],
    ))
}

impl Operation for Control {
    fn apply(&self, world: &mut World, who: Who) {
        match *self {
            Self::Commit => commit(world, who),
            Self::Rollback => world.roll_back(who),
            Self::Savepoint => world.clients[who].transaction.savepoints += 1,
            Self::RollbackToSavepoint => {
                let transaction = &mut world.clients[who].transaction;
                let undone = transaction.savepoints;
                if undone > 0 {
                    transaction.savepoints -= 1;
                    (transaction.effects).retain(|(savepoints, _)| *savepoints < undone);
                    world.table.roll_back(xid(who), undone);
                    world.happened.push("rollback to a savepoint");
                }
            }
            Self::Guard(name) => {
                let caller = world.holder(who);
                let decision = world.call(who, name, |lock| {
                    guard::guard(lock, &caller, TokenCheck::Unchecked)
                });
                if let Ok(plan) = decision {
                    world.on_commit(who, Effect::Guards(name, plan.answer));
                }
            }
        }
    }
}

/// The holds that guard the client's transaction, except those that it has ended itself.
fn guards(world: &World, who: Who) -> Vec<(Name, Token)> {
    let mut guards = Vec::new();
    for (_, effect) in &world.clients[who].transaction.effects {
        match *effect {
            Effect::Guards(name, token) => guards.push((name, token)),
            Effect::Ends(ended) => guards.retain(|(_, token)| *token != ended),
            _ => {}
        }
    }
    guards
}

fn commit(world: &mut World, who: Who) {
    let guards = guards(world, who);
    let caller = world.holder(who);
    if !guards.is_empty() && world.clients[who].committing.is_empty() {
        let stands =
            |&(name, token): &_| guard::still_stands(&world.view(who, name), &caller, token);
        if guards.iter().all(stands) {
            world.clients[who].committing = guards.iter().map(|(_, token)| *token).collect();
        } else {
            world.roll_back(who);
            world.happened.push("guard failed");
        }
        return;
    }
    world.commit(who);
    for (name, token) in guards {
        let stands = (world.table.committed(name)).any(|row| row.is_hold() && row.token == token);
        world.require(stands, Promise::Guard, || {
            format!("a transaction commits after its hold {token} has ended")
        });
        world.happened.push("guarded commit");
    }
}

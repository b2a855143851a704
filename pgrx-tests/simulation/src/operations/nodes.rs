//! Calls on all that a node has, and the end of a connection.

use std::collections::BTreeSet;
use std::rc::Rc;

use beehive_rules::leases::{acquire, heartbeat, recall, release};
use beehive_rules::liveness::loss;
use beehive_rules::{Entry, Holder, Lane, Lock, Mode, TokenCheck};
use fastrand::Rng;

use super::admin::ALLOWANCE;
use super::holds::{self, Ask};
use super::transactions::Control;
use super::{Operation, draw_lease, draw_lock, pick};
use crate::beliefs::{Belief, Effect, Record};
use crate::promises::Promise;
use crate::replica::POLICY;
use crate::world::{Name, Who, World, xid};

#[derive(Clone, Copy, Debug)]
pub enum Node {
    Heartbeat,
    /// The client's heartbeat, committed between the decision and the write of this other client's
    /// try.
    HeartbeatDuringTry(Who, Ask),
    /// The same, in this other client's recall of a lock.
    HeartbeatDuringRecall(Who, Name),
    /// `beehive_release_node`, for the client's own thread.
    Leave,
    /// The connection closes, and frees the holds that it keeps alive.
    Disconnect,
    /// The connection ends with no chance to free them.
    Vanish,
}

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    let ask = Ask::new(draw_lock(rng, world), Mode::Exclusive, draw_lease(rng));
    Rc::new(match rng.u8(..13) {
        0..7 => Node::Heartbeat,
        7..9 => Node::HeartbeatDuringTry(rng.usize(..world.clients.len()), ask),
        9 => Node::HeartbeatDuringRecall(rng.usize(..world.clients.len()), ask.lock),
        _ => pick(rng, &[Node::Leave, Node::Disconnect, Node::Vanish]),
    })
}

impl Operation for Node {
    fn apply(&self, world: &mut World, who: Who) {
        let caller = world.holder(who);
        match self {
            Self::Heartbeat => beat(world, who),
            Self::HeartbeatDuringTry(taker, ask) => beat_during_try(world, who, *taker, *ask),
            Self::HeartbeatDuringRecall(admin, name) => {
                beat_during_recall(world, who, *admin, name)
            }
            Self::Leave => {
                for name in world.setup.locks {
                    if world
                        .call(who, name, |lock| release::leave(lock, &caller))
                        .is_ok()
                    {
                        holds::let_go(world, who, name);
                    }
                }
            }
            Self::Disconnect => {
                let connection = world.clients[who].connection;
                world.roll_back(who);
                for name in world.setup.locks {
                    let _ = world.call(who, name, |lock| {
                        release::disconnect(lock, &caller, connection)
                    });
                }
                world.commit(who);
                world.reconnect(who);
            }
            Self::Vanish => world.reconnect(who),
        }
    }
}

/// Only the heartbeat may be committed in between: the other client has the lock's mutex.
fn may_interleave(world: &World, who: Who, other: Who) -> bool {
    let is_idle = |who: Who| {
        let client = &world.clients[who];
        client.waiting.is_none()
            && client.transaction.effects.is_empty()
            && !world.table.has_writes_of(xid(who))
    };
    other != who && is_idle(who) && is_idle(other)
}

fn beat_during_recall(world: &mut World, who: Who, admin: Who, name: Name) {
    if !may_interleave(world, who, admin) {
        return;
    }
    let decision = world.decide(admin, name, |lock| {
        recall::recall(lock, None, TokenCheck::Unchecked, ALLOWANCE)
    });
    world.pass(1);
    beat(world, who);
    Control::Commit.apply(world, who);
    let Ok(plan) = decision else { return };
    if world.bug.skips_recalls_second_look
        || recall::counts_all_heartbeats(&world.view(admin, name), &plan.changes)
    {
        world.write(admin, name, &plan);
    } else {
        world.happened.push("recall decided again");
    }
}

fn beat_during_try(world: &mut World, who: Who, taker: Who, ask: Ask) {
    if !may_interleave(world, who, taker) {
        return;
    }
    let terms = ask.terms(world, taker);
    let decision = world.decide(taker, ask.lock, |lock| acquire::acquire(lock, &terms, None));
    beat(world, who);
    Control::Commit.apply(world, who);
    let Ok(plan) = decision else { return };
    if world.are_still_expired(taker, ask.lock, &plan) {
        world.write(taker, ask.lock, &plan);
        world.tell(taker, ask.lock, &plan, terms.lease);
    } else {
        world.happened.push("saved by a heartbeat");
    }
}

fn beat(world: &mut World, who: Who) {
    let name = world.clients[who].node;
    let node = Holder {
        thread: "".into(),
        ..world.holder(who)
    };
    let rows = (world.setup.locks.iter()).flat_map(|lock| {
        world
            .view(who, lock)
            .rows(lock, Lane::Exclusive, Lane::SharedQueue)
    });
    let stakes = Vec::from_iter(rows.filter(|row| heartbeat::renews(&node, row)));
    let stakes = || stakes.iter().cloned();
    let Ok(plan) = world.call(who, name, |lock| {
        Ok(heartbeat::heartbeat(lock, &node, Some(stakes))?)
    }) else {
        return;
    };
    let exposure = &mut world.clients[who].transaction.exposure;
    exposure.add_heartbeat(&POLICY, &world.clock, plan.answer, stakes);
    let losses = world.setup.locks.iter().flat_map(|lock| {
        let rows = Vec::from_iter(world.view(who, lock).losses_of(name));
        rows.into_iter().map(|row| (Rc::from(*lock), row))
    });
    let losses = Vec::from_iter(losses);
    require_no_outdated_loss(world, &losses);
    let lost: BTreeSet<Rc<str>> = loss::reported(&world.clock, losses.into_iter(), node.role);
    if !lost.is_empty() {
        world.happened.push("loss reported");
    }
    world.forget(|belief| {
        (&belief.holder.node, belief.holder.role) == (&node.node, node.role)
            && lost.contains(belief.lock)
    });
    world.on_commit(who, Effect::Heartbeat(world.now()));
}

/// A holder that was granted a lock anew would give it up on hearing that it had lost it before.
fn require_no_outdated_loss(world: &mut World, losses: &[(Rc<str>, Entry)]) {
    let is_told_of_older_hold = |belief: &&Belief| {
        let older = losses.iter().filter(|(name, row)| {
            (&**name, &row.holder) == (belief.lock, &belief.holder) && row.token < belief.token
        });
        belief.record != Record::MayLackGrant
            && !loss::reported(&world.clock, older.cloned(), belief.holder.role).is_empty()
    };
    let misled = world.beliefs.iter().find(is_told_of_older_hold).cloned();
    world.require(misled.is_none(), Promise::NoOutdatedLoss, || {
        format!("{misled:?} is reported as lost")
    });
}

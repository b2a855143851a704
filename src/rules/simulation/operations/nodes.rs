//! Calls on all that a node has, and the end of a connection.

use std::collections::BTreeSet;
use std::rc::Rc;

use fastrand::Rng;

use super::{Operation, holds, pick};
use crate::simulation::beliefs::Effect;
use crate::simulation::world::{Who, World};
use crate::{Holder, Lock, heartbeat, loss, release};

#[derive(Clone, Copy, Debug)]
pub enum Node {
    Heartbeat,
    /// `beehive_release_node`, for the client's own thread.
    Leave,
    /// The connection closes, and frees the holds that it keeps alive.
    Disconnect,
    /// The connection ends with no chance to free them.
    Vanish,
}

pub fn draw(rng: &mut Rng, _: &World, _: Who) -> Rc<dyn Operation> {
    Rc::new(match rng.u8(..10) {
        0..7 => Node::Heartbeat,
        _ => pick(rng, &[Node::Leave, Node::Disconnect, Node::Vanish]),
    })
}

impl Operation for Node {
    fn apply(&self, world: &mut World, who: Who) {
        let caller = world.holder(who);
        match self {
            Self::Heartbeat => beat(world, who),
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

fn beat(world: &mut World, who: Who) {
    let name = world.clients[who].node;
    let node = Holder {
        thread: "".into(),
        ..world.holder(who)
    };
    if (world.call(who, name, |lock| Ok(heartbeat::heartbeat(lock, &node)?))).is_err() {
        return;
    }
    let losses = world.setup.locks.iter().flat_map(|lock| {
        let rows = Vec::from_iter(world.view(who, lock).losses_of(name));
        rows.into_iter().map(|row| (Rc::from(*lock), row))
    });
    let lost: BTreeSet<Rc<str>> = loss::reported(losses, node.role);
    if !lost.is_empty() {
        world.happened.push("loss reported");
    }
    world.forget(|belief| {
        (&belief.holder.node, belief.holder.role) == (&node.node, node.role)
            && lost.contains(belief.lock)
    });
    world.on_commit(who, Effect::Heartbeat(world.now()));
}

//! Balancing shards, following a lock, and resetting it.

use std::collections::HashMap;
use std::rc::Rc;

use beehive_rules::groups::{self, Member, Shard};
use beehive_rules::inspection::follow::Reading;
use beehive_rules::leases::terms::Terms;
use beehive_rules::leases::{acquire, reset};
use beehive_rules::time::{DAY, SECOND};
use beehive_rules::{Lane, Lock, Micros, Mode, Xid};
use fastrand::Rng;

use super::transactions::Control;
use super::{Operation, admin, draw_lease, draw_lock, holds};
use crate::bugs::NO_BUG;
use crate::promises::Promise;
use crate::view::View;
use crate::world::{Name, Who, World};

/// `beehive_balance` with this lease. The world's first lock is the group, and the others are shards.
#[derive(Debug)]
pub struct Balance(pub Micros);

/// `beehive_reset`, as far as this lock's rows go.
#[derive(Debug)]
pub struct Reset(pub Name);

/// Another operation, made and committed while a follower of this lock sleeps.
#[derive(Debug)]
pub struct Followed(pub Name, pub Rc<dyn Operation>);

pub fn draw(rng: &mut Rng, world: &World, who: Who) -> Rc<dyn Operation> {
    let lock = draw_lock(rng, world);
    match rng.u8(..12) {
        0 => Rc::new(Reset(lock)),
        1..5 => Rc::new(Balance(draw_lease(rng))),
        5 => Rc::new(Followed(lock, admin::draw(rng, world, who))),
        _ => Rc::new(Followed(lock, holds::draw(rng, world, who))),
    }
}

impl Operation for Balance {
    fn apply(&self, world: &mut World, who: Who) {
        let group = world.setup.locks[0];
        let shards = &world.setup.locks[1..];
        let terms = Terms::exclusive(world.holder(who), Some(self.0), SECOND);
        let mode = Mode::Shared;
        let membership = Terms {
            mode,
            ..terms.clone()
        };
        let Ok(plan) = world.call(who, group, |it| acquire::acquire(it, &membership, None)) else {
            return;
        };
        world.tell(who, group, &plan, terms.lease);
        let Some(joined) = plan.answer else { return };

        let mut holds = 0;
        let mut held = HashMap::new();
        let mut takeable = Vec::new();
        for &name in shards {
            let Ok(plan) = world.call(who, name, |it| groups::renew_or_look(it, &terms)) else {
                return;
            };
            world.tell(who, name, &plan, terms.lease);
            match plan.answer {
                Shard::Own(_) => holds += 1,
                Shard::HeldBy(holder) => *held.entry(holder).or_default() += 1,
                Shard::Free | Shard::Expired => takeable.push(name),
            }
        }
        let caller = Member { joined, holds };
        let count = shards.len();
        let Ok(plan) = world.call(who, group, |lock| {
            Ok(groups::read_group(lock, &membership, caller, count, &held))
        }) else {
            return;
        };
        for name in takeable.into_iter().take(plan.answer.saturating_sub(holds)) {
            holds::take(world, who, name, terms.clone(), false);
            world.happened.push("shard tried");
        }
    }
}

impl Operation for Reset {
    fn apply(&self, world: &mut World, who: Who) {
        let _ = world.call(who, self.0, |lock| reset::remove_lock(lock));
    }
}

impl Operation for Followed {
    fn apply(&self, world: &mut World, who: Who) {
        let Self(name, operation) = self;
        Control::Commit.apply(world, who);
        if !world.clients[who].committing.is_empty() {
            return;
        }
        let before = read(world, name, 0);
        let earlier = world.happened.len();
        require_true_reading(world, name, before);

        operation.apply(world, who);
        if world.clients[who].waiting.is_none() {
            Control::Commit.apply(world, who);
        }
        let is_told = world.happened[earlier..].contains(&"followers told");
        let is_same = read(world, name, 0).version() == before.version();
        world.require(is_same || is_told, Promise::Following, || {
            format!("{operation:?} changes the live holds, and tells no follower")
        });
    }
}

fn follower_s_view<'a>(world: &'a World, name: Name, later: Micros) -> View<'a> {
    let mut view = View::new(world, name, Xid::MAX, &NO_BUG);
    view.clock.now.steady += later;
    view.clock.now.wall += later;
    view
}

fn read(world: &World, name: Name, later: Micros) -> Reading {
    Reading::of_lock(&follower_s_view(world, name, later), name, |_| ())
}

/// A reading lasts for as long as it says, and the shortcut that takes no mutex agrees with it.
fn require_true_reading(world: &mut World, name: Name, reading: Reading) {
    let last_moment = (reading.good_until() - 1 - world.now()).min(DAY);
    let view = follower_s_view(world, name, 0);
    let of_row = |row| Reading::of_row(view.clock(), name, &row, |_| ());
    let mut others = Vec::from_iter(view.lane(Lane::Exclusive).filter_map(of_row));
    others.push(read(world, name, last_moment));
    let is_true = others.iter().all(|it| it.version() == reading.version());
    world.require(is_true, Promise::Following, || {
        format!("{reading:?} is not {others:?}")
    });
}

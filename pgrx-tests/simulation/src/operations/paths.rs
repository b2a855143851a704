//! Taking and requesting paths, the engine's part in them, and their promises.
//!
//! Every other call on a path is the ordinary one, by its name.

use std::rc::Rc;

use beehive_rules::paths::intent;
use beehive_rules::{
    Change, Entry, Kind, Lane, Lock, Micros, Mode, Outcome, Stop, Takeover, invariants, paths,
};
use fastrand::Rng;

use super::holds::{Ask, Call};
use super::{Operation, draw_lease, draw_lock};
use crate::promises::{Broken, Promise};
use crate::world::{Name, Who, World};

#[derive(Clone, Copy, Debug)]
pub enum PathCall {
    Try(Name, Micros),
    Request(Name, Micros),
}

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    let name = draw_lock(rng, world);
    let lease = draw_lease(rng);
    match rng.u8(..4) {
        _ if !name.contains('/') => Rc::new(Call::Try(Ask::new(name, Mode::Exclusive, lease))),
        0 => Rc::new(PathCall::Request(name, lease)),
        _ => Rc::new(PathCall::Try(name, lease)),
    }
}

impl Operation for PathCall {
    fn apply(&self, world: &mut World, who: Who) {
        match *self {
            Self::Try(name, lease) => drop(take(world, who, name, lease)),
            Self::Request(name, lease) => {
                let terms = Ask::new(name, Mode::Exclusive, lease).terms(world, who);
                let decision =
                    world.call(who, name, |lock| paths::request(lock, &name.into(), &terms));
                let Ok(plan) = decision else { return };
                world.tell(who, name, &plan, Some(lease));
                for ancestor in paths::ancestors(name) {
                    if let Some(request) = &plan.answer {
                        let _ = world.call(who, ancestor, |_| Ok(intent::enqueue(request)));
                    }
                }
            }
        }
    }
}

/// Answers whether the client has the path.
fn take(world: &mut World, who: Who, name: Name, lease: Micros) -> bool {
    let terms = Ask::new(name, Mode::Exclusive, lease).terms(world, who);
    let names = Vec::from_iter(paths::ancestors(name));
    for lock in names.iter().chain([&name]) {
        world.table.drop_earlier_keepers(lock, &world.clock);
    }
    let ancestors = Vec::from_iter(names.iter().map(|ancestor| world.view(who, ancestor)));
    // Each view counts from the same number, so the ancestors' markers may share one with the hold.
    let own = world.view(who, name);
    let decision = paths::acquire(&ancestors, &own, &name.into(), &terms, None);
    let numbers = ancestors.iter().chain([&own]);
    let last_number = numbers.map(|view| view.last_number.get()).max();
    world.last_number = last_number.unwrap_or(world.last_number);

    let grant = match decision {
        Ok(grant) => grant,
        Err(hurdle) => {
            let lock = hurdle.ancestor.map_or(name, |depth| names[depth]);
            let Stop::ExpiredPaths(takeover) = hurdle.stop else {
                return false;
            };
            return world.take_over_paths(who, lock, &takeover) && take(world, who, name, lease);
        }
    };
    let violation = invariants::check_path(name, &grant).err();
    world.require(violation.is_none(), Promise::Invariants, || {
        format!("{violation:?}")
    });
    for (ancestor, plan) in names.into_iter().zip(grant.ancestors) {
        let _ = world.call(who, ancestor, |_| Ok(plan));
    }
    if let Ok(plan) = world.call(who, name, |_| Ok(grant.own)) {
        (world.happened).extend((plan.outcome == Outcome::Granted).then_some("path granted"));
        world.tell(who, name, &plan, Some(lease));
        return plan.answer.is_some();
    }
    false
}

impl World {
    /// The lock that an intent points to.
    pub fn lock_of(&self, intent: &Entry) -> Name {
        let path = intent.path.as_ref().expect("an intent has a path");
        self.lock_named(&path.name)
    }

    pub fn lock_named(&self, name: &str) -> Name {
        let found = self.setup.locks.iter().find(|known| **known == name);
        found.expect("a path and its ancestors are among the world's locks")
    }

    /// Removes the intents of the stakes that these changes have ended.
    pub fn remove_intents(&mut self, who: Who, changes: &[Change]) {
        for removal in changes.iter().flat_map(intent::removals_after) {
            let _ = self.call(who, self.lock_named(removal.ancestor), |lock| {
                Ok(removal.plan(lock.lane(removal.lane).collect()))
            });
        }
    }

    /// Ends the expired paths below `name`, and answers whether all of them could be ended.
    pub fn take_over_paths(&mut self, who: Who, name: Name, takeover: &Takeover) -> bool {
        let intents = Vec::from_iter(self.view(who, name).lanes(Lane::INTENTS));
        for row in intents.iter().filter(|row| takeover.concerns(row)) {
            let below = self.lock_of(row);
            match self.call(who, below, |lock| intent::take_over(lock, row, takeover)) {
                Ok(plan) if plan.answer => self.happened.push("path taken over from above"),
                // The simulation ends a stake and its intents in one step, so none is ever stray.
                Ok(_) => self.require(false, Promise::WellFormed, || format!("{row:?} is stray")),
                Err(_) => return false,
            }
        }
        self.broken.is_none()
    }
}

/// Nobody believes that it has a path while another holder believes that it has an ancestor of it.
pub fn exclusion(world: &World, lock: Name) -> Result<(), Broken> {
    for below in world.live_beliefs(lock).filter(|belief| belief.is_path) {
        let mut above = paths::ancestors(lock).flat_map(|ancestor| world.live_beliefs(ancestor));
        if let Some(above) =
            above.find(|it| it.mode == Mode::Exclusive && it.holder != below.holder)
        {
            let detail = format!("{above:?} is above {below:?}");
            return Err(Broken::new(Promise::Exclusion, detail));
        }
    }
    Ok(())
}

/// Each ancestor of a lock has one committed intent for each committed stake on it as a path.
pub fn well_formed(world: &World, lock: Name) -> Result<(), Broken> {
    let stakes = (world.table.committed(lock)).filter(|row| row.is_stake() && row.path.is_some());
    let mut expected = Vec::from_iter(stakes.map(intent::address));
    expected.sort();
    for ancestor in paths::ancestors(lock) {
        let rows = world.table.range(ancestor, Lane::IntentQueue, Lane::Intent);
        let committed = rows.iter().filter(|row| row.inserter.is_none());
        let intents = (committed.map(|row| &row.entry))
            .filter(|row| row.kind == Kind::Intent && world.lock_of(row) == lock);
        let found = Vec::from_iter(intents.map(|row| (row.lane, row.place)));
        if found != expected {
            let detail = format!("{ancestor} has {found:?} for {lock}, not {expected:?}");
            return Err(Broken::new(Promise::WellFormed, detail));
        }
    }
    Ok(())
}

/// Whatever order they ask in, callers that each request one path are all served, and related paths
/// in the order of their requests.
#[test]
fn requests_for_paths_are_served_in_order_and_never_deadlock() {
    use beehive_rules::time::SECOND;

    use crate::bugs::NO_BUG;
    use crate::world::{Setup, Standby};

    const TREE: &[Name] = &["t", "t/a", "t/a/b", "t/a/c", "t/d"];
    const NODES: usize = 5;
    let setup = Setup {
        locks: TREE,
        clients: &[
            ("a", "", 1),
            ("b", "", 1),
            ("c", "", 1),
            ("d", "", 1),
            ("e", "", 1),
        ],
        standby: Standby::None,
        synchronous_commit: true,
        has_clock_steps: false,
    };
    let is_related = |one: &str, other: &str| one.starts_with(other) || other.starts_with(one);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(setup, &NO_BUG);
        let mut queue = Vec::from_iter((0..NODES).map(|who| (who, draw_lock(&mut rng, &world))));
        let plain = |name| Ask::new(name, Mode::Exclusive, SECOND);
        for &(who, name) in &queue {
            match name {
                "t" => Call::Request(plain(name)).apply(&mut world, who),
                _ => PathCall::Request(name, SECOND).apply(&mut world, who),
            }
            world.commit(who);
        }
        while !queue.is_empty() {
            let position = rng.usize(..queue.len());
            let (who, name) = queue[position];
            match name {
                "t" => Call::Try(plain(name)).apply(&mut world, who),
                _ => PathCall::Try(name, SECOND).apply(&mut world, who),
            }
            let is_granted = world.view(who, name).settled_exclusive_hold().is_some();
            let is_due = !(queue[..position].iter()).any(|(_, ahead)| is_related(ahead, name));
            assert_eq!(is_granted, is_due, "seed {seed}: {name} in {queue:?}");
            if is_granted {
                Call::Unlock(name).apply(&mut world, who);
                queue.remove(position);
            }
            world.commit(who);
        }
    }
}

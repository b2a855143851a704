//! The steps that a world can take. Each file has one family of them.

pub mod admin;
pub mod capacity;
pub mod groups;
pub mod holds;
pub mod jobs;
pub mod nodes;
pub mod paths;
pub mod schedules;
pub mod server;
pub mod transactions;

use std::fmt::Debug;
use std::rc::Rc;

use beehive_rules::Micros;
use beehive_rules::time::SECOND;
use fastrand::Rng;
use transactions::Control;

use super::history::RUNS;
use super::promises::{self, Broken};
use super::world::{LONGEST_LEASE, Name, Standby, Who, World};

/// Draws one operation of a family for this client.
type Draw = fn(&mut Rng, &World, Who) -> Rc<dyn Operation>;

/// The families, each with how often the random simulation draws from it.
const FAMILIES: &[(u32, Draw)] = &[
    (4, admin::draw),
    (4, capacity::draw),
    (4, groups::draw),
    (22, holds::draw),
    (5, jobs::draw),
    (5, nodes::draw),
    (6, paths::draw),
    (8, server::draw),
    (7, transactions::draw),
];

pub trait Operation: Debug {
    /// Carries the operation out. A call goes through [`World::call`], and passes its answer on to
    /// the client's beliefs.
    fn apply(&self, world: &mut World, who: Who);

    /// Whether the client does this. Otherwise it happens to the server, whoever is named.
    fn is_clients(&self) -> bool {
        true
    }

    /// Whether this goes on with the client's blocked call, which any other operation cancels.
    fn continues_wait(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub who: Who,
    pub operation: Rc<dyn Operation>,
    /// The client commits right after the operation, unless it is blocked.
    pub commits: bool,
}

impl Step {
    /// An operation after which the client commits.
    pub fn committed(who: Who, operation: impl Operation + 'static) -> Self {
        Self {
            commits: true,
            ..Self::open(who, operation)
        }
    }

    /// An operation that leaves the client's transaction open.
    pub fn open(who: Who, operation: impl Operation + 'static) -> Self {
        Self {
            who,
            operation: Rc::new(operation),
            commits: false,
        }
    }

    pub fn draw(rng: &mut Rng, world: &World) -> Self {
        let who = rng.usize(..world.clients.len());
        let mut lot = rng.u32(..FAMILIES.iter().map(|(weight, _)| weight).sum::<u32>());
        let family = FAMILIES.iter().find(|(weight, _)| {
            let is_drawn = lot < *weight;
            lot = lot.saturating_sub(*weight);
            is_drawn
        });
        let (_, draw) = family.expect("the lot is below the sum of the weights");
        let operation = if world.clients[who].waiting.is_some() && rng.u8(..10) > 2 {
            Rc::new(holds::LookAgain)
        } else if world.setup.standby == Standby::Asynchronous && world.clients.len() == 2 {
            server::draw_around_failover(rng, world)
        } else if world.setup.locks == RUNS && rng.u8(..5) < 2 {
            schedules::draw(rng, world, who)
        } else {
            draw(rng, world, who)
        };
        Self {
            who,
            operation,
            commits: rng.u8(..10) > 2,
        }
    }

    /// Takes the step, and checks every promise.
    pub fn take(&self, world: &mut World) -> Result<(), Broken> {
        self.take_unchecked(world);
        promises::check_world(world)
    }

    pub fn take_unchecked(&self, world: &mut World) {
        let who = self.who;
        world.happened.clear();
        if !self.operation.is_clients() {
            return self.operation.apply(world, who);
        }
        // A client whose commit is under way can only see it end.
        if !world.clients[who].committing.is_empty() {
            return Control::Commit.apply(world, who);
        }
        if !self.operation.continues_wait() {
            world.stop_waiting(who);
        }
        self.operation.apply(world, who);
        let client = &world.clients[who];
        if self.commits && client.waiting.is_none() && client.committing.is_empty() {
            Control::Commit.apply(world, who);
        }
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn draw_lock(rng: &mut Rng, world: &World) -> Name {
    pick(rng, world.setup.locks)
}

/// Mostly a lease whose renewals may skip their flush, and sometimes one that is too long for that.
pub fn draw_lease(rng: &mut Rng) -> Micros {
    pick(rng, &[1, 2, 2, 3, 5, 8, 12, LONGEST_LEASE / SECOND]) * SECOND
}

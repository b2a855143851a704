//! Doing harm to the servers and clients, and recording when.

mod asynchronous;
mod backends;
mod maintenance;
mod patroni;
mod plain;
mod promotion;
mod site;

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{Database, output_of};
use fastrand::Rng;

pub use asynchronous::Pair;
pub use patroni::Patroni;
pub use plain::Cluster;

use crate::client::{Client, Route};
use crate::history::{Effect, Event, Fault, FaultKind, Scope, Time};
use crate::world::{Primary, World};

/// The servers of a run, and the faults that only they can have.
pub trait Servers: Sized {
    /// The scope of the faults that [`Self::inject`] takes.
    const SCOPE: Scope;

    /// Whether beehive's promises hold on these servers through this kind of fault.
    fn can_have(&self, kind: FaultKind) -> bool {
        kind.fits(Self::SCOPE)
    }

    fn primary(&self) -> Primary;

    /// Injects one fault, and returns once it is over and a primary takes writes.
    fn inject(injector: &mut Injector<Self>, kind: FaultKind);

    /// Lines of the servers' logs that tell of a crash which was not injected.
    fn crashes(&self) -> Vec<String>;

    /// Waits until the servers are fit for the next fault.
    fn settle(&self);
}

pub struct Injector<'w, S> {
    world: &'w World,
    cluster: &'w mut S,
    rng: Rng,
    /// The client that freezes.
    sleeper: Client<'w>,
    /// Those of the fault under way.
    effects: Vec<Effect>,
    /// From when locks must change hands, if that is before the fault under way has been undone.
    early_end: Option<Time>,
}

impl<'w, S: Servers> Injector<'w, S> {
    pub fn new(world: &'w World, cluster: &'w mut S, mut rng: Rng) -> Self {
        Self {
            world,
            cluster,
            sleeper: Client::new(world, 0, Route::Moves, rng.fork()),
            rng,
            effects: Vec::new(),
            early_end: None,
        }
    }

    /// The calls of the client that froze.
    pub fn into_events(self) -> Vec<Event> {
        self.sleeper.into_events()
    }

    /// Whether this kind of fault fits the set-up, and the server has the tools that it needs.
    pub fn can_inject(&self, kind: FaultKind) -> bool {
        self.cluster.can_have(kind)
            && (kind != FaultKind::Repack || self.database().has_pg_repack())
    }

    /// Injects one fault, and returns once it is over and a primary takes writes.
    pub fn inject(&mut self, kind: FaultKind) -> Fault {
        self.world.begin_step(format!("fault {kind}"));
        let start = self.world.now();
        match kind {
            FaultKind::KillBackend => self.kill_backend(),
            FaultKind::TerminateBackends => self.terminate_backends(),
            FaultKind::CancelQueries => self.cancel_queries(),
            FaultKind::StatementTimeout => self.time_out("statement_timeout"),
            FaultKind::LockTimeout => self.time_out("lock_timeout"),
            FaultKind::Dump => drop(output_of(&mut self.database().program("pg_dump"))),
            FaultKind::Repack => self.repack(),
            FaultKind::Vacuum => self.maintain("VACUUM (FREEZE, ANALYZE) {table}"),
            FaultKind::VacuumFull => self.maintain("VACUUM FULL {table}"),
            FaultKind::QueuedCommand => self.queue_command(),
            FaultKind::Cluster => self.maintain("CLUSTER {table} USING {key}"),
            FaultKind::Reindex => self.maintain("REINDEX TABLE {table}"),
            FaultKind::ReindexConcurrently => self.maintain("REINDEX TABLE CONCURRENTLY {table}"),
            FaultKind::FreezeInTransaction
            | FaultKind::FreezeBeforeSync
            | FaultKind::FreezeGuardedWriter => self.early_end = Some(self.sleeper.freeze(kind)),
            _ => S::inject(self, kind),
        }
        self.world.make_room_for(|| self.cluster.settle());
        Fault {
            kind,
            start,
            end: self.early_end.take().unwrap_or_else(|| self.world.now()),
            effects: std::mem::take(&mut self.effects),
        }
    }

    /// The primary's database.
    fn database(&self) -> Database {
        self.cluster.primary().direct
    }

    fn pause(&mut self, least: Duration, most: Duration) {
        sleep(least + (most - least).mul_f64(self.rng.f64()));
    }
}

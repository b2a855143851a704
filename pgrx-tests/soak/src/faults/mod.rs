//! Doing harm to the servers and clients, and recording when.

mod cluster;
mod failover;
mod maintenance;
mod upgrade;

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{OldLibrary, Server, Signal, eventually, output_of, signal};
use fastrand::Rng;

pub use cluster::Cluster;

use crate::client::{Client, Route};
use crate::history::{Effect, Event, Fault, FaultKind, Time};
use crate::limits::{LONGEST_LEASE, RETENTION};
use crate::world::World;

const HOUR_SECONDS: i64 = 3600;

/// How long it takes for an abandoned hold to become cleanup's to remove.
const FORGOTTEN: Duration = LONGEST_LEASE.saturating_add(RETENTION);

const OTHER_BACKENDS: &str = "SELECT pid FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

pub struct Injector<'w> {
    world: &'w World,
    cluster: &'w mut Cluster,
    rng: Rng,
    /// The client that freezes.
    sleeper: Client<'w>,
    /// Those of the fault under way.
    effects: Vec<Effect>,
}

impl<'w> Injector<'w> {
    pub fn new(world: &'w World, cluster: &'w mut Cluster, mut rng: Rng) -> Self {
        Self {
            world,
            cluster,
            sleeper: Client::new(world, 0, Route::Follows, rng.fork()),
            rng,
            effects: Vec::new(),
        }
    }

    /// The calls of the client that froze.
    pub fn into_events(self) -> Vec<Event> {
        self.sleeper.into_events()
    }

    /// Whether the server has the tools that this kind of fault needs.
    pub fn can_inject(&self, kind: FaultKind) -> bool {
        kind != FaultKind::Repack || self.cluster.site.server.bin().join("pg_repack").exists()
    }

    /// Injects one fault, and returns once it is over and a primary takes writes.
    pub fn inject(&mut self, kind: FaultKind) -> Fault {
        let start = self.world.now();
        let mut froze = None;
        match kind {
            FaultKind::KillBackend => self.kill_backend(),
            FaultKind::KillServer => self.outage(Server::kill, Duration::ZERO),
            FaultKind::FastRestart => self.outage(Server::stop, Duration::ZERO),
            FaultKind::LongOutage => self.outage(Server::kill, FORGOTTEN),
            FaultKind::RestartLoop => self.restart_loop(),
            FaultKind::SynchronousFailover => self.fail_over_synchronously(),
            FaultKind::LaggingFailover => self.fail_over_lagging(),
            FaultKind::TerminateBackends => self.terminate_backends(),
            FaultKind::ClockForward => self.step_clock_forward(),
            FaultKind::ClockBack => self.step_clock_back(),
            FaultKind::Dump => drop(output_of(&mut self.cluster.site.server.program("pg_dump"))),
            FaultKind::Repack => self.repack(),
            FaultKind::VacuumFull => self.maintain("VACUUM FULL"),
            FaultKind::Reindex => self.maintain("REINDEX TABLE"),
            FaultKind::Upgrade => self.upgrade(OldLibrary::Kept),
            FaultKind::UpgradeReplacingLibrary => self.upgrade(OldLibrary::Replaced),
            FaultKind::FreezeInTransaction
            | FaultKind::FreezeBeforeSync
            | FaultKind::FreezeGuardedWriter => froze = Some(self.sleeper.freeze(kind)),
        }
        Fault {
            kind,
            start,
            end: froze.unwrap_or_else(|| self.world.now()),
            effects: std::mem::take(&mut self.effects),
        }
    }

    fn pause(&mut self, least: Duration, most: Duration) {
        sleep(least + (most - least).mul_f64(self.rng.f64()));
    }

    fn outage(&mut self, stop: fn(&mut Server), length: Duration) {
        let server = self.cluster.site.number;
        stop(&mut self.cluster.site.server);
        let down = self.world.now();
        sleep(length);
        let up = self.start_again();
        self.effects.push(Effect::Outage { server, down, up });
    }

    /// Starts the server, and returns the last moment at which it was known not to be open yet.
    fn start_again(&mut self) -> Time {
        let mut closed = self.world.now();
        self.cluster.site.server.launch();
        let database = self.cluster.site.address().direct;
        eventually("the server is back", || {
            let tried = self.world.now();
            database
                .try_connect()
                .inspect_err(|_| closed = tried)
                .is_ok()
        });
        closed
    }

    fn restart_loop(&mut self) {
        for stop in [Server::kill, Server::stop_immediately, Server::kill] {
            self.outage(stop, Duration::ZERO);
            self.pause(Duration::ZERO, LONGEST_LEASE / 4);
        }
    }

    /// The postmaster answers by ending every connection and recovering from the WAL.
    fn kill_backend(&mut self) {
        let mut witness = self.cluster.site.server.connect();
        eventually("the server notices a killed backend", || {
            let Ok(pids) = witness.try_rows(OTHER_BACKENDS) else {
                return true;
            };
            if let Some(pid) = self.rng.choice(pids) {
                signal(pid.parse().expect("a pid"), Signal::SIGKILL);
            }
            false
        });
        self.cluster.site.server.wait_until_ready();
    }

    fn terminate_backends(&mut self) {
        let mut admin = self.cluster.site.server.connect();
        for pid in admin.rows(OTHER_BACKENDS) {
            if self.rng.bool() {
                admin.run(&format!("SELECT pg_terminate_backend({pid})"));
            }
        }
    }

    /// A restart trusts the wall clock, so the fault lasts until no earlier reading matters.
    fn step_clock_forward(&mut self) {
        self.cluster.clock.step(HOUR_SECONDS);
        sleep(FORGOTTEN);
    }

    /// The clock is put right afterwards, since a lagging standby's tokens need it not to be behind.
    fn step_clock_back(&mut self) {
        self.cluster.clock.step(-HOUR_SECONDS);
        let stepped = self.world.now();
        sleep(LONGEST_LEASE);
        self.world.recovers(stepped);
        self.step_clock_forward();
    }
}

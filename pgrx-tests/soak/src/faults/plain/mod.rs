//! The set-up in which the soak itself starts, stops and promotes the servers.

mod cluster;
mod failover;
mod restore;
mod upgrade;

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{Server, eventually};

pub use cluster::Cluster;

use super::{Injector, Servers};
use crate::history::{Effect, FaultKind, Scope, Time};
use crate::limits::{LONGEST_LEASE, RETENTION};
use crate::world::Primary;

const HOUR_SECONDS: i64 = 3600;

impl Servers for Cluster {
    const SCOPE: Scope = Scope::Plain;

    fn primary(&self) -> Primary {
        self.site.address()
    }

    fn inject(injector: &mut Injector<Self>, kind: FaultKind) {
        match kind {
            FaultKind::KillServer => injector.outage(Server::kill, Duration::ZERO),
            FaultKind::FastRestart => injector.outage(Server::stop, Duration::ZERO),
            FaultKind::LongOutage => injector.outage(Server::kill, injector.time_to_forget()),
            FaultKind::RestartLoop => injector.restart_loop(),
            FaultKind::SynchronousFailover => injector.fail_over_synchronously(),
            FaultKind::LaggingFailover => injector.fail_over_lagging(),
            FaultKind::Restore => injector.restore(),
            FaultKind::ClockForward => injector.step_clock_forward(),
            FaultKind::ClockBack => injector.step_clock_back(),
            FaultKind::Upgrade => injector.upgrade(),
            _ => unreachable!("{kind} has another scope"),
        }
    }

    fn crashes(&self) -> Vec<String> {
        let earlier = self.earlier_crashes.iter().cloned();
        earlier.chain(self.site.crashes()).collect()
    }

    fn settle(&self) {
        self.site.server.wait_until_ready();
    }
}

impl Injector<'_, Cluster> {
    /// How long it takes for an abandoned hold to become cleanup's to remove.
    fn time_to_forget(&self) -> Duration {
        self.world.longest_lease() + RETENTION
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

    /// A restart trusts the wall clock, so the fault lasts until no earlier reading matters.
    fn step_clock_forward(&mut self) {
        self.cluster.clock.step(HOUR_SECONDS);
        sleep(self.time_to_forget());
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

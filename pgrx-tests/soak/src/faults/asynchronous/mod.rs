//! The set-up of a primary and an asynchronous standby, neither of which has any beehive setting.

mod faults;

use beehive_tests::{Replication, Server};

use super::site::{self, FIRST_LIMIT, SCHEMA, Settings, Site, overridden};
use super::{Injector, Servers};
use crate::history::{FaultKind, Scope};
use crate::world::{Primary, World};

const SETTINGS: [(&str, &str); 3] = [
    ("wal_keep_size", "256MB"),
    ("wal_retrieve_retry_interval", "500ms"),
    // Otherwise a standby would inherit the delay that its primary had as a lagging standby.
    ("recovery_min_apply_delay", "0"),
];

pub struct Pair {
    primary: Site,
    /// None from its promotion until the next has been made.
    standby: Option<Server>,
    /// Primaries that were killed. Dropping one starts it once more, so that waits until no client
    /// can be on its way there.
    killed: Vec<Server>,
    /// Those in the logs of earlier primaries.
    earlier_crashes: Vec<String>,
}

impl Pair {
    pub fn start(overrides: &Settings) -> Self {
        let own = site::settings(Replication::Asynchronous, &SETTINGS);
        let primary = Site::empty(
            overridden(overridden(Server::builder(), &own), overrides),
            0,
        );
        let mut admin = primary.server.connect();
        admin.run(SCHEMA);
        admin.run(FIRST_LIMIT);
        Self {
            standby: Some(primary.server.standby(Replication::Asynchronous)),
            primary,
            killed: Vec::new(),
            earlier_crashes: Vec::new(),
        }
    }

    /// Makes the promoted standby the primary, and sends the clients there.
    fn replace_primary(&mut self, world: &World) {
        let promoted = self.standby.take().expect("a standby");
        let promoted = Site::around(promoted, self.primary.number + 1);
        world.announce(promoted.address());
        let old = std::mem::replace(&mut self.primary, promoted);
        self.earlier_crashes.extend(old.crashes());
        self.killed.push(old.into_server());
    }

    fn add_standby(&mut self) {
        self.standby = Some(self.primary.server.standby(Replication::Asynchronous));
    }

    fn standby(&mut self) -> &mut Server {
        self.standby.as_mut().expect("a standby")
    }
}

impl Servers for Pair {
    const SCOPE: Scope = Scope::Asynchronous;

    fn primary(&self) -> Primary {
        self.primary.address()
    }

    fn inject(injector: &mut Injector<Self>, kind: FaultKind) {
        match kind {
            FaultKind::StallStandby => injector.stall_standby(),
            FaultKind::RestartStandby => injector.restart_standby(),
            FaultKind::PromoteLagging => injector.promote_lagging(),
            FaultKind::PromoteStalled => injector.promote_stalled(),
            FaultKind::PromoteStopped => injector.promote_stopped(),
            FaultKind::PromoteTwice => injector.promote_twice(),
            _ => unreachable!("{kind} has another scope"),
        }
        let Injector { world, cluster, .. } = injector;
        if cluster.standby.is_none() {
            world.make_room_for(|| cluster.add_standby());
        }
        cluster.killed.clear();
    }

    fn crashes(&self) -> Vec<String> {
        let mut crashes = [self.earlier_crashes.clone(), self.primary.crashes()].concat();
        if let Some(standby) = &self.standby {
            crashes.extend(site::crashes_in(&standby.log()));
        }
        crashes
    }

    fn settle(&self) {
        self.primary.server.wait_until_ready();
        let streams =
            "SELECT count(*) = 1 AND bool_and(state = 'streaming') FROM pg_stat_replication";
        self.primary.server.connect().wait_until(streams);
    }
}

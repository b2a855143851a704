//! The primary of the moment, with its pooler and its wall clock.

use std::time::Duration;

use beehive_tests::{Build, FakeClock, Installation, Replication, Server, ServerBuilder};

use crate::faults::site::{self, FIRST_LIMIT, SCHEMA, Settings, Site, overridden};
use crate::limits::interval;

pub struct Cluster {
    pub site: Site,
    pub clock: FakeClock,
    builder: ServerBuilder,
    overrides: Settings,
    /// Those in the logs of earlier primaries.
    pub earlier_crashes: Vec<String>,
    /// The files that the servers run from, if the run is to upgrade them.
    installation: Option<Installation>,
}

impl Cluster {
    /// Starts on 0.2.0 if the run `is_upgrade`. Only a run that `steps_clock` pays for the fake
    /// clock, which reads a file whenever a server asks for the time.
    pub fn start(overrides: &Settings, is_upgrade: bool, steps_clock: bool) -> Self {
        let clock = FakeClock::new();
        let installation = is_upgrade.then(|| Installation::of(Build::V0_2));
        let mut builder =
            (installation.as_ref()).map_or_else(Server::builder, Installation::server);
        if steps_clock {
            builder = builder.clock(&clock);
        }
        let own = site::settings(Replication::Synchronous, &[("wal_keep_size", "256MB")]);
        let builder = overridden(overridden(builder, &own), overrides);
        let site = Site::empty(builder.clone(), 0);
        let mut admin = site.server.connect();
        admin.run(SCHEMA);
        admin.run(FIRST_LIMIT);
        Self {
            site,
            clock,
            builder,
            overrides: overrides.clone(),
            earlier_crashes: Vec::new(),
            installation,
        }
    }

    /// Installs the checkout's files over those of 0.2.0.
    pub fn install_current(&self) {
        let installation = self.installation.as_ref();
        installation
            .expect("the run began on 0.2.0")
            .install(Build::Current);
    }

    /// Starts a standby, set up so that its promotion is promised to be safe.
    pub fn standby(&self, replication: Replication, longest_lease: Duration) -> Site {
        let quiet = match replication {
            Replication::Synchronous => "0".to_owned(),
            Replication::Asynchronous => interval(longest_lease),
        };
        let standby = self.site.server.standby_with(replication, |builder| {
            overridden(
                builder.set("beehive.failover_quiet", &quiet),
                &self.overrides,
            )
        });
        Site::around(standby, self.site.number + 1)
    }

    /// Starts a server to restore a dump into.
    pub fn empty_successor(&self) -> Site {
        Site::empty(self.builder.clone(), self.site.number + 1)
    }

    /// Removes the primary, which has stopped, in favour of its successor.
    pub fn replace(&mut self, site: Site) {
        self.earlier_crashes.extend(self.site.crashes());
        self.site = site;
    }
}

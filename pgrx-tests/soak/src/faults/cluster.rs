//! The primary of the moment, with its pooler and its wall clock.

use beehive_tests::{
    Build, FakeClock, Installation, OldLibrary, POSTGRES, PgBouncer, Replication, Server,
    ServerBuilder,
};

use crate::history::Row;
use crate::limits::{LONGEST_LEASE, RETENTION, interval};
use crate::world::Primary;

/// Fewer than the pooled clients, so that they share.
const POOL_SIZE: usize = 6;

const SCHEMA: &str = "
    CREATE EXTENSION beehive;
    CREATE TABLE ledger (id bigint, name text, token bigint, position bigint);
    CREATE INDEX ON ledger (name, position)";

pub const FIRST_LIMIT: &str = "SELECT beehive_set_permits('weighted-0', 1)";

/// A server and the pooler in front of it.
pub struct Site {
    pub server: Server,
    pooler: PgBouncer,
    pub number: u16,
}

impl Site {
    fn around(server: Server, number: u16) -> Self {
        let pooler = PgBouncer::start(&server.database(POSTGRES), POOL_SIZE);
        Self {
            server,
            pooler,
            number,
        }
    }

    pub fn address(&self) -> Primary {
        Primary {
            number: self.number,
            direct: self.server.database(POSTGRES),
            pooled: self.pooler.database().clone(),
        }
    }

    /// The lines of its log that tell of a crash, other than by the SIGKILL that a fault sends.
    fn crashes(&self) -> Vec<String> {
        let is_crash = |line: &&str| {
            let signalled = line.contains("terminated by signal") && !line.contains("signal 9:");
            signalled || line.contains("PANIC:") || line.contains("TRAP:")
        };
        let log = self.server.log();
        log.lines().filter(is_crash).map(str::to_owned).collect()
    }
}

pub struct Cluster {
    pub site: Site,
    pub clock: FakeClock,
    overrides: Vec<(String, String)>,
    /// Those in the logs of earlier primaries.
    crashes: Vec<String>,
    /// The files that the servers run from, if the run is to upgrade them.
    installation: Option<Installation>,
}

impl Cluster {
    /// Starts on 0.1.0 if the run `is_upgrade`.
    pub fn start(overrides: &[(String, String)], is_upgrade: bool) -> Self {
        let clock = FakeClock::new();
        let installation = is_upgrade.then(|| Installation::of(Build::Released));
        let builder = (installation.as_ref())
            .map_or_else(Server::builder, Installation::server)
            .clock(&clock)
            .own_initdb(&["--wal-segsize=1"])
            // The faults kill processes, not the kernel: what was written survives without a sync,
            // and what was still in the WAL buffers does not.
            .set("fsync", "off")
            .set("shared_buffers", "32MB")
            .set("wal_keep_size", "256MB")
            .set("autovacuum_naptime", "1s")
            .set("beehive.retention", &interval(RETENTION));
        let server = overridden(builder, overrides).start();
        let mut admin = server.connect();
        admin.run(SCHEMA);
        if !is_upgrade {
            admin.run(FIRST_LIMIT);
        }
        // Each failover copies the cluster, so it has small WAL files and one database.
        for template in ["template0", "template1"] {
            admin.run(&format!("ALTER DATABASE {template} IS_TEMPLATE false"));
            admin.run(&format!("DROP DATABASE {template}"));
        }
        Self {
            site: Site::around(server, 0),
            clock,
            overrides: overrides.to_vec(),
            crashes: Vec::new(),
            installation,
        }
    }

    /// Installs the checkout's files over those of 0.1.0.
    pub fn install_current(&self, old_library: OldLibrary) {
        let installation = self.installation.as_ref();
        installation
            .expect("the run began on 0.1.0")
            .upgrade(old_library);
    }

    /// Starts a standby, set up so that its promotion is promised to be safe.
    pub fn standby(&self, replication: Replication) -> Site {
        let quiet = match replication {
            Replication::Synchronous => "0".to_owned(),
            Replication::Asynchronous => interval(LONGEST_LEASE),
        };
        let standby = self.site.server.standby_with(replication, |builder| {
            overridden(
                builder.set("beehive.failover_quiet", &quiet),
                &self.overrides,
            )
        });
        Site::around(standby, self.site.number + 1)
    }

    /// Removes the primary, which has stopped, in favour of a promoted standby.
    pub fn replace(&mut self, site: Site) {
        self.crashes.extend(self.site.crashes());
        self.site = site;
    }

    pub fn crashes(&self) -> Vec<String> {
        [self.crashes.clone(), self.site.crashes()].concat()
    }

    pub fn ledger(&self) -> Vec<Row> {
        let mut conn = self.site.server.connect();
        let rows = conn.query("SELECT id::oid, token, position FROM ledger", &[]);
        let rows = rows.expect("the ledger can be read").into_iter();
        rows.map(|row| Row {
            id: row.get(0),
            token: row.get(1),
            position: row.get(2),
        })
        .collect()
    }
}

fn overridden(builder: ServerBuilder, overrides: &[(String, String)]) -> ServerBuilder {
    let overrides = overrides.iter();
    overrides.fold(builder, |builder, (name, value)| builder.set(name, value))
}

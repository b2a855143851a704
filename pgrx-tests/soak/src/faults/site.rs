//! What a server has in every set-up: its settings, its schema and a pooler in front of it.

use beehive_tests::{Database, POSTGRES, PgBouncer, Replication, Server, ServerBuilder};

use crate::limits::{RETENTION, interval};
use crate::world::Primary;

/// Fewer than the pooled clients, so that they share.
const POOL_SIZE: usize = 6;

pub const SCHEMA: &str = "
    CREATE EXTENSION beehive;
    CREATE TABLE ledger (id bigint, name text, token bigint, position bigint);
    CREATE INDEX ON ledger (name, position)";

pub const FIRST_LIMIT: &str = "SELECT beehive_set_permits('weighted-0', 1)";

/// A server's settings, as names and values. Of two with one name, the later counts.
pub type Settings = Vec<(String, String)>;

/// The soak's own settings, and then `overrides`. Asynchronous replication has to be safe with none
/// of beehive's.
pub fn settings(replication: Replication, overrides: &[(&str, &str)]) -> Settings {
    let retention = interval(RETENTION);
    let own = [
        // The faults kill processes, not the kernel: what was written survives without a sync,
        // and what was still in the WAL buffers does not.
        ("fsync", "off"),
        ("shared_buffers", "32MB"),
        ("autovacuum_naptime", "1s"),
    ];
    let of_beehive: &[_] = match replication {
        Replication::Synchronous => &[
            ("beehive.retention", retention.as_str()),
            ("beehive.failover_quiet", "0"),
        ],
        Replication::Asynchronous => &[],
    };
    let all = own.iter().chain(of_beehive).chain(overrides);
    all.map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

/// The lines of a server's or a pooler's log that tell of a crash, other than by the SIGKILL that a fault sends.
pub fn crashes_in(log: &str) -> impl Iterator<Item = String> {
    let is_crash = |line: &&str| {
        let signalled = line.contains("terminated by signal") && !line.contains("signal 9:");
        let marks = ["PANIC:", "TRAP:", "] FATAL @src/"];
        signalled || marks.iter().any(|mark| line.contains(mark))
    };
    log.lines().filter(is_crash).map(str::to_owned)
}

/// The two ways to one server: directly, and through a pooler of its own.
pub struct Entrance {
    direct: Database,
    pooler: PgBouncer,
}

impl Entrance {
    /// The server must be taking connections.
    pub fn to(direct: Database) -> Self {
        let pooler = PgBouncer::start(&direct, POOL_SIZE);
        Self { direct, pooler }
    }

    pub fn as_primary(&self, number: u16) -> Primary {
        Primary {
            number,
            direct: self.direct.clone(),
            pooled: self.pooler.database().clone(),
        }
    }
}

/// A server and the pooler in front of it.
pub struct Site {
    pub server: Server,
    entrance: Entrance,
    pub number: u16,
}

impl Site {
    pub fn around(server: Server, number: u16) -> Self {
        Self {
            entrance: Entrance::to(server.database(POSTGRES)),
            server,
            number,
        }
    }

    /// Starts a server that has no table yet.
    pub fn empty(builder: ServerBuilder, number: u16) -> Self {
        // Each failover copies the cluster, so it has small WAL files and one database.
        let server = builder.own_initdb(&["--wal-segsize=1"]).start();
        let mut admin = server.connect();
        for template in ["template0", "template1"] {
            admin.run(&format!("ALTER DATABASE {template} IS_TEMPLATE false"));
            admin.run(&format!("DROP DATABASE {template}"));
        }
        Self::around(server, number)
    }

    pub fn address(&self) -> Primary {
        self.entrance.as_primary(self.number)
    }

    /// Stops the pooler.
    pub fn into_server(self) -> Server {
        self.server
    }

    pub fn crashes(&self) -> Vec<String> {
        let logs = [self.server.log(), self.entrance.pooler.log()];
        logs.iter().flat_map(|log| crashes_in(log)).collect()
    }
}

pub fn overridden(builder: ServerBuilder, overrides: &Settings) -> ServerBuilder {
    let overrides = overrides.iter();
    overrides.fold(builder, |builder, (name, value)| builder.set(name, value))
}

//! Commands that rewrite beehive's tables and indexes while they are in use.

use std::thread::{self, sleep};

use super::{Injector, Servers};
use crate::history::Effect;
use crate::limits::LONGEST_LEASE;

/// Each of beehive's tables, and the index of its primary key.
const TABLES: &str = "SELECT conrelid::regclass, conname FROM pg_constraint
    WHERE connamespace = 'beehive_private'::regnamespace AND contype = 'p'";

/// Whether some backend is queued for the lock table in this mode.
fn is_queued(mode: &str) -> String {
    format!(
        "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'beehive_private.entries'::regclass
                        AND mode = '{mode}' AND NOT granted)"
    )
}

impl<S: Servers> Injector<'_, S> {
    /// Runs `command` on each of beehive's tables, which it calls `{table}`, with its index `{key}`.
    pub(super) fn maintain(&mut self, command: &str) {
        let mut admin = self.database().connect();
        for row in admin.rows(TABLES) {
            let (table, key) = row.split_once('|').expect("two columns");
            admin.run(&command.replace("{table}", table).replace("{key}", key));
        }
    }

    /// `VACUUM FULL` waits for a reader, and the calls wait behind it for longer than their leases.
    /// The command must succeed, and the holders are owed the grace.
    pub(super) fn queue_command(&mut self) {
        let (world, primary) = (self.world, self.cluster.primary());
        let (down, up) = thread::scope(|scope| {
            let mut reader = primary.direct.connect();
            reader.run("BEGIN; LOCK beehive_private.entries IN ACCESS SHARE MODE");
            scope.spawn(|| (primary.direct.connect()).run("VACUUM FULL beehive_private.entries"));
            reader.wait_until(&is_queued("AccessExclusiveLock"));
            reader.wait_until(&is_queued("RowExclusiveLock"));
            let down = world.now();
            sleep(LONGEST_LEASE * 2);
            let up = world.now();
            reader.run("COMMIT");
            (down, up)
        });
        let server = primary.number;
        self.effects.push(Effect::Outage { server, down, up });
    }

    /// Plain `pg_repack`, which rewrites every table that has a key.
    ///
    /// It replays a table's changes until hardly any are left, with no limit on the time. On a busy
    /// machine its one backend may never catch up with all the clients, so after a while they slow down.
    pub(super) fn repack(&mut self) {
        let mut admin = self.database().connect();
        admin.run("CREATE EXTENSION IF NOT EXISTS pg_repack");
        let file = "SELECT pg_relation_filenode('beehive_private.entries')";
        let before = admin.text(file);
        self.world.make_room_for(|| self.database().repack(&[]));
        assert_ne!(admin.text(file), before, "nothing was rewritten");
    }
}

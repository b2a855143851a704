//! Commands that rewrite beehive's tables and indexes while they are in use.

use beehive_tests::{Conn, eventually};

use super::{Injector, Servers};

/// What beehive does to a maintenance command that has kept its calls waiting for too long.
const CANCELLED: &str = "57014";

/// Each of beehive's tables, and the index of its primary key.
const TABLES: &str = "SELECT conrelid::regclass, conname FROM pg_constraint
    WHERE connamespace = 'beehive_private'::regnamespace AND contype = 'p'";

/// Repeats a command until it gets its turn, as an administrator would.
fn insist(admin: &mut Conn, command: &str) {
    eventually(command, || match admin.try_rows(command) {
        Ok(_) => true,
        Err(error) if error.code().is_some_and(|code| code.code() == CANCELLED) => false,
        Err(error) => panic!("{command}: {error:?}"),
    });
}

impl<S: Servers> Injector<'_, S> {
    /// Runs `command` on each of beehive's tables, which it calls `{table}`, with its index `{key}`.
    pub(super) fn maintain(&mut self, command: &str) {
        let mut admin = self.database().connect();
        for row in admin.rows(TABLES) {
            let (table, key) = row.split_once('|').expect("two columns");
            let command = command.replace("{table}", table).replace("{key}", key);
            insist(&mut admin, &command);
        }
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

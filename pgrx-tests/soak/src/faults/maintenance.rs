//! Commands that rewrite beehive's tables and indexes while they are in use.

use beehive_tests::{Conn, POSTGRES, eventually};

use super::Injector;

/// What beehive does to a maintenance command that has kept its calls waiting for too long.
const CANCELLED: &str = "57014";

/// Repeats a command until it gets its turn, as an administrator would.
fn insist(admin: &mut Conn, command: &str) {
    eventually(command, || match admin.try_rows(command) {
        Ok(_) => true,
        Err(error) if error.code().is_some_and(|code| code.code() == CANCELLED) => false,
        Err(error) => panic!("{command}: {error:?}"),
    });
}

impl Injector<'_> {
    /// Runs `command` on each of beehive's tables.
    pub(super) fn maintain(&mut self, command: &str) {
        let mut admin = self.cluster.site.server.connect();
        let tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
                      WHERE schemaname = 'beehive_private'";
        for table in admin.rows(tables) {
            insist(&mut admin, &format!("{command} {table}"));
        }
    }

    /// Plain `pg_repack`, which rewrites every table that has a key.
    pub(super) fn repack(&mut self) {
        let server = &self.cluster.site.server;
        let mut admin = server.connect();
        admin.run("CREATE EXTENSION IF NOT EXISTS pg_repack");
        let file = "SELECT pg_relation_filenode('beehive_private.entries')";
        let before = admin.text(file);
        server.database(POSTGRES).repack(&[]);
        assert_ne!(admin.text(file), before, "nothing was rewritten");
    }
}

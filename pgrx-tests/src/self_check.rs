//! What `make test-assert` adds to every test: once a test is done with a database or a server,
//! amcheck reads beehive's tables and indexes, and the server's log is searched for failed assertions.

use std::{env, thread};

use postgres::error::SqlState;

use crate::conn::succeeded;
use crate::{Database, POSTGRES, Server};

/// Gives a row for each fault in a table. A fault in an index is an error. Nothing is committed, so
/// nothing waits for a synchronous standby.
const AMCHECK: &str = "
    BEGIN READ WRITE;
    SET LOCAL lock_timeout = '1 s';
    SET LOCAL statement_timeout = 0;
    CREATE SCHEMA self_check;
    DROP EXTENSION IF EXISTS amcheck;
    CREATE EXTENSION amcheck SCHEMA self_check;
    CREATE VIEW self_check.private AS
        SELECT c.oid::regclass AS relation, relkind FROM pg_class c
        JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'beehive_private';
    SELECT self_check.bt_index_check(relation, heapallindexed => true)
    FROM self_check.private JOIN pg_index ON indexrelid = relation WHERE indisvalid;
    SELECT relation, fault FROM self_check.private,
         self_check.verify_heapam(relation, check_toast => true) fault WHERE relkind = 'r';
    ROLLBACK";

/// Whether the checks are asked for.
pub(crate) fn is_on() -> bool {
    env::var_os("BEEHIVE_SELF_CHECKS").is_some()
}

/// Checks a database of the shared server when it is dropped.
#[derive(Debug)]
pub(crate) struct CheckOnDrop(pub(crate) Database);

impl Drop for CheckOnDrop {
    fn drop(&mut self) {
        if !thread::panicking() {
            check_tables(&self.0);
            check_log(&self.0.server_log());
        }
    }
}

/// Checks a server that is about to be removed. A primary is crashed first, so that it replays its
/// WAL, which is when `wal_consistency_checking` compares the pages.
pub(crate) fn check_server(server: &mut Server) {
    let is_primary =
        server.sandbox.is_running() && !server.data_dir().join("standby.signal").exists();
    if is_primary {
        server.stop_immediately();
        server.start();
        for name in
            (server.connect()).rows("SELECT datname FROM pg_database WHERE NOT datistemplate")
        {
            check_tables(&server.database(&name));
        }
    }
    check_log(&server.log());
}

fn check_tables(db: &Database) {
    // The test may have dropped the database.
    let Ok(mut conn) = crate::Conn::open(db.config(POSTGRES)) else {
        return;
    };
    match conn.try_rows(AMCHECK) {
        Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
            eprintln!("not checked: the test left a table of {} locked", db.name());
        }
        outcome => assert_eq!(succeeded("amcheck", outcome), [""; 0], "{}", db.name()),
    }
}

fn check_log(log: &str) {
    let failure =
        (log.lines()).find(|line| line.contains("TRAP:") || line.contains("inconsistent page"));
    assert_eq!(failure, None);
}

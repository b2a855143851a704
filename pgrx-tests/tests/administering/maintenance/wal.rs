//! With `wal_consistency_checking`, recovery stops at a record whose replay gives another page than
//! the primary had.

use beehive_tests::{APP, Database, Replication, Server, start};

use super::{contents, write_in_every_way};

fn start_checking() -> (Server, Database) {
    start(Server::builder().set("wal_consistency_checking", "all"))
}

/// Returns what the views say afterwards.
fn write_and_clean_up(db: &Database) -> Vec<String> {
    let mut conn = db.connect();
    write_in_every_way(db, "first");
    // A read sets hint bits, which the WAL does not carry.
    contents(&mut conn);
    let cleanup = "SET LOCAL beehive.retention = '1 ms'; SELECT beehive_cleanup()";
    conn.run(&format!("BEGIN; {cleanup}; ROLLBACK"));
    conn.run(cleanup);
    conn.run("VACUUM beehive_private.entries");
    write_in_every_way(db, "second");
    contents(&mut conn)
}

#[test]
fn a_standby_replays_every_kind_of_write() {
    let (primary, db) = start_checking();
    let standby = primary.standby(Replication::Asynchronous);
    let expected = write_and_clean_up(&db);
    standby.catch_up_with(&primary);
    assert_eq!(contents(&mut standby.database(APP).connect()), expected);
}

#[test]
fn crash_recovery_replays_every_kind_of_write() {
    let (mut server, db) = start_checking();
    let expected = write_and_clean_up(&db);
    server.stop_immediately();
    server.start();
    assert_eq!(contents(&mut db.connect()), expected);
}

//! Paths, their requests, stored limits and weights through a dump, a crash and a failover.

use beehive_tests::{APP, Database, Locks, Replication, Server, output_of};
use tempfile::NamedTempFile;

use super::{Paths, unlock};

fn start() -> (Server, Database) {
    let server = Server::builder().set("fsync", "off").start();
    let db = server.create_database(APP);
    (server, db)
}

fn populate(db: &Database) {
    let mut a = db.node("a");
    a.run("SET synchronous_commit = off");
    a.run("SELECT beehive_acquire_path('t/1/x', thread => 'w'), beehive_request_path('u/1')");
    a.run("SELECT beehive_acquire('pool', shared => true, weight => 2)");
    a.run("SELECT beehive_set_permits('pool', 3)");
}

#[track_caller]
fn assert_carries_on(db: &Database) {
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for related in ["t", "t/1", "t/1/x", "t/1/x/y", "u"] {
        assert!(!b.tries_path(related), "{related}");
    }
    a.run("SELECT beehive_unlock('t/1/x', thread => 'w'), beehive_await('u/1')");
    a.run(&unlock("u/1"));
    assert_eq!(a.intents(), 0);
    assert!(b.tries("t") && b.tries("u"));

    b.gives("SELECT name, permits, used FROM beehive_limits", "pool|3|2");
    let share = |weight| {
        format!(
            "SELECT beehive_acquire('pool', shared => true, weight => {weight}, wait => '0') > 0"
        )
    };
    b.gives(&share(2), "NULL");
    b.gives(&share(1), "t");
}

#[test]
fn they_survive_a_dump() {
    let (db, copy) = (Database::new(), Database::without_extension(""));
    populate(&db);
    let file = NamedTempFile::new().unwrap();
    output_of(db.program("pg_dump").arg("--file").arg(file.path()));
    output_of(copy.psql().arg("--file").arg(file.path()));
    assert_carries_on(&copy);
}

#[test]
fn they_survive_a_crash() {
    let (mut server, db) = start();
    populate(&db);
    server.kill();
    server.start();
    assert_carries_on(&db);
}

#[test]
fn they_survive_a_failover() {
    let (mut primary, db) = start();
    primary.configure("beehive.failover_quiet", "0");
    let standby = primary.standby(Replication::Synchronous);
    populate(&db);
    primary.kill();
    standby.promote();
    assert_carries_on(&standby.database(APP));
}

/// A copy that is made through triggers or logical decoding does not see the mark that a rolled-back
/// cleanup leaves on a hold. The test puts the hold's rows back as such a copy would have them.
#[test]
fn a_path_that_a_copy_brings_back_is_not_renewed_beside_a_later_related_one() {
    for later in ["t", "t/1/x"] {
        let db = Database::new();
        let mut a = db.node("a");
        a.outlives_path("t/1");
        let columns = a.text(
            "SELECT string_agg(attname, ', ') FROM pg_attribute
             WHERE attrelid = 'beehive_private.entries'::regclass AND attnum > 0 AND attgenerated = ''",
        );
        a.run(&format!(
            "CREATE TABLE copy AS SELECT {columns} FROM beehive_private.entries;
             DELETE FROM beehive_private.entries"
        ));
        db.node("b").takes_path(later);
        a.run(&format!(
            "INSERT INTO beehive_private.entries ({columns}) TABLE copy"
        ));
        a.fails("SELECT beehive_renew('t/1')", "55000");
        assert!(!a.tries_path("t/1"), "{later}");
    }
}

#[test]
fn they_survive_the_rebuilding_of_the_indexes() {
    let db = Database::new();
    populate(&db);
    db.connect().run("REINDEX TABLE beehive_private.entries");
    assert_carries_on(&db);
}

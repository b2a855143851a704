//! postgres_fdw commits on the remote server just before the local commit, at the same step as a
//! guard is checked. The check must come first, whichever library the connection loaded first.

use beehive_tests::{Conn, Database, Locks, for_each};

/// Ways to write one row to the foreign table.
const WRITES: &[&str] = &[
    "INSERT INTO remote VALUES (1)",
    "COPY remote FROM PROGRAM 'echo 1'",
    "INSERT INTO deferring VALUES (1)",
    "SAVEPOINT s; INSERT INTO remote VALUES (1); RELEASE s",
    "DO $$ BEGIN INSERT INTO remote VALUES (1); END $$",
];

const GUARD: &str = "SELECT beehive_guard('x', 'a')";

/// A database whose foreign table `remote` is its own table `work`, reached over a connection.
/// A deferred trigger on `deferring` writes to it too.
fn with_foreign_table() -> Database {
    let db = Database::new();
    db.connect().run(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw
             OPTIONS (host '127.0.0.1', port '{}', dbname '{}');
         CREATE USER MAPPING FOR postgres SERVER loopback OPTIONS (user 'postgres');
         CREATE TABLE work (n int);
         CREATE FOREIGN TABLE remote (n int) SERVER loopback OPTIONS (table_name 'work');
         CREATE TABLE deferring (n int);
         CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO remote VALUES (NEW.n); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER pass_on AFTER INSERT ON deferring INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION pass_on()",
        db.port(),
        db.name()
    ));
    db
}

/// Tries each write in a guarded transaction on a new connection, which `first` has used before.
fn for_each_write(first: &str, commit: impl Fn(&mut Conn, &mut Conn)) {
    let db = with_foreign_table();
    let mut admin = db.connect();
    for_each(WRITES, |write| {
        for (one, two) in [(GUARD, write), (write, GUARD)] {
            admin.run("DELETE FROM work; SELECT beehive_acquire('x', 'a')");
            let mut a = db.connect();
            a.run(first);
            a.run(&format!("BEGIN; {one}; {two}"));
            commit(&mut a, &mut admin);
        }
    });
}

fn lose_the_hold_and_commit(a: &mut Conn, admin: &mut Conn) {
    admin.run("SELECT beehive_force_unlock('x')");
    a.fails("COMMIT", "55000");
    admin.gives("SELECT count(*) FROM work", "0");
}

#[test]
fn a_failed_guard_keeps_the_foreign_row_out_if_beehive_was_used_first() {
    for_each_write("SELECT beehive_renew('x', 'a')", lose_the_hold_and_commit);
}

#[test]
fn a_failed_guard_keeps_the_foreign_row_out_if_the_foreign_table_was_used_first() {
    for_each_write("TABLE remote", lose_the_hold_and_commit);
}

#[test]
fn a_failed_guard_keeps_the_foreign_row_out_in_a_connections_first_transaction() {
    for_each_write("", lose_the_hold_and_commit);
}

#[test]
fn a_guard_that_stands_lets_the_foreign_row_in() {
    for_each_write("", |a, admin| {
        a.run("COMMIT");
        admin.gives("SELECT count(*) FROM work", "1");
    });
}

const FOLLOW_ENTRIES: &str = "
    CREATE FUNCTION copy_out() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO remote VALUES (1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER copy_out AFTER UPDATE ON beehive_private.entries INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION copy_out()";

#[test]
fn a_renewal_fires_a_deferred_trigger_on_the_lock_table_that_writes_to_a_foreign_table() {
    let mut a = with_foreign_table().node("a");
    a.takes("x");
    a.run(FOLLOW_ENTRIES);
    a.run("SELECT beehive_renew('x')");
    a.gives("SELECT count(*) FROM work", "1");
}

#[test]
fn a_transaction_cannot_renew_in_place_and_then_add_a_trigger_to_the_lock_table() {
    let mut a = with_foreign_table().node("a");
    a.takes("x");
    a.run(&format!(
        "BEGIN; SELECT beehive_renew('x'); {FOLLOW_ENTRIES}"
    ));
    a.fails("COMMIT", "0A000");
}

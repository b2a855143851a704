//! Calls and transactions that are under way in 0.2.0 when the update comes.

use beehive_tests::{Build, Inspect, Locks, Replication, enqueue};

use crate::{MISMATCH, Site, UPDATE};

const GUARDED_WRITE: &str = "BEGIN; SELECT beehive_guard('x'); INSERT INTO work DEFAULT VALUES";
const WRITES: &str = "SELECT count(*) FROM work";

#[test]
#[ignore = "make test-upgrade"]
fn a_blocked_call_fails_and_can_be_retried() {
    let mut site = Site::start(Build::V0_2);
    let mut holder = site.db.node("holder");
    holder.takes("x");
    holder.run("SELECT beehive_request('x', 'awaits')");
    let calls = [
        ("awaits", "SELECT beehive_await('x')"),
        ("function", "SELECT beehive_acquire('x')"),
        ("procedure", "CALL beehive_lock('x')"),
    ];
    let blocked = calls.map(|(node, call)| site.db.node(node).block(call));
    let watcher = site.db.connect();
    let watcher = watcher.block("SELECT beehive_watch('x', beehive_token('x', 'holder'))");
    site.update();

    watcher.fails(MISMATCH);
    let conns = blocked.map(|call| call.fails(MISMATCH).0);
    assert_eq!(
        [holder.holders("x"), holder.queue("x")],
        ["holder", "awaits"]
    );
    holder.run("SELECT beehive_unlock('x')");
    for (mut conn, (node, call)) in conns.into_iter().zip(calls) {
        conn.run(call);
        assert_eq!(holder.holders("x"), node);
        conn.run("SELECT beehive_unlock('x')");
    }
}

/// The old library's waiter is woken by nobody, and finds the lock free when it next looks.
#[test]
#[ignore = "make test-upgrade"]
fn a_blocked_call_is_not_granted_a_lock_that_the_new_library_frees() {
    let site = Site::start(Build::V0_2);
    let mut holder = site.db.node("holder");
    holder.takes("x");
    let waiter = enqueue(&site.db, "waiter", "SELECT beehive_acquire('x')");
    site.files.install(Build::Current);
    holder.run(&format!("{UPDATE}; SELECT beehive_unlock('x')"));
    waiter.fails(MISMATCH);
    assert_eq!(holder.holders("x"), "");
}

#[test]
#[ignore = "make test-upgrade"]
fn a_transaction_guarded_before_the_update_fails_and_can_be_retried() {
    let mut site = Site::start(Build::V0_2);
    let mut writer = site.db.node("writer");
    writer.run("CREATE TABLE work ()");
    writer.takes("x");
    writer.run(GUARDED_WRITE);
    site.update();

    writer.fails("COMMIT", MISMATCH);
    assert_eq!(writer.int(WRITES), 0);
    writer.run(&format!("{GUARDED_WRITE}; COMMIT"));
    assert_eq!(writer.int(WRITES), 1);

    // Both libraries now hook the end of this connection's transactions.
    writer.run(GUARDED_WRITE);
    site.db.connect().run("SELECT beehive_force_unlock('x')");
    writer.fails("COMMIT", "55000");
}

/// A commit that waits for its standby has passed the guard's check, but is not yet visible.
#[test]
#[ignore = "make test-upgrade"]
fn the_update_waits_for_a_guarded_commit_and_lets_calls_pass() {
    let site = Site::start(Build::V0_2);
    let mut standby = site.server.standby(Replication::Synchronous);
    let (mut writer, mut rival) = (site.db.node("writer"), site.db.node("rival"));
    writer.run("CREATE TABLE work (); SELECT beehive_acquire('x', lease => '1 h')");
    writer.run(GUARDED_WRITE);
    standby.stop();
    let commit = writer.block("COMMIT");

    site.files.install(Build::Current);
    rival.run("SET synchronous_commit = local");
    let update = rival.block(UPDATE);
    let mut observer = site.db.connect();
    observer.wait_until(&format!(
        "SELECT now() > query_start + '1 s' AND NOT EXISTS (
             SELECT FROM pg_locks WHERE pid = {0} AND mode = 'AccessExclusiveLock')
         FROM pg_stat_activity WHERE pid = {0}",
        update.pid()
    ));
    assert!(!update.is_finished(), "{:?}", update.outcome().1);
    assert_eq!(observer.holders("x"), "writer");

    standby.start();
    let (mut rival, outcome) = update.outcome();
    outcome.expect("the update succeeds");
    rival.run("SELECT beehive_force_unlock('x')");
    assert_eq!(rival.int(WRITES), 1);
    commit.outcome().1.expect("the guarded commit succeeds");
}

/// Its writes are all on the other server, so it has no transaction id.
#[test]
#[ignore = "make test-upgrade"]
fn the_update_waits_for_a_guarded_commit_to_a_foreign_table() {
    let site = Site::start(Build::V0_2);
    let mut remote = site.server.create_database("remote").connect();
    remote.run(
        "CREATE TABLE work (id integer);
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON work INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION stall();
         SELECT pg_advisory_lock(1)",
    );
    let mut writer = site.db.node("writer");
    writer.run(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
             OPTIONS (host '127.0.0.1', port '{}', dbname 'remote');
         CREATE USER MAPPING FOR postgres SERVER remote OPTIONS (user 'postgres');
         CREATE FOREIGN TABLE work (id integer) SERVER remote",
        site.server.port()
    ));
    writer.takes("x");
    writer.run(GUARDED_WRITE);
    let commit = writer.block("COMMIT");

    site.files.install(Build::Current);
    let update = site.db.connect().block(UPDATE);
    remote.outlast("1 s");
    assert!(!update.is_finished(), "{:?}", update.outcome().1);
    remote.run("SELECT pg_advisory_unlock(1)");
    update.outcome().1.expect("the update succeeds");
    commit.outcome().1.expect("the guarded commit succeeds");
}

#[test]
#[ignore = "make test-upgrade"]
fn the_update_waits_for_no_reader_and_for_no_writer_that_is_idle_or_blocked() {
    let mut site = Site::start(Build::V0_2);
    let mut idle = site.db.node("idle");
    idle.takes("x");
    idle.run("CREATE TABLE work AS SELECT 1 AS id");
    idle.run("BEGIN; UPDATE work SET id = 2");
    let behind_row = site.db.connect().block("UPDATE work SET id = 3");
    let behind_lock = "INSERT INTO work VALUES (4); SELECT beehive_acquire('x')";
    let behind_lock = site.db.connect().block(behind_lock);
    let reader = site.db.connect().spawn("DO 'BEGIN LOOP END LOOP; END'");
    let reader_is = |test: &str| {
        format!(
            "SELECT {test} FROM pg_stat_activity WHERE pid = {}",
            reader.pid()
        )
    };
    let mut admin = site.db.connect();
    admin.wait_until(&reader_is("state = 'active'"));

    site.update();
    assert!(admin.is(&reader_is("pg_cancel_backend(pid)")));
    reader.fails("57014");
    behind_lock.fails(MISMATCH);
    idle.run("COMMIT");
    behind_row.outcome().1.expect("the write succeeds");
}

#[test]
#[ignore = "make test-upgrade"]
fn an_update_behind_an_open_transaction_lets_renewals_pass() {
    let site = Site::start(Build::V0_2);
    let (mut holder, mut slow) = (site.db.node("holder"), site.db.node("slow"));
    holder.takes("x");
    slow.run("BEGIN; SELECT beehive_acquire('y')");
    site.files.install(Build::Current);
    let update = site.db.connect().block(UPDATE);

    // Behind an update that kept its place in the queue, the first would never return.
    holder.run("SET statement_timeout = '30 s'");
    for _ in 0..5 {
        holder.run("SELECT beehive_renew('x')");
        holder.outlast("50 ms");
    }
    assert!(!update.is_finished());
    slow.run("COMMIT");
    update.outcome().1.expect("the update succeeds");
    assert_eq!([slow.holders("x"), slow.holders("y")], ["holder", "slow"]);
}

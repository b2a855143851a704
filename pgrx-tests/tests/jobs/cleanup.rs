//! `beehive_cleanup`.
//!
//! Only the cleaning connection has a short retention, so that no other cleans up by itself.

use beehive_tests::{Conn, Database, FakeClock, Locks, Server};

use crate::support::Jobs;

const NAMES: &str = "SELECT name FROM beehive_locks ORDER BY name";

/// Cleans up with a retention that whatever has ended by now is past, and returns the count.
fn clean(conn: &mut Conn) -> i64 {
    conn.int(
        "SET LOCAL beehive.retention = '1 ms'; SELECT pg_sleep(0.005); SELECT beehive_cleanup()",
    )
}

/// Node `a` with a free, an expired and a live lock, and another connection.
fn with_every_state(db: &Database) -> (Conn, Conn) {
    let mut a = db.node("a");
    a.run("SELECT beehive_try_acquire('free'), beehive_unlock('free')");
    a.takes_and_outlives("expired");
    a.takes("live");
    (a, db.node("b"))
}

#[test]
fn it_removes_and_counts_free_and_expired_locks() {
    let (mut a, mut b) = with_every_state(&Database::new());
    assert_eq!(clean(&mut b), 2);
    assert_eq!(clean(&mut b), 0);
    b.gives(NAMES, "live");
    a.fails("SELECT beehive_renew('expired')", "55000");
    assert!(a.is("SELECT beehive_create('free')"));
}

#[test]
fn it_keeps_what_is_within_the_retention_and_everything_at_zero() {
    let (_a, mut b) = with_every_state(&Database::new());
    b.gives("SELECT beehive_cleanup()", "0");
    b.gives("SET beehive.retention = '0'; SELECT beehive_cleanup()", "0");
    b.gives(NAMES, "expired\nfree\nlive");
}

#[test]
fn the_retention_counts_from_the_end_of_a_hold_not_its_start() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_try_acquire('x'), pg_sleep(1.1)");
    // Had the machine stalled for the whole retention, the lock would rightly go.
    a.gives(
        "SELECT beehive_unlock('x'); SET LOCAL beehive.retention = '1 s';
         SELECT beehive_cleanup() = 0 OR clock_timestamp() > now() + '1 s'",
        "t",
    );
}

#[test]
fn it_keeps_every_kind_of_live_hold_and_request() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(
        "SELECT beehive_acquire('shared', shared => true), beehive_request('shared', 'c'),
                beehive_acquire('kept alive', lease => '1 ms', keep_alive => true),
                beehive_job_start('running'),
                beehive_job_finish(beehive_job_start('record', permanent => true))",
    );
    let before = b.all_locks();
    clean(&mut b);
    assert_eq!(b.all_locks(), before);
    b.gives("SELECT node FROM beehive_requests", "c");
}

#[test]
fn a_hold_that_lives_on_heartbeats_keeps_them() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes("x");
    a.run("SELECT pg_sleep(0.01), beehive_heartbeat()");
    let expiry = a.text("SELECT expires_at FROM beehive_locks");
    clean(&mut b);
    b.sees("x", "expires_at", &expiry);
}

#[test]
fn job_records_go_at_their_own_retention() {
    let mut a = Database::new().node("a");
    assert!(a.starts("permanent => true, retention => '1 s'") && a.finishes());
    a.run("SELECT beehive_job_start('other', permanent => true)");
    a.wait_until("SELECT beehive_cleanup(); SELECT count(*) = 1 FROM beehive_jobs");
    a.sees_job("name", "other");
}

#[test]
fn old_requests_nodes_notices_and_events_go_too() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_and_outlives("x");
    b.run("SELECT beehive_try_acquire('x'), beehive_request('x', 'c', lease => '1 ms')");
    b.run("SELECT beehive_unlock('x')");
    b.run("SET beehive.default_lease = '1 ms'; SELECT beehive_heartbeat('idle')");
    b.gives("SELECT count(*) FROM beehive_events", "1");
    clean(&mut b);
    b.gives("SELECT count(*) FROM beehive_events", "0");
    b.gives("SELECT count(*) FROM beehive_private.entries", "0");
}

/// Tokens follow the wall clock, which would hide a fault here if it were not set back.
#[test]
fn tokens_do_not_fall_although_the_clock_does() {
    let clock = FakeClock::new();
    let mut server = Server::builder().set("fsync", "off").clock(&clock).start();
    let db = server.create_database("app");
    let mut last = 0;
    for is_restarted in [false, true, false] {
        let mut conn = db.connect();
        let token = conn.takes_and_outlives("x");
        assert!(token > last, "{token} after {last}");
        last = token;
        assert_eq!(clean(&mut conn), 1);
        clock.step(-3600);
        if is_restarted {
            server.restart();
        }
    }
}

#[test]
fn it_passes_over_what_an_open_transaction_is_changing() {
    let (mut a, mut b) = with_every_state(&Database::new());
    b.run("SET beehive.evict_stalled = off");
    a.run(
        "BEGIN; SELECT beehive_try_acquire('free'), beehive_renew('expired', lease => '1 hour'),
                       beehive_unlock('live')",
    );
    clean(&mut b);
    a.run("COMMIT");
    b.gives(
        "SELECT name, state FROM beehive_locks ORDER BY name",
        "expired|held\nfree|held\nlive|free",
    );
}

#[test]
fn an_uncommitted_cleanup_refuses_nobody_and_blocks_no_other() {
    for end in ["COMMIT", "ROLLBACK"] {
        let db = Database::new();
        let (_a, mut b) = with_every_state(&db);
        let mut cleaner = db.connect();
        cleaner.run("BEGIN");
        assert_eq!(clean(&mut cleaner), 2);
        assert_eq!(clean(&mut b), 0);
        b.takes("free");
        b.takes("expired");
        cleaner.run(end);
        b.gives(
            "SELECT name, state, node FROM beehive_locks ORDER BY name",
            "expired|held|b\nfree|held|b\nlive|held|a",
        );
    }
}

#[test]
fn a_cleaner_that_died_leaves_nothing_in_the_next_ones_way() {
    let db = Database::new();
    let (_a, mut b) = with_every_state(&db);
    let mut cleaner = db.connect();
    cleaner.run("BEGIN");
    assert_eq!(clean(&mut cleaner), 2);
    let pid = cleaner.pid();
    assert!(b.is(&format!("SELECT pg_terminate_backend({pid}, 60000)")));
    assert_eq!(clean(&mut b), 2);
}

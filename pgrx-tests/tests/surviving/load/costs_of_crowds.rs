//! No lock delays another, whatever crowd it has. Waits and pages are counted, since times vary.

use beehive_tests::{Conn, Database, Inspect, Pending, Server};

use crate::start;

const EACH: &str = "FROM generate_series(1, 10000) n";

/// beehive's mutexes are in the server's lock table, so this logs the connection's waits for them.
const LOG_WAITS: &str = "SET log_lock_waits = on; SET deadlock_timeout = '1 ms'";

#[track_caller]
fn assert_no_wait_logged(db: &Database) {
    // All writers take turns to add a page to a table.
    let is_wait = |line: &String| line.contains("still waiting") && !line.contains("extension of");
    assert_eq!(db.log().into_iter().find(is_wait), None);
}

/// Checks that a node that renews and heartbeats all through `call` never has to wait for it.
#[track_caller]
fn assert_delays_nobody(setup: &[&str], call: &str) {
    let (_server, db) = start(Server::builder().set("autovacuum", "off"));
    for sql in setup {
        db.connect().run(&format!("{sql} {EACH}"));
    }
    let mut punctual = db.node("punctual");
    punctual.run("SELECT beehive_acquire('unrelated'), beehive_heartbeat()");
    punctual.run(LOG_WAITS);
    let call = db.node("busy").spawn(call);
    while !call.is_finished() {
        punctual.run("SELECT beehive_heartbeat()");
        punctual.run("SELECT beehive_renew('unrelated')");
    }
    assert_eq!(call.text(), "t");
    assert_no_wait_logged(&db);
}

const EXPIRED_SHARERS: &str = "SELECT count(beehive_acquire('x', n::text, '1 us', shared => true))";

#[test]
fn taking_over_from_a_crowd_delays_no_other_node() {
    assert_delays_nobody(&[EXPIRED_SHARERS], "SELECT beehive_try_acquire('x')");
}

#[test]
fn listing_or_forcing_a_crowd_delays_no_other_node() {
    assert_delays_nobody(
        &[EXPIRED_SHARERS],
        "SELECT count(*) FROM beehive_status('x'); SELECT beehive_force_unlock('x') = 10000",
    );
}

#[test]
fn a_node_with_many_losses_delays_no_other_node_and_no_takeover() {
    let (_server, db) = start(Server::builder().set("autovacuum", "off"));
    let mut taker = db.node("taker");
    taker.run(&format!(
        "SELECT count(beehive_acquire(n::text, 'loser', '1 us')) {EACH}"
    ));
    taker.run(&format!("SELECT count(beehive_acquire(n::text)) {EACH}"));
    taker.run(LOG_WAITS);
    let beats = db.node("loser").spawn(
        "SELECT bool_and(cardinality(beehive_heartbeat()) = 10000) FROM generate_series(1, 10)",
    );
    while !beats.is_finished() {
        taker.run("SELECT beehive_acquire('y', 'other', '1 us'), beehive_acquire('y'), beehive_unlock('y')");
        taker.run("SELECT beehive_heartbeat()");
    }
    assert_eq!(beats.text(), "t");
    assert_no_wait_logged(&db);
}

/// Checks that a refusal touches about as many pages among many expired requests as among a few.
#[track_caller]
fn assert_refusal_ignores_expired_requests(hold: &str, request: &str, refused: &str) {
    let mut conn = Database::new().connect();
    let [few, many] = [("few", 50), ("many", 5000)].map(|(name, requests)| {
        conn.run(&format!(
            "SELECT beehive_acquire('{name}', 'holder', {hold});
             SELECT count(beehive_request('{name}', n::text, '1 us', {request}))
             FROM generate_series(1, {requests}) n"
        ));
        let attempt = format!("SELECT beehive_acquire('{name}', 'b', wait => '0', {refused})");
        assert_eq!(conn.text(&attempt), "NULL");
        (0..3).map(|_| conn.pages_touched(&attempt)).min().unwrap()
    });
    // The indexes are a level deeper by then.
    assert!(many <= 2 * few + 10, "{many} pages against {few}");
}

#[test]
fn a_refusal_by_an_exclusive_hold_does_not_read_expired_requests() {
    for refused in ["shared => false", "shared => true", "permits => 2"] {
        assert_refusal_ignores_expired_requests("shared => false", "shared => false", refused);
    }
}

#[test]
fn a_refusal_by_a_shared_hold_does_not_read_expired_requests() {
    assert_refusal_ignores_expired_requests("shared => true", "shared => false", "shared => false");
}

#[test]
fn a_refusal_by_a_full_semaphore_does_not_read_expired_requests() {
    assert_refusal_ignores_expired_requests("permits => 1", "permits => 1", "permits => 1");
}

/// A queue of blocked callers for `x`, whose holder is itself waiting for `y`, with no deadlock.
fn crowd_behind_a_waiting_holder(db: &Database, size: usize) -> (Conn, Vec<Pending>) {
    let (mut runner, mut holder) = (db.node("runner"), db.node("holder"));
    runner.run("SELECT beehive_acquire('y')");
    holder.run("SELECT beehive_acquire('x')");
    let mut calls = vec![holder.block("SELECT beehive_acquire('y'), beehive_unlock('x')")];
    let turn = "SELECT beehive_acquire('x'), beehive_unlock('x')";
    calls.extend((0..size).map(|_| db.connect().spawn(turn)));
    runner.wait_until(&format!(
        "SELECT count(*) = {size} FROM beehive_requests WHERE name = 'x'"
    ));
    (runner, calls)
}

#[test]
fn a_waiter_reads_no_more_behind_a_long_queue_than_behind_a_short_one() {
    let [short, long] = [2, 60].map(|size| {
        let db = Database::new();
        let (mut runner, calls) = crowd_behind_a_waiting_holder(&db, size);
        let mut last = db.node("last");
        last.run("SET deadlock_timeout = '10 ms'; SELECT beehive_try_acquire('x')");
        let pages =
            [(); 3].map(|()| last.pages_touched("SELECT beehive_acquire('x', wait => '200 ms')"));
        runner.run("SELECT beehive_unlock('y')");
        calls.into_iter().for_each(|call| drop(call.finish()));
        pages
    });
    // How often a waiter looks varies with the machine's load.
    let is_alike = |long: &i64| short.iter().any(|short| *long <= 3 * short);
    assert!(
        long.iter().any(is_alike),
        "{long:?} pages against {short:?}"
    );
}

//! What a held lock costs the database, and what earlier calls cost later ones. Transaction ids,
//! row versions and pages are counted, since times vary.

use beehive_tests::{Conn, Database, Inspect, Server, process_status};

use crate::start;

const OLD_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";

/// A server on which nothing but the test takes transaction ids or removes rows.
fn undisturbed() -> (Server, Database) {
    start(Server::builder().set("autovacuum", "off"))
}

/// Makes the calls this many times, each in a transaction of its own.
fn repeat(conn: &mut Conn, times: i64, calls: &[&str]) {
    let body: String = (calls.iter().map(|call| format!("PERFORM {call}; COMMIT;"))).collect();
    conn.run(&format!(
        "DO $$ BEGIN FOR n IN 1..{times} LOOP {body} END LOOP; END $$"
    ));
}

/// The fewest pages that one round of the calls touches. A round may also clean up, or prune a page.
fn pages_for(conn: &mut Conn, calls: &[&str]) -> i64 {
    let mut round = || {
        (calls.iter())
            .map(|call| conn.pages_touched(&format!("SELECT {call}")))
            .sum()
    };
    (0..5).map(|_| round()).min().unwrap()
}

#[test]
fn plain_renewals_and_heartbeats_take_no_transaction_id_and_leave_no_dead_row() {
    const CALLS: i64 = 500;
    let (_server, db) = undisturbed();
    let (mut a, mut reader) = (db.node("a"), db.connect());
    a.run(
        "SELECT beehive_acquire('x', lease => '30 s'), beehive_acquire('long', lease => '1 day'),
                beehive_acquire('shared', shared => true), beehive_acquire('permit', permits => 2),
                beehive_job_start('job', lease => '1 min'), beehive_heartbeat()",
    );
    reader.run(OLD_SNAPSHOT);
    let next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    let size = "SELECT pg_relation_size('beehive_private.entries')";
    for call in [
        "beehive_renew('x')",
        "beehive_renew('x', lease => '30 s')",
        "beehive_try_acquire('x', lease => '30 s')",
        "beehive_acquire('x')",
        "beehive_renew('long')",
        "beehive_renew('shared')",
        "beehive_acquire('permit', permits => 2)",
        "beehive_renew('job')",
        "beehive_heartbeat()",
    ] {
        let (first_xid, bytes) = (a.int(next_xid), a.int(size));
        (0..CALLS).for_each(|_| a.run(&format!("SELECT {call}")));
        let xids = a.int(next_xid) - first_xid;
        assert!(xids < CALLS / 100, "{call} took {xids} transaction ids");
        assert!(a.int(size) - bytes <= 8192, "{call} left dead rows");
    }
}

/// Checks that the calls touch about as many pages after many rounds under an old snapshot as before.
#[track_caller]
fn assert_unslowed_by_an_old_snapshot(setup: &str, calls: &[&str]) {
    let (_server, db) = undisturbed();
    let (mut a, mut reader) = (db.node("a"), db.connect());
    // The indexes have their second level from the start.
    a.run("SELECT count(beehive_create('other ' || n)) FROM generate_series(1, 1000) n");
    a.run(setup);
    repeat(&mut a, 3, calls);
    let fresh = pages_for(&mut a, calls);
    reader.run(OLD_SNAPSHOT);
    repeat(&mut a, 2000, calls);
    let later = pages_for(&mut a, calls);
    assert!(later <= fresh * 3 / 2 + 4, "{later} pages against {fresh}");
}

#[test]
fn an_old_snapshot_does_not_slow_an_exclusive_lock() {
    let calls = ["beehive_try_acquire('x')", "beehive_unlock('x')"];
    assert_unslowed_by_an_old_snapshot("", &calls);
}

#[test]
fn an_old_snapshot_does_not_slow_a_lock_that_changes_hands() {
    let calls = [
        "beehive_try_acquire('x', 'a')",
        "beehive_unlock('x', 'a')",
        "beehive_try_acquire('x', 'b')",
        "beehive_unlock('x', 'b')",
    ];
    assert_unslowed_by_an_old_snapshot("", &calls);
}

#[test]
fn an_old_snapshot_does_not_slow_a_semaphore() {
    assert_unslowed_by_an_old_snapshot(
        "SELECT beehive_acquire('x', 'b', permits => 2)",
        &["beehive_acquire('x', permits => 2)", "beehive_unlock('x')"],
    );
}

#[test]
fn an_old_snapshot_does_not_slow_heartbeats_or_shared_renewals() {
    assert_unslowed_by_an_old_snapshot(
        "SELECT beehive_acquire('x', shared => true)",
        &[
            "beehive_heartbeat()",
            "beehive_renew('x')",
            "beehive_status('x')",
        ],
    );
}

#[test]
fn an_old_snapshot_does_not_slow_requests() {
    assert_unslowed_by_an_old_snapshot(
        "SELECT beehive_acquire('x', 'b')",
        &[
            "beehive_request('x')",
            "beehive_request('x')",
            "beehive_release('x')",
        ],
    );
}

#[test]
fn an_old_snapshot_does_not_slow_the_status_of_a_busy_lock() {
    let calls = [
        "beehive_try_acquire('x')",
        "beehive_status('x')",
        "beehive_unlock('x')",
    ];
    assert_unslowed_by_an_old_snapshot("", &calls);
}

#[test]
fn an_old_snapshot_does_not_slow_the_heartbeat_of_a_busy_node() {
    let calls = [
        "beehive_try_acquire(gen_random_uuid()::text)",
        "beehive_heartbeat()",
        "beehive_release(name) FROM beehive_acquire_any('{x}')",
    ];
    assert_unslowed_by_an_old_snapshot("", &calls);
}

#[test]
fn an_old_snapshot_does_not_slow_a_job() {
    let calls = ["beehive_job_start('job')", "beehive_job_finish('job')"];
    assert_unslowed_by_an_old_snapshot("", &calls);
}

/// Checks that the calls touch as few pages at the end of a long transaction as at its start.
#[track_caller]
fn assert_unslowed_within_a_transaction(calls: &str) {
    let mut a = Database::new().node("a");
    a.run(&format!(
        "SELECT beehive_acquire('x'), beehive_acquire('y', shared => true); SELECT {calls}"
    ));
    a.run("BEGIN");
    let mut pages =
        |times| a.pages_touched(&format!("SELECT {calls} FROM generate_series(1, {times})"));
    let [first, _, last] = [100, 3000, 100].map(&mut pages);
    assert!(last <= 2 * first + 100, "{last} pages against {first}");
}

#[test]
fn many_heartbeats_in_one_transaction_cost_the_same_each() {
    assert_unslowed_within_a_transaction("beehive_heartbeat()");
}

#[test]
fn many_heartbeats_and_renewals_in_one_transaction_cost_the_same_each() {
    assert_unslowed_within_a_transaction(
        "beehive_renew('x'), beehive_renew('y'), beehive_heartbeat()",
    );
}

#[test]
fn a_connection_does_not_grow_with_the_nodes_that_it_has_kept_holds_for() {
    let mut conn = Database::new().connect();
    let mut kilobytes_after = |from: u32, to: u32| -> i64 {
        conn.run(&format!(
            "DO $$ DECLARE node text; BEGIN FOR n IN {from}..{to} LOOP
                 node := lpad(n::text, 250);
                 PERFORM beehive_acquire(node, node, keep_alive => true), beehive_unlock(node, node);
                 IF n % 100 = 0 THEN COMMIT; END IF;
             END LOOP; END $$"
        ));
        process_status(conn.pid(), "RssAnon").parse().unwrap()
    };
    let (before, after) = (kilobytes_after(1, 2000), kilobytes_after(2001, 12_000));
    assert!(after - before < 1000, "from {before} kB to {after} kB");
}

#[test]
fn neither_its_history_nor_an_old_snapshot_slows_a_scheduled_job() {
    assert_unslowed_by_an_old_snapshot(
        "CREATE SEQUENCE seconds",
        &["beehive_job_finish(name) FROM beehive_job_claim(
               'job', '* * * * * *', at => to_timestamp(nextval('seconds')))"],
    );
}

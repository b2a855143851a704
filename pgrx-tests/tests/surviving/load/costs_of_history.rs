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
    assert_unslowed_after(2000, setup, calls);
}

#[track_caller]
fn assert_unslowed_after(rounds: i64, setup: &str, calls: &[&str]) {
    let (_server, db) = undisturbed();
    let (mut a, mut reader) = (db.node("a"), db.connect());
    // The indexes have their second level from the start.
    a.run("SELECT count(beehive_create('other ' || n)) FROM generate_series(1, 1000) n");
    a.run(setup);
    repeat(&mut a, 3, calls);
    let fresh = pages_for(&mut a, calls);
    reader.run(OLD_SNAPSHOT);
    repeat(&mut a, rounds, calls);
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

/// [`assert_unslowed_by_an_old_snapshot`], with three nodes making the calls by turns as `$node`.
#[track_caller]
fn assert_unslowed_by_turns(setup: &str, calls: &[&str]) {
    let turn = |node| calls.iter().map(move |call| call.replace("$node", node));
    let calls = Vec::from_iter(["'n1'", "'n2'", "'n3'"].into_iter().flat_map(turn));
    assert_unslowed_after(
        700,
        setup,
        &Vec::from_iter(calls.iter().map(String::as_str)),
    );
}

const TAKE: &str = "beehive_try_acquire('x', $node)";
const RELEASE: &str = "beehive_release('x', $node)";
const LEAVE: &str = "beehive_release_node($node)";
const STANDING_SHARER: &str = "SELECT beehive_acquire('x', 'standing', '1 day', shared => true)";

/// Defines a test for each kind of call, with what is set up first and the calls of one turn.
macro_rules! by_turns {
    ($($kind:ident: $setup:expr, $calls:expr;)*) => {
        mod an_old_snapshot_does_not_slow_nodes_that_take_turns_at {
            use super::*;
            $(#[test]
            fn $kind() {
                assert_unslowed_by_turns($setup, &$calls);
            })*
        }
    };
}

by_turns! {
    leaving: "", [TAKE, LEAVE];
    leaving_a_shared_lock: STANDING_SHARER, ["beehive_acquire('x', $node, shared => true)", LEAVE];
    leaving_new_locks: "", ["beehive_try_acquire(gen_random_uuid()::text, $node)", LEAVE];
    a_semaphore: STANDING_SHARER, ["beehive_acquire('x', $node, permits => 2)", RELEASE];
    heartbeats: "SELECT beehive_acquire('own ' || n, 'n' || n, '1 day') FROM generate_series(1, 3) n",
        [TAKE, "beehive_heartbeat($node)", RELEASE];
    requests: STANDING_SHARER, ["beehive_request('x', $node)", RELEASE];
    awaiting: "", ["beehive_request('x', $node)", "beehive_await('x', $node)", RELEASE];
    takeovers: "", ["beehive_try_acquire('x', $node, lease => '1 us')", "beehive_heartbeat('idle')"];
    forcing: "", [TAKE, "beehive_force_unlock('x')", "beehive_heartbeat($node)"];
    guards: "", [TAKE, "beehive_renew('x', $node)", "beehive_guard('x', $node)", RELEASE];
    sets: "", ["beehive_acquire_all('{x,y}', $node)", LEAVE];
    paths: "", ["beehive_acquire_path('x/y/z', $node)", "beehive_release('x/y/z', $node)"];
    conversions: "", [TAKE, "beehive_convert('x', $node, true)", "beehive_convert('x', $node)", RELEASE];
    limits: "", ["beehive_set_permits('x', 2)", "beehive_set_permits('x', 3)"];
    shards: "", ["beehive_balance('group', '{x,y}', $node)", LEAVE];
    jobs: "", ["beehive_job_start('job', $node)", "beehive_job_finish('job', $node)"];
    following: "", [TAKE, "beehive_list('x')", RELEASE];
    listing: "", [TAKE, "count(*) FROM beehive_held_locks", RELEASE];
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

const TAKE_AND_RELEASE: [&str; 3] = [
    "beehive_acquire('z'), beehive_unlock('z')",
    "beehive_acquire('z', shared => true), beehive_unlock('z')",
    "beehive_acquire_path('z/1/2'), beehive_unlock('z/1/2')",
];

#[test]
fn taking_and_releasing_a_lock_many_times_in_one_transaction_costs_the_same_each_time() {
    for calls in TAKE_AND_RELEASE {
        assert_unslowed_within_a_transaction(calls);
    }
}

/// Checks that the calls touch about as many pages for each number `n` when one transaction makes
/// them for ten times as many numbers. `setup` has been committed for each.
#[track_caller]
fn assert_linear_within_a_transaction(setup: &str, calls: &str) {
    let [few, many] = [200, 2000].map(|count| {
        let mut a = Database::new().node("a");
        a.run(&format!(
            "SELECT {setup} FROM generate_series(1, {count}) n"
        ));
        a.pages_touched(&format!(
            "SELECT {calls} FROM generate_series(1, {count}) n"
        )) / count
    });
    assert!(many <= few * 3 / 2 + 2, "{many} pages against {few}");
}

#[test]
fn taking_and_releasing_many_paths_in_one_transaction_costs_the_same_for_each() {
    let calls = "beehive_acquire_path('z/' || n), beehive_unlock('z/' || n)";
    assert_linear_within_a_transaction("beehive_create('z/' || n)", calls);
}

#[test]
fn awaiting_many_queued_paths_in_one_transaction_costs_the_same_for_each() {
    for calls in [
        "beehive_await('z/' || n)",
        "beehive_await('z/' || n), beehive_unlock('z/' || n)",
    ] {
        assert_linear_within_a_transaction("beehive_request_path('z/' || n)", calls);
    }
}

#[test]
fn many_guards_in_one_transaction_cost_the_same_each() {
    assert_linear_within_a_transaction("beehive_acquire(n::text)", "beehive_guard(n::text)");
}

#[test]
fn an_ancestor_stays_taken_until_the_commit_of_a_transaction_that_released_many_paths_below_it() {
    const RIVAL: &str = "SELECT beehive_try_acquire('z')";
    const MANY: &str = "SELECT beehive_acquire_path('z/' || n), beehive_unlock('z/' || n)
                        FROM generate_series(1, 100) n";
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(&format!(
        "BEGIN; SAVEPOINT s; {MANY}; ROLLBACK TO s; {MANY}"
    ));
    a.run(&format!("SAVEPOINT s; {MANY}; ROLLBACK TO s"));
    assert!(!b.is(RIVAL));
    a.run("COMMIT");
    assert!(b.is(RIVAL));
}

#[test]
fn a_hold_behind_many_rows_that_the_transaction_has_deleted_still_blocks_it() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('z', 'b')");
    a.run("SELECT beehive_request_path('z/' || n) FROM generate_series(1, 100) n");
    a.run("BEGIN; SELECT beehive_release('z/' || n) FROM generate_series(1, 100) n");
    assert!(!a.is("SELECT beehive_try_acquire('z')"));
    assert!(!a.is("SELECT beehive_acquire_path('z/0', wait => '0') IS NOT NULL"));
}

/// The transaction may have written under the lock, and the next holder has to see that.
#[test]
fn a_lock_that_a_transaction_has_released_many_times_is_still_its_own_until_the_commit() {
    const RIVAL: &str = "SELECT beehive_acquire_path('z', wait => '0') IS NOT NULL";
    for calls in TAKE_AND_RELEASE {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        let many_times = format!("SELECT {calls} FROM generate_series(1, 500)");
        a.run("BEGIN");
        for step in [
            &format!("SAVEPOINT s; {many_times}; ROLLBACK TO s; {many_times}"),
            &format!("SAVEPOINT s; {many_times}"),
            "ROLLBACK TO s",
        ] {
            a.run(step);
            assert!(!b.is(RIVAL), "{calls}\n{step}");
        }
        a.run("COMMIT");
        assert!(b.is(RIVAL), "{calls}");
    }
}

#[test]
fn an_exclusive_hold_between_many_shared_ones_keeps_sharers_out_until_the_commit() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let [exclusive, shared, _] = TAKE_AND_RELEASE.map(|calls| format!("SELECT {calls}"));
    let share = "SELECT beehive_acquire('z', shared => true, wait => '0') IS NOT NULL";
    let many_times = format!("{shared} FROM generate_series(1, 500)");
    a.run(&format!("BEGIN; {many_times}; {exclusive}; {many_times}"));
    assert!(!b.is(share));
    a.run("COMMIT");
    assert!(b.is(share));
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

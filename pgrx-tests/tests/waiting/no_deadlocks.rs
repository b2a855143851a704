//! Waits that look like circles, but can end.

use beehive_tests::{Conn, Database, Inspect, Pending, together};

use crate::deadlocks::{party, take};

/// Lets many searches for a deadlock pass, has `runner` run `sql`, and expects each waiter in turn
/// to be served.
#[track_caller]
fn all_are_served<const N: usize>(mut runner: Conn, sql: &str, waiters: [Pending; N]) {
    runner.outlast("300 ms");
    runner.run(sql);
    for waiter in waiters {
        let (mut conn, token) = waiter.finish();
        assert_ne!(token, "NULL");
        conn.run("COMMIT; SELECT beehive_release_node()");
    }
}

const RELEASE: &str = "SELECT beehive_release_node()";

#[test]
fn a_chain_that_ends_at_a_running_holder() {
    let db = Database::new();
    let a = party(&db, "a", &take("x"));
    let b = party(&db, "b", &take("y")).block(&take("x"));
    let c = party(&db, "c", &take("z")).block(&take("y"));
    let d = party(&db, "d", "").block(&take("z"));
    all_are_served(a, RELEASE, [b, c, d]);
}

#[test]
fn one_thread_of_a_node_holds_while_another_waits() {
    let db = Database::new();
    let first = party(&db, "a", "SELECT beehive_acquire('x', thread => '1')");
    let b = party(&db, "b", &take("y")).block(&take("x"));
    let second = party(&db, "a", "").block("SELECT beehive_acquire('y', thread => '2')");
    all_are_served(
        first,
        "SELECT beehive_unlock('x', thread => '1')",
        [b, second],
    );
}

#[test]
fn a_holder_that_has_only_requested() {
    let db = Database::new();
    let mut a = party(&db, "a", &take("x"));
    let b = party(&db, "b", &take("y")).block(&take("x"));
    a.run("SELECT beehive_request('y')");
    all_are_served(a, RELEASE, [b]);
}

#[test]
fn a_semaphore_with_one_holder_still_running() {
    let permit = "SELECT beehive_acquire('x', permits => 2)";
    let db = Database::new();
    let (a, running) = (party(&db, "a", permit), party(&db, "b", permit));
    let c = party(&db, "c", &take("y")).block(permit);
    let a = a.block(&take("y"));
    all_are_served(running, RELEASE, [c, a]);
}

#[test]
fn the_same_names_and_nodes_in_another_database() {
    let waits = [("a", "b", "x"), ("b", "a", "y")].map(|(holder, waiter, name)| {
        let db = Database::new();
        let holder = party(&db, holder, &take(name));
        (holder, party(&db, waiter, "").block(&take(name)))
    });
    for (holder, waiter) in waits {
        all_are_served(holder, RELEASE, [waiter]);
    }
}

#[test]
fn an_uncommitted_grant_whose_transaction_waits_for_a_running_one() {
    let db = Database::new();
    db.connect().run("CREATE TABLE t AS SELECT 1 AS n");
    let running = party(&db, "a", "BEGIN; UPDATE t SET n = 2");
    let b =
        party(&db, "b", &format!("BEGIN; {}", take("x"))).block("UPDATE t SET n = 3 RETURNING n");
    let c = party(&db, "c", "").block(&take("x"));
    all_are_served(running, "COMMIT", [b, c]);
}

#[test]
fn callers_that_take_locks_in_one_order() {
    let db = Database::new();
    together(5, |worker| {
        let mut conn = party(
            &db,
            &format!("worker {worker}"),
            "SET deadlock_timeout = '1 ms'",
        );
        let mut random = fastrand::Rng::with_seed(worker as u64);
        for _ in 0..100 {
            for name in ["x", "y", "z"].into_iter().filter(|_| random.bool()) {
                assert!(conn.int(&take(name)) > 0);
            }
            conn.run(RELEASE);
        }
    });
}

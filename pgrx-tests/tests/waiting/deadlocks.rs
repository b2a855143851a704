//! Circles of waiters: exactly one caller gets 40P01, and the others go on.

use beehive_tests::postgres::error::{DbError, SqlState};
use beehive_tests::{Conn, Database, Inspect, assert_mentions, together};

/// A connection of `node` that looks for deadlocks often, and has run `sql`.
pub fn party(db: &Database, node: &str, sql: &str) -> Conn {
    let mut conn = db.node(node);
    conn.run("SET deadlock_timeout = '20 ms'");
    conn.run(sql);
    conn
}

pub fn take(name: &str) -> String {
    format!("SELECT beehive_acquire('{name}')")
}

/// Runs each call once the one before it has blocked; the last closes the circle. Each party gives
/// up all that it has when its call ends. Returns the only error.
fn close_circle<const N: usize>(db: &Database, parties: [(Conn, &str); N]) -> DbError {
    let mut observer = db.connect();
    let errors: Vec<_> = std::thread::scope(|scope| {
        let mut previous = None;
        let calls = parties.map(|(mut conn, call)| {
            if let Some(pid) = previous.replace(conn.pid()) {
                observer.wait_for_block(pid);
            }
            scope.spawn(move || {
                let outcome = conn.try_rows(call);
                conn.run("ROLLBACK; SELECT beehive_release_node()");
                outcome.err()
            })
        });
        calls
            .into_iter()
            .filter_map(|call| call.join().unwrap())
            .collect()
    });
    let [error] = &errors[..] else {
        panic!("one caller should fail: {errors:?}");
    };
    assert_eq!(
        error.code(),
        Some(&SqlState::T_R_DEADLOCK_DETECTED),
        "{error:?}"
    );
    error.as_db_error().unwrap().clone()
}

#[test]
fn two_holders_that_wait_for_each_other() {
    for call in [
        "SELECT beehive_acquire('?')",
        "CALL beehive_lock('?')",
        "SELECT beehive_acquire_all('{?}')",
    ] {
        let db = Database::new();
        let anna = party(&db, "anna", &take("north"));
        let bert = party(&db, "bert", &take("south"));
        let error = close_circle(
            &db,
            [
                (anna, &call.replace('?', "south")),
                (bert, &call.replace('?', "north")),
            ],
        );
        assert_mentions(error.detail(), &["anna", "bert", "north", "south"]);
    }
}

#[test]
fn three_holders_one_of_them_in_an_await() {
    let db = Database::new();
    let anna = party(&db, "anna", &take("north"));
    let bert = party(&db, "bert", &take("south"));
    let cleo = party(
        &db,
        "cleo",
        "SELECT beehive_acquire('west'), beehive_request('north')",
    );
    let error = close_circle(
        &db,
        [
            (cleo, "SELECT beehive_await('north')"),
            (anna, &take("south")),
            (bert, &take("west")),
        ],
    );
    assert_mentions(
        error.detail(),
        &["anna", "bert", "cleo", "north", "south", "west"],
    );
}

#[test]
fn uncommitted_grants() {
    let db = Database::new();
    let a = party(&db, "a", &format!("BEGIN; {}", take("north")));
    let b = party(&db, "b", &format!("BEGIN; {}", take("south")));
    let error = close_circle(&db, [(a, &take("south")), (b, &take("north"))]);
    assert_mentions(error.detail(), &["north", "south"]);
}

#[test]
fn uncommitted_unlocks_by_connections_that_wait_as_other_nodes() {
    let db = Database::new();
    let a = party(&db, "a", &take("x"));
    let b = party(&db, "b", &take("y"));
    let calls = [
        (a, "SELECT beehive_acquire('y', 'p')"),
        (b, "SELECT beehive_acquire('x', 'q')"),
    ];
    close_circle(
        &db,
        calls.map(|(mut conn, call)| {
            conn.run("BEGIN; SELECT beehive_release_node()");
            (conn, call)
        }),
    );
}

#[test]
fn two_connections_of_one_holder_that_wait_for_their_turns() {
    let db = Database::new();
    db.node("a").run("SELECT beehive_acquire_all('{x,y}')");
    let [x, y] = ["x", "y"].map(|name| format!("SELECT beehive_renew('{name}', 'a')"));
    let first = party(&db, "first", &format!("BEGIN; {x}"));
    let second = party(&db, "second", &format!("BEGIN; {y}"));
    close_circle(&db, [(first, &y), (second, &x)]);
}

#[test]
fn a_circle_through_an_ordinary_lock_whichever_wait_comes_first() {
    for ordinary in [
        "UPDATE t SET n = 2",
        "LOCK TABLE t",
        "SELECT pg_advisory_xact_lock(1)",
    ] {
        for beehive_first in [false, true] {
            let db = Database::new();
            db.connect().run("CREATE TABLE t AS SELECT 1 AS n");
            let a = party(&db, "a", &format!("BEGIN; {}", take("north")));
            let b = party(&db, "b", &format!("BEGIN; {ordinary}"));
            let north = take("north");
            let mut parties = [(a, ordinary), (b, north.as_str())];
            if beehive_first {
                parties.reverse();
            }
            assert_mentions(close_circle(&db, parties).detail(), &["north"]);
        }
    }
}

#[test]
fn a_circle_through_a_row_lock_and_an_uncommitted_change_to_a_live_hold() {
    for change in ["SELECT beehive_unlock('x')", "SELECT beehive_renew('x')"] {
        let db = Database::new();
        db.node("a")
            .run("CREATE TABLE t AS SELECT 1 AS n; SELECT beehive_acquire('x')");
        let a = party(&db, "a", &format!("BEGIN; {change}"));
        let b = party(&db, "b", "BEGIN; UPDATE t SET n = 2");
        close_circle(&db, [(a, "UPDATE t SET n = 3"), (b, &take("x"))]);
    }
}

#[test]
fn a_circle_of_a_committed_hold_an_uncommitted_grant_and_a_row_lock() {
    let db = Database::new();
    db.connect().run("CREATE TABLE t AS SELECT 1 AS n");
    let a = party(&db, "a", &take("x"));
    let b = party(&db, "b", &format!("BEGIN; {}", take("y")));
    let c = party(&db, "c", "BEGIN; UPDATE t SET n = 2");
    close_circle(
        &db,
        [(a, &take("y")), (c, &take("x")), (b, "UPDATE t SET n = 3")],
    );
}

#[test]
fn a_circle_that_passes_through_the_order_of_a_queue() {
    let share = "SELECT beehive_acquire('x', shared => true)";
    let db = Database::new();
    let reader = party(&db, "reader", share);
    let writer = party(&db, "writer", "");
    let late = party(&db, "late", &take("y"));
    close_circle(
        &db,
        [(writer, &take("x")), (late, share), (reader, &take("y"))],
    );
}

#[test]
fn a_semaphore_whose_holders_all_wait_for_the_next_in_line() {
    let permit = "SELECT beehive_acquire('x', permits => 2)";
    let db = Database::new();
    let (a, b) = (party(&db, "a", permit), party(&db, "b", permit));
    let c = party(&db, "c", &take("y"));
    close_circle(&db, [(c, permit), (a, &take("y")), (b, &take("y"))]);
}

#[test]
fn callers_that_close_a_circle_at_the_same_moment_lose_only_one() {
    let db = Database::new();
    for round in 0..15 {
        let held = std::sync::Barrier::new(3);
        let failures = together(3, |index| {
            let mut conn = party(&db, &format!("{round}/{index}"), &take(&index.to_string()));
            held.wait();
            let outcome = conn.try_rows(&take(&((index + 1) % 3).to_string()));
            conn.run("SELECT beehive_release_node()");
            outcome.err().map(|error| error.code().cloned())
        });
        let failures: Vec<_> = failures.into_iter().flatten().collect();
        assert_eq!(failures, [Some(SqlState::T_R_DEADLOCK_DETECTED)]);
    }
}

#[test]
fn a_circle_through_the_connection_that_keeps_a_hold_alive() {
    let db = Database::new();
    db.connect().run("CREATE TABLE t AS SELECT 1 AS n");
    let a = party(
        &db,
        "a",
        "SELECT beehive_acquire('north', keep_alive => true)",
    );
    let b = party(&db, "b", "BEGIN; UPDATE t SET n = 2");
    let error = close_circle(&db, [(a, "UPDATE t SET n = 3"), (b, &take("north"))]);
    assert_mentions(error.detail(), &["north"]);
}

#[test]
fn a_circle_whose_member_also_waits_outside_it_on_another_connection() {
    let db = Database::new();
    let mut outsider = party(&db, "outsider", &take("z"));
    let (a, b) = (party(&db, "a", &take("x")), party(&db, "b", &take("y")));
    let aside = party(&db, "a", "").block(&take("z"));
    close_circle(&db, [(a, &take("y")), (b, &take("x"))]);
    outsider.run("SELECT beehive_unlock('z')");
    assert_ne!(aside.text(), "NULL");
}

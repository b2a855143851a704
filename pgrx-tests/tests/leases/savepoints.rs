//! Rolling back part of a transaction.

use beehive_tests::{Database, Locks};

use crate::{TERM, rivals};

#[test]
fn a_grant_rolled_back_to_a_savepoint_is_free_at_once() {
    let (mut a, mut b) = rivals();
    a.run(
        "BEGIN; SELECT beehive_try_acquire('kept');
         SAVEPOINT s; SELECT beehive_try_acquire('undone')",
    );
    assert!(!b.tries("undone"));
    a.run("ROLLBACK TO s");
    assert!(b.tries("undone"));
    assert!(!b.tries("kept"));
    a.run("COMMIT");
    a.gives(
        "SELECT name, node FROM beehive_held_locks ORDER BY name",
        "kept|a\nundone|b",
    );
}

#[test]
fn a_released_savepoint_shares_its_parents_fate() {
    let (mut a, mut b) = rivals();
    a.run(
        "BEGIN; SAVEPOINT parent; SAVEPOINT child; SELECT beehive_try_acquire('x'); RELEASE child",
    );
    assert!(!b.tries("x"));
    assert!(a.is("SELECT beehive_is_held('x')"));
    a.run("ROLLBACK TO parent");
    assert!(!a.is("SELECT beehive_is_held('x')"));
    assert!(b.tries("x"));
}

#[test]
fn an_unlock_rolled_back_to_a_savepoint_leaves_the_hold() {
    let (mut a, mut b) = rivals();
    a.run("BEGIN");
    let token = a.takes("x");
    a.run("SAVEPOINT s; SELECT beehive_unlock('x')");
    assert!(!b.tries("x"));
    a.run("ROLLBACK TO s");
    assert!(!b.tries("x"));
    a.run("COMMIT");
    b.sees("x", "state, token", &format!("held|{token}"));
}

#[test]
fn a_renewal_rolled_back_to_a_savepoint_leaves_the_one_before() {
    let mut a = Database::new().node("a");
    a.takes("x");
    a.run(
        "BEGIN; SELECT beehive_renew('x', lease => '1 hour');
         SAVEPOINT s; SELECT beehive_renew('x', lease => '1 ms'); ROLLBACK TO s; COMMIT",
    );
    a.sees("x", TERM, "3600");
}

#[test]
fn a_takeover_rolled_back_to_a_savepoint_leaves_no_trace() {
    let (mut a, mut b) = rivals();
    let token = a.takes_and_outlives("x");
    b.run("BEGIN; SAVEPOINT s; SELECT beehive_try_acquire('x'); ROLLBACK TO s");
    a.run("SELECT beehive_renew('x', lease => '1 hour')");
    b.run("COMMIT");
    a.sees("x", "state, token", &format!("held|{token}"));
    a.gives("SELECT beehive_heartbeat()", "{}");
}

#[test]
fn an_exception_handler_undoes_its_blocks_calls() {
    let mut a = Database::new().node("a");
    a.run(
        "DO $$ BEGIN
             PERFORM beehive_try_acquire('undone');
             PERFORM beehive_unlock('never held');
         EXCEPTION WHEN object_not_in_prerequisite_state THEN
             PERFORM beehive_try_acquire('handled');
         END $$",
    );
    a.gives("SELECT name FROM beehive_locks", "handled");
}

#[test]
fn more_subtransactions_than_the_server_caches_still_exclude() {
    let (mut a, mut b) = rivals();
    a.run(
        "BEGIN; DO $$ BEGIN FOR n IN 1..300 LOOP
             BEGIN
                 PERFORM beehive_try_acquire(n::text);
                 PERFORM 1 / (n % 2);
             EXCEPTION WHEN division_by_zero THEN END;
         END LOOP; END $$",
    );
    b.gives(
        "SELECT bool_and(beehive_try_acquire(n::text) = (n % 2 = 0))
         FROM generate_series(1, 300) n",
        "t",
    );
    a.run("COMMIT");
    a.gives(
        "SELECT node, count(*) FROM beehive_locks GROUP BY node ORDER BY node",
        "a|150\nb|150",
    );
}

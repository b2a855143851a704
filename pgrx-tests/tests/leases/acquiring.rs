//! `beehive_try_acquire`, `beehive_create` and the calls that read a hold.

use beehive_tests::{Database, Locks};

use crate::{TERM, rivals};

#[test]
fn a_new_lock_goes_to_the_first_to_ask() {
    let (mut a, mut b) = rivals();
    assert!(a.tries("x"));
    assert!(!b.tries("x"));
    assert!(b.tries("y"));
    b.sees("x", "state, node", "held|a");
}

#[test]
fn trying_again_renews_and_does_not_count() {
    let (mut a, mut b) = rivals();
    let token = a.takes("x");
    assert_eq!(a.takes("x"), token);
    a.sees("x", "hold_count, renewed_at > acquired_at", "1|t");
    a.run("SELECT beehive_unlock('x')");
    assert!(b.tries("x"));
}

#[test]
fn trying_keeps_the_levels_of_a_reentered_hold() {
    let mut a = Database::new().node("a");
    a.takes("x");
    a.run("SELECT beehive_acquire('x', if_held => 'reenter')");
    a.takes("x");
    a.sees("x", "hold_count", "2");
}

#[test]
fn a_refusal_changes_nothing() {
    let (mut a, mut b) = rivals();
    a.run("SELECT beehive_try_acquire('x', description => 'mine')");
    let before = a.all_locks();
    b.gives(
        "SELECT beehive_try_acquire('x', lease => '1 ms', description => 'no', metadata => '1')",
        "f",
    );
    assert_eq!(a.all_locks(), before);
    b.gives("SELECT count(*) FROM beehive_requests", "0");
}

#[test]
fn the_lease_is_the_argument_else_the_holds_own_else_the_setting() {
    let mut a = Database::new().node("a");
    a.takes("x");
    a.sees("x", TERM, "300");
    a.run("SELECT beehive_try_acquire('x', lease => '1 hour')");
    a.run("SET beehive.default_lease = '2 min'");
    a.takes("x");
    a.sees("x", TERM, "3600");
    a.run("SELECT beehive_unlock('x')");
    a.takes("x");
    a.sees("x", TERM, "120");
}

#[test]
fn a_try_never_jumps_a_live_request() {
    let db = Database::new();
    let (mut a, mut b, mut c) = (db.node("a"), db.node("b"), db.node("c"));
    a.takes("x");
    b.run("SELECT beehive_request('x')");
    assert!(a.tries("x"), "a request must not stop the holder renewing");
    a.run("SELECT beehive_unlock('x')");
    assert!(!a.tries("x"));
    assert!(!c.tries("x"));
    assert!(b.tries("x"));
}

#[test]
fn a_try_passes_an_expired_request() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    b.run("SELECT beehive_request('x', lease => '1 ms')");
    a.run("SELECT beehive_unlock('x')");
    a.wait_until("SELECT beehive_try_acquire('x')");
    a.sees("x", "state, node", "held|a");
}

#[test]
fn shared_holders_keep_a_try_out() {
    let (mut a, mut b) = rivals();
    a.run("SELECT beehive_acquire('x', shared => true)");
    assert!(!b.tries("x"));
}

#[test]
fn create_makes_a_free_lock_once() {
    let (mut a, mut b) = rivals();
    a.gives("SELECT * FROM beehive_status('x')", "");
    assert!(a.is("SELECT beehive_create('x')"));
    assert!(!b.is("SELECT beehive_create('x')"));
    b.sees("x", "state, node", "free|NULL");
    b.takes("x");
    b.sees("x", "state, node", "held|b");
}

#[test]
fn create_never_disturbs_a_lock() {
    let (mut a, mut b) = rivals();
    a.takes("held");
    a.takes_and_outlives("expired");
    a.run("SELECT beehive_try_acquire('free'), beehive_unlock('free')");
    let before = a.all_locks();
    b.gives(
        "SELECT beehive_create('held'), beehive_create('expired'), beehive_create('free')",
        "f|f|f",
    );
    assert_eq!(a.all_locks(), before);
}

#[test]
fn only_the_live_holder_is_told_that_it_holds() {
    let (mut a, mut b) = rivals();
    let asked = "SELECT beehive_is_held('x'), beehive_token('x')";
    a.gives(asked, "f|NULL");
    let token = a.takes("x");
    a.gives(asked, &format!("t|{token}"));
    b.gives(asked, "f|NULL");
    a.run("SELECT beehive_unlock('x')");
    a.gives(asked, "f|NULL");
    a.run("SELECT beehive_request('y', 'b'), beehive_request('y')");
    a.gives("SELECT beehive_is_held('y'), beehive_token('y')", "f|NULL");
}

#[test]
fn reading_and_giving_up_create_no_lock() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_is_held('x'), beehive_token('x'), beehive_release('x')");
    a.run("SELECT beehive_status('x')");
    a.gives("SELECT name FROM beehive_locks", "");
}

#[test]
fn calls_in_one_statement_see_each_other() {
    Database::new().connect().gives(
        "SELECT beehive_try_acquire('x', 'a'), beehive_try_acquire('x', 'b'),
                beehive_is_held('x', 'a'), beehive_release('x', 'a'),
                beehive_is_held('x', 'a'), beehive_try_acquire('x', 'b')",
        "t|f|t|t|f|t",
    );
}

#[test]
fn a_prepared_statement_decides_afresh_each_time() {
    let (mut a, mut b) = rivals();
    b.run("SET plan_cache_mode = force_generic_plan");
    b.run("PREPARE try AS SELECT beehive_try_acquire('x'), beehive_is_held('x')");
    for _ in 0..3 {
        a.takes("x");
        b.gives("EXECUTE try", "f|f");
        a.run("SELECT beehive_unlock('x')");
        b.gives("EXECUTE try", "t|t");
        b.run("SELECT beehive_unlock('x')");
    }
}

#[test]
fn calls_work_where_the_planner_would_go_parallel() {
    let mut a = Database::new().connect();
    a.run(
        "CREATE TABLE names AS SELECT n::text AS name FROM generate_series(1, 500) n;
         SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
         SET min_parallel_table_scan_size = 0",
    );
    for call in ["beehive_try_acquire", "beehive_is_held", "beehive_release"] {
        a.gives(
            &format!("SELECT count(*) FROM names WHERE {call}(name)"),
            "500",
        );
    }
}

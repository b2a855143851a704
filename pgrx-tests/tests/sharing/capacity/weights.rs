//! Holds that use several permits.

use beehive_tests::{Database, Inspect, Locks, assert_hinted, enqueue, eventually};

use super::{UNLOCK, set_permits, share, tries};

fn of_four(weight: i32) -> String {
    format!("permits => 4, weight => {weight}")
}

#[test]
fn a_hold_uses_its_weight_in_permits() {
    let db = Database::new();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|node| db.node(node));
    assert!(tries(&mut a, &of_four(3)) && !tries(&mut b, &of_four(2)));
    assert!(tries(&mut b, &of_four(1)) && !tries(&mut c, &of_four(1)));
    a.sees("x", "node, weight", "a|3\nb|1");
    a.run(UNLOCK);
    assert!(!tries(&mut c, &of_four(4)) && tries(&mut c, &of_four(3)));
}

#[test]
fn the_procedure_and_requests_take_a_weight() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("CALL beehive_lock('x', permits => 4, weight => 2)");
    b.run("SELECT beehive_request('x', permits => 4, weight => 3)");
    let blocked = enqueue(&db, "c", &share(&of_four(2)));
    a.gives(
        "SELECT node, weight FROM beehive_requests ORDER BY position",
        "b|3\nc|2",
    );
    b.gives("SELECT beehive_await('x', wait => '0')", "NULL");
    a.run(UNLOCK);
    b.int("SELECT beehive_await('x', wait => '0')");
    a.sees("x", "node, weight", "b|3");
    b.run(UNLOCK);
    assert_eq!(blocked.text(), "t");
}

#[test]
fn a_heavy_waiter_holds_back_light_callers_that_come_later() {
    for limit in ["NULL", "4"] {
        let db = Database::new();
        let mut a = db.node("a");
        a.run(&set_permits(limit));
        assert!(tries(&mut a, &of_four(1)));
        let heavy = enqueue(&db, "heavy", &share(&of_four(4)));
        let light = enqueue(&db, "light", &share(&of_four(1)));
        a.run(UNLOCK);
        let (mut heavy, _) = heavy.finish();
        assert_eq!(a.queue("x"), "light");
        heavy.run(UNLOCK);
        assert_eq!(light.text(), "t");
    }
}

#[test]
fn a_waiter_above_the_stored_limit_holds_back_nobody_and_keeps_its_place() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(&set_permits("2"));
    let heavy = enqueue(&db, "heavy", &share("weight => 3"));
    b.run("SELECT beehive_request('x', 'stored', shared => true, weight => 9)");
    assert!(tries(&mut a, "weight => 2"));
    let light = enqueue(&db, "light", &share("weight => 2"));
    a.run(UNLOCK);
    let (mut light, _) = light.finish();
    a.run(&set_permits("3"));
    assert!(!tries(&mut b, "weight => 1"));
    light.run(UNLOCK);
    assert_eq!(heavy.text(), "t");
}

#[test]
fn lowering_the_limit_below_the_first_waiter_lets_the_next_in() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(&set_permits("4"));
    assert!(tries(&mut a, "weight => 1"));
    let heavy = enqueue(&db, "heavy", &share("weight => 4"));
    let light = enqueue(&db, "light", &share("weight => 1"));
    a.run(&set_permits("3"));
    assert_eq!(light.text(), "t");
    a.run(&set_permits("6"));
    assert_eq!(heavy.text(), "t");
}

#[test]
fn expired_holds_are_taken_over_only_as_far_as_the_weight_needs() {
    let db = Database::new();
    let mut a = db.node("a");
    for (thread, weight) in [("old", 2), ("middle", 1), ("new", 1)] {
        let arguments = format!("{}, thread => '{thread}', lease => '1 ms'", of_four(weight));
        assert!(tries(&mut a, &arguments));
    }
    a.wait_for_expiry("x");
    assert!(tries(&mut db.node("b"), &of_four(3)));
    a.sees("x", "node, thread", "a|new\nb|NULL");
}

#[test]
fn an_open_transaction_that_changes_its_weight_counts_with_the_greater() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for (before, after) in [(1, 3), (3, 1)] {
        assert!(tries(&mut a, &of_four(before)));
        a.run(&format!("BEGIN; {UNLOCK}"));
        assert!(tries(&mut a, &of_four(after)));
        assert!(!tries(&mut b, &of_four(2)) && tries(&mut b, &of_four(1)));
        a.run(&format!("{UNLOCK}; COMMIT"));
        b.run(UNLOCK);
    }
}

#[test]
fn a_holder_renews_with_its_weight_and_cannot_raise_it() {
    let db = Database::new();
    let mut a = db.node("a");
    assert!(tries(&mut a, &of_four(2)) && tries(&mut a, &of_four(2)) && tries(&mut a, &of_four(1)));
    for if_held in ["renew", "reenter", "replace"] {
        let heavier = share(&format!("{}, if_held => '{if_held}'", of_four(3)));
        assert_hinted(&a.fails(&heavier, "55006"));
    }
    a.sees("x", "weight", "2");
}

#[test]
fn a_weight_that_can_never_be_granted_is_an_error() {
    let mut a = Database::new().node("a");
    for arguments in [
        "permits => 2, weight => 3",
        "permits => 2, weight => 0",
        "permits => 2, weight => NULL",
        "weight => 2",
    ] {
        for call in [
            "SELECT beehive_acquire",
            "SELECT beehive_request",
            "CALL beehive_lock",
        ] {
            a.fails(&format!("{call}('x', {arguments})"), "22023");
        }
    }
}

#[test]
fn a_deadlock_counts_permits_by_weight() {
    let db = Database::new();
    let [mut a, mut b, mut idle] = ["a", "b", "idle"].map(|node| db.node(node));
    assert!(tries(&mut a, &of_four(2)) && tries(&mut idle, &of_four(1)));
    b.takes("y");
    let calls = [
        a.block("SELECT beehive_acquire('y')"),
        b.spawn(&share(&of_four(3))),
    ];
    eventually("one fails", || calls.iter().any(|it| it.is_finished()));
    let [one, two] = calls;
    let (loser, winner) = if one.is_finished() {
        (one, two)
    } else {
        (two, one)
    };
    loser.fails("40P01").0.run("SELECT beehive_release_node()");
    winner.finish();
}

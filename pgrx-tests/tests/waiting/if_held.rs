//! Asking for a lock that the caller has already.

use crate::{ACQUIRE, TRY, UNLOCK, held_by_a};
use beehive_tests::{Inspect, enqueue};

const REENTER: &str = "SELECT beehive_acquire('x', if_held => 'reenter')";
const REPLACE: &str = "SELECT beehive_acquire('x', if_held => 'replace')";

#[test]
fn by_default_it_renews_and_does_not_count() {
    let (_, mut a) = held_by_a();
    let token = a.status("x", "token");
    assert_eq!(
        a.text("SELECT beehive_acquire('x', lease => '1 hour')"),
        token
    );
    assert_eq!(a.status("x", "hold_count, lease"), "1|01:00:00");
    a.run(UNLOCK);
    assert_eq!(a.status("x", "state"), "free");
}

#[test]
fn reenter_needs_as_many_unlocks_as_acquisitions() {
    let (db, mut a) = held_by_a();
    let token = a.status("x", "token");
    let b = enqueue(&db, "b", ACQUIRE);
    for _ in 0..2 {
        assert_eq!(a.text(REENTER), token);
    }
    for levels in [3, 2, 1] {
        assert_eq!(a.status("x", "node, hold_count"), format!("a|{levels}"));
        a.run(UNLOCK);
    }
    assert_eq!(b.text(), "t");
    a.fails(UNLOCK, "55000");
}

#[test]
fn a_release_gives_up_every_level() {
    let (db, mut a) = held_by_a();
    a.run(REENTER);
    assert!(a.is("SELECT beehive_release('x')"));
    assert!(db.node("b").is(TRY));
}

#[test]
fn a_rollback_takes_a_level_back() {
    let (_, mut a) = held_by_a();
    a.run(&format!(
        "BEGIN; {REENTER}; SAVEPOINT s; {REENTER}; ROLLBACK TO s; COMMIT"
    ));
    assert_eq!(a.status("x", "hold_count"), "2");
}

#[test]
fn refuse_gives_null_to_the_holder_alone() {
    let (_, mut a) = held_by_a();
    let before = a.status("x", "*");
    let refuse = "SELECT beehive_acquire('x', if_held => 'refuse') IS NULL";
    assert!(a.is(refuse));
    assert_eq!(a.status("x", "*"), before);
    a.run(UNLOCK);
    assert!(!a.is(refuse));
}

#[test]
fn replace_fences_out_the_earlier_process() {
    let (db, mut earlier) = held_by_a();
    let old = earlier.int(REENTER);
    let new = db.node("a").int(REPLACE);
    assert!(new > old);
    for function in ["renew", "unlock", "guard"] {
        earlier.fails(
            &format!("SELECT beehive_{function}('x', token => {old})"),
            "55000",
        );
    }
    assert_eq!(earlier.status("x", "token, hold_count"), format!("{new}|1"));
}

#[test]
fn the_holder_does_not_queue_behind_its_own_waiters() {
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", ACQUIRE);
    assert!(a.is(TRY));
    assert!(a.is(ACQUIRE));
    assert!(a.int(REPLACE) > 0);
    assert_eq!(a.queue("x"), "b");
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
}

#[test]
fn two_connections_of_one_holder_take_turns() {
    let (db, mut a) = held_by_a();
    a.run(&format!("BEGIN; {REENTER}"));
    let twin = db.node("a").block(REENTER);
    a.run("COMMIT");
    twin.finish();
    assert_eq!(a.status("x", "hold_count"), "3");
}

#[test]
fn a_retry_beside_the_blocked_original_gets_the_same_hold() {
    let (db, mut a) = held_by_a();
    let original = enqueue(&db, "b", "SELECT beehive_acquire('x')");
    let other = enqueue(&db, "c", ACQUIRE);
    let retry = db.node("b").block("SELECT beehive_acquire('x')");
    a.run(UNLOCK);
    assert_eq!(original.text(), retry.text());
    assert_eq!(a.status("x", "node, hold_count"), "b|1");
    db.node("b").run(UNLOCK);
    assert_eq!(other.text(), "t");
}

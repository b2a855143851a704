//! `beehive_unlock`, `beehive_release` and `beehive_release_node`.

use beehive_tests::{Database, Locks};

use crate::rivals;

const REENTER: &str = "SELECT beehive_acquire('x', if_held => 'reenter')";

#[test]
fn an_unlocked_lock_is_free_for_anyone() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    a.run("SELECT beehive_unlock('x')");
    b.sees("x", "state, node", "free|NULL");
    assert!(b.tries("x"));
}

#[test]
fn without_a_hold_unlock_fails_and_release_is_false() {
    let (mut a, mut b) = rivals();
    a.takes("held");
    a.takes_and_outlives("expired");
    a.run("SELECT beehive_create('free')");
    let before = a.all_locks();
    for name in ["held", "expired", "free", "missing"] {
        b.fails(&format!("SELECT beehive_unlock('{name}')"), "55000");
        b.gives(&format!("SELECT beehive_release('{name}')"), "f");
    }
    assert_eq!(a.all_locks(), before);
}

#[test]
fn unlock_gives_up_one_level() {
    let (mut a, mut b) = rivals();
    a.run(&format!("{REENTER} FROM generate_series(1, 3)"));
    for left in ["2", "1"] {
        a.run("SELECT beehive_unlock('x')");
        b.sees("x", "hold_count", left);
        assert!(!b.tries("x"));
    }
    a.run("SELECT beehive_unlock('x')");
    a.fails("SELECT beehive_unlock('x')", "55000");
    assert!(b.tries("x"));
}

#[test]
fn release_gives_up_every_level() {
    let (mut a, mut b) = rivals();
    a.run(&format!("{REENTER} FROM generate_series(1, 3)"));
    assert!(a.is("SELECT beehive_release('x')"));
    assert!(b.tries("x"));
}

#[test]
fn unlock_and_release_cancel_a_request() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    let queue = "SELECT node FROM beehive_requests";
    for (call, result) in [("beehive_unlock", ""), ("beehive_release", "t")] {
        b.run("SELECT beehive_request('x')");
        b.gives(queue, "b");
        b.gives(&format!("SELECT {call}('x')"), result);
        b.gives(queue, "");
    }
    b.sees("x", "state, node", "held|a");
}

#[test]
fn a_shared_holder_gives_up_only_its_own_hold() {
    let (mut a, mut b) = rivals();
    a.run("SELECT beehive_acquire('x', shared => true)");
    b.run("SELECT beehive_acquire('x', shared => true)");
    a.run("SELECT beehive_unlock('x')");
    a.sees("x", "state, node", "held|b");
    b.run("SELECT beehive_unlock('x')");
    a.sees("x", "state, node", "free|NULL");
}

#[test]
fn release_node_frees_the_holds_of_every_thread_and_no_others() {
    let (mut a, mut b) = rivals();
    a.takes("plain");
    a.takes_and_outlives("expired");
    a.run("SELECT beehive_try_acquire('threaded', thread => 't')");
    a.run(&format!("{REENTER} FROM generate_series(1, 2)"));
    b.run("SELECT beehive_try_acquire(node, node) FROM unnest('{b,A,aa}'::text[]) node");
    a.gives("SELECT beehive_release_node()", "4");
    a.gives(
        "SELECT node FROM beehive_locks WHERE state <> 'free' ORDER BY node",
        "A\naa\nb",
    );
}

#[test]
fn release_node_cancels_requests() {
    let (mut a, mut b) = rivals();
    b.takes("x");
    a.run("SELECT beehive_request('x'), beehive_request('x', thread => 't')");
    b.run("SELECT beehive_release_node('a')");
    b.gives("SELECT node FROM beehive_requests", "");
    b.sees("x", "node", "b");
}

#[test]
fn release_node_spares_what_the_node_has_lost() {
    let (mut a, mut b) = rivals();
    a.takes_and_outlives("x");
    b.takes("x");
    a.gives("SELECT beehive_release_node()", "0");
    assert!(b.is("SELECT beehive_is_held('x')"));
}

#[test]
fn release_node_frees_thousands_including_this_transactions() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_try_acquire('old-' || n) FROM generate_series(1, 3000) n");
    a.run("BEGIN; SELECT beehive_try_acquire('new-' || n) FROM generate_series(1, 1000) n");
    a.gives("SELECT beehive_release_node(); COMMIT", "4000");
    a.gives(
        "SELECT state, count(*) FROM beehive_locks GROUP BY state",
        "free|4000",
    );
}

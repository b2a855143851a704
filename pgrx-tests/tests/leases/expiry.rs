//! What becomes of a hold that is past its lease.

use beehive_tests::{Database, Locks, assert_mentions, eventually, output_of};

use crate::rivals;

#[test]
fn an_expired_hold_is_not_live() {
    let mut a = Database::new().node("a");
    let token = a.takes_and_outlives("x");
    a.gives("SELECT beehive_is_held('x'), beehive_token('x')", "f|NULL");
    a.sees("x", "state, node, token", &format!("expired|a|{token}"));
}

#[test]
fn anyone_may_take_an_expired_hold() {
    let (mut a, mut b) = rivals();
    let lost = a.takes_and_outlives("x");
    assert!(b.takes("x") > lost);
    a.sees("x", "state, node", "held|b");
}

#[test]
fn nobody_takes_a_hold_before_its_expiry() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    let expiry = a.text("SELECT beehive_renew('x', lease => '300 ms')");
    b.wait_until("SELECT beehive_try_acquire('x')");
    b.sees("x", &format!("acquired_at >= '{expiry}'"), "t");
}

#[test]
fn until_it_is_taken_an_expired_hold_is_its_holders_to_renew() {
    let (mut a, mut b) = rivals();
    for call in ["beehive_renew", "beehive_try_acquire"] {
        let token = a.takes_and_outlives(call);
        a.run(&format!("SELECT {call}('{call}', lease => '1 hour')"));
        a.sees(call, "state, token", &format!("held|{token}"));
        assert!(!b.tries(call));
    }
}

#[test]
fn until_it_is_taken_an_expired_hold_is_its_holders_to_give_up() {
    let mut a = Database::new().node("a");
    for call in ["beehive_unlock", "beehive_release"] {
        a.takes_and_outlives(call);
        a.run(&format!("SELECT {call}('{call}')"));
        a.sees(call, "state", "free");
    }
}

#[test]
fn a_late_holder_cannot_touch_its_successors_hold() {
    let (mut a, mut b) = rivals();
    let token = a.takes_and_outlives("x");
    b.takes("x");
    let before = b.all_locks();
    a.fails("SELECT beehive_unlock('x')", "55000");
    a.fails("SELECT beehive_renew('x')", "55000");
    a.fails(
        &format!("SELECT beehive_unlock('x', token => {token})"),
        "55000",
    );
    assert!(!a.is("SELECT beehive_release('x')"));
    assert!(!a.tries("x"));
    assert_eq!(b.all_locks(), before);
}

#[test]
fn a_lost_hold_does_not_come_back_when_the_successor_leaves() {
    let (mut a, mut b) = rivals();
    let lost = a.takes_and_outlives("x");
    b.run("SELECT beehive_try_acquire('x'), beehive_unlock('x')");
    a.fails("SELECT beehive_renew('x')", "55000");
    assert!(a.takes("x") > lost);
}

#[test]
fn an_exclusive_takeover_ends_every_expired_shared_hold() {
    let mut a = Database::new().node("a");
    a.run(
        "SELECT beehive_acquire('x', 'reader-' || n, shared => true) FROM generate_series(1, 3) n;
         SELECT beehive_renew('x', 'reader-' || n, lease => '1 ms') FROM generate_series(1, 2) n",
    );
    a.wait_until("SELECT count(*) = 2 FROM beehive_locks WHERE state = 'expired'");
    assert!(!a.tries("x"));
    a.run("SELECT beehive_renew('x', 'reader-3', lease => '1 ms')");
    a.wait_until("SELECT beehive_try_acquire('x')");
    a.sees("x", "node", "a");
    a.fails("SELECT beehive_renew('x', 'reader-1')", "55000");
}

#[test]
fn two_psql_processes_hand_a_lock_over() {
    let db = Database::new();
    let psql = |sql: &str| output_of(db.psql().args(["--command", sql]));
    assert_eq!(psql("SELECT beehive_try_acquire('x', 'web-1')"), "t");
    assert_eq!(psql("SELECT beehive_try_acquire('x', 'web-2')"), "f");
    psql("SELECT beehive_renew('x', 'web-1', lease => '1 ms')");
    eventually("web-2 takes over", || {
        psql("SELECT beehive_try_acquire('x', 'web-2')") == "t"
    });

    let mut late = db.psql();
    late.args(["--set=VERBOSITY=verbose", "--command"]);
    let output = late.arg("SELECT beehive_unlock('x', 'web-1')").output();
    let stderr = String::from_utf8(output.expect("psql runs").stderr).expect("UTF-8");
    assert_mentions(stderr.as_str(), &["55000", "web-2"]);
}

//! Calls are part of the caller's transaction, and a try never waits for another's.
//!
//! These tests run on one thread, so a call that waited for the open transaction would never end.

use beehive_tests::{Conn, Database, Locks, eventually};

use crate::rivals;

/// Rivals that may sit in a transaction for longer than a lease without being evicted.
fn patient_rivals() -> (Conn, Conn) {
    let (mut a, mut b) = rivals();
    a.run("SET beehive.evict_stalled = off");
    b.run("SET beehive.evict_stalled = off");
    (a, b)
}

#[test]
fn an_uncommitted_grant_keeps_others_out_until_it_is_rolled_back() {
    let (mut a, mut b) = rivals();
    a.run("SELECT beehive_create('free')");
    a.run("SELECT beehive_try_acquire('expired', 'gone', lease => '1 ms')");
    a.wait_until("SELECT state = 'expired' FROM beehive_status('expired')");
    for name in ["new", "free", "expired"] {
        a.run("BEGIN");
        a.takes(name);
        assert!(!b.tries(name), "{name}");
        a.run("ROLLBACK");
        assert!(b.tries(name), "{name}");
    }
}

#[test]
fn a_grant_outlasts_its_commit() {
    let (mut a, mut b) = rivals();
    a.run("BEGIN");
    let token = a.takes("x");
    a.run("COMMIT");
    assert!(!b.tries("x"));
    b.sees("x", "state, token", &format!("held|{token}"));
}

#[test]
fn rollback_undoes_every_call() {
    let mut a = Database::new().node("a");
    a.takes("held");
    a.takes_and_outlives("expired");
    let before = a.all_locks();
    for call in [
        "beehive_create('new')",
        "beehive_try_acquire('new')",
        "beehive_try_acquire('held', description => 'changed')",
        "beehive_try_acquire('expired', 'b')",
        "beehive_acquire('held', if_held => 'reenter')",
        "beehive_acquire('held', if_held => 'replace')",
        "beehive_renew('held', lease => '1 ms')",
        "beehive_renew('expired', lease => '1 hour')",
        "beehive_unlock('held')",
        "beehive_release('held')",
        "beehive_release_node()",
    ] {
        a.run(&format!("BEGIN; SELECT {call}"));
        assert_ne!(a.all_locks(), before, "{call}");
        a.run("ROLLBACK");
        assert_eq!(a.all_locks(), before, "{call}");
    }
}

#[test]
fn an_unlock_takes_effect_with_the_work_that_it_protects() {
    let (mut a, mut b) = rivals();
    a.run("CREATE TABLE work (done text)");
    for call in ["unlock('x')", "release('x')", "release_node()"] {
        a.takes("x");
        a.run(&format!(
            "BEGIN; SELECT beehive_{call}; INSERT INTO work VALUES ('yes')"
        ));
        assert!(!b.tries("x"), "{call}");
        a.run("COMMIT");
        assert!(b.tries("x"), "{call}");
        b.gives("DELETE FROM work RETURNING done", "yes");
        b.run("SELECT beehive_unlock('x')");
    }
}

#[test]
fn a_lock_taken_and_unlocked_in_one_transaction_is_kept_until_it_ends() {
    let (mut a, mut b) = rivals();
    for _new_then_free in 0..2 {
        a.run("BEGIN; SELECT beehive_try_acquire('x'), beehive_unlock('x')");
        assert!(!b.tries("x"));
        a.run("COMMIT");
        b.sees("x", "state", "free");
    }
    assert!(b.tries("x"));
}

#[test]
fn an_uncommitted_change_to_an_expired_hold_counts_as_live() {
    let (mut a, mut b) = patient_rivals();
    for call in ["beehive_renew", "beehive_try_acquire", "beehive_unlock"] {
        a.takes_and_outlives(call);
        a.run(&format!("BEGIN; SELECT {call}('{call}'), pg_sleep(0.005)"));
        assert!(!b.tries(call), "{call}");
        a.run("ROLLBACK");
        assert!(b.tries(call), "{call}");
    }
}

#[test]
fn an_uncommitted_grant_counts_as_live_past_its_lease() {
    let (mut a, mut b) = patient_rivals();
    a.run("BEGIN; SELECT beehive_try_acquire('x', lease => '1 ms'), pg_sleep(0.005)");
    assert!(!b.tries("x"));
    a.run("COMMIT");
    assert!(b.tries("x"));
}

#[test]
fn a_holder_gets_its_expired_hold_back_when_the_takeover_is_rolled_back() {
    let (mut a, mut b) = rivals();
    let token = a.takes_and_outlives("x");
    b.run("BEGIN; SELECT beehive_try_acquire('x')");
    a.gives(
        "SELECT beehive_try_acquire('x'), beehive_is_held('x')",
        "f|f",
    );
    b.run("ROLLBACK");
    a.run("SELECT beehive_renew('x', lease => '1 hour')");
    a.sees("x", "state, token", &format!("held|{token}"));
}

#[test]
fn a_renewal_never_succeeds_under_a_takeover_that_commits() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_and_outlives("x");
    b.run("BEGIN; SELECT beehive_try_acquire('x')");
    let pid = a.pid();
    let renewal = a.spawn("SELECT beehive_renew('x', lease => '1 hour')");
    // It may fail at once or wait for the outcome.
    let waits = format!("SELECT wait_event_type = 'Extension' FROM pg_stat_get_activity({pid})");
    let mut observer = db.connect();
    eventually("the renewal has been tried", || {
        renewal.is_finished() || observer.text(&waits) == "t"
    });
    b.run("COMMIT");
    renewal.fails("55000");
    b.sees("x", "state, node", "held|b");
}

#[test]
fn a_failed_transaction_holds_nothing_even_before_its_rollback() {
    let (mut a, mut b) = rivals();
    a.run("BEGIN; SELECT beehive_try_acquire('x')");
    a.fails("SELECT 1 / 0", "22012");
    assert!(b.tries("x"));
}

#[test]
fn a_commit_that_fails_grants_nothing() {
    let (mut a, mut b) = rivals();
    a.run("CREATE TABLE t (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    a.run("BEGIN; SELECT beehive_try_acquire('x'); INSERT INTO t VALUES (1), (1)");
    a.fails("COMMIT", "23505");
    assert!(b.tries("x"));
}

#[test]
fn a_connection_that_closes_takes_its_uncommitted_grant_along() {
    let (mut a, mut b) = rivals();
    a.run("BEGIN; SELECT beehive_try_acquire('x')");
    drop(a);
    b.wait_until("SELECT beehive_try_acquire('x')");
}

#[test]
fn an_uncommitted_create_refuses_nobody() {
    let (mut a, mut b) = rivals();
    for (name, end) in [("x", "COMMIT"), ("y", "ROLLBACK")] {
        a.run(&format!("BEGIN; SELECT beehive_create('{name}')"));
        assert!(b.tries(name));
        a.run(end);
        a.sees(name, "state, node", "held|b");
        assert!(!a.tries(name));
        b.run(&format!("SELECT beehive_unlock('{name}')"));
        a.sees(name, "state", "free");
    }
}

#[test]
fn create_does_not_wait_for_an_uncommitted_lock() {
    let (mut a, mut b) = rivals();
    a.run("BEGIN; SELECT beehive_create('created'), beehive_try_acquire('taken')");
    b.gives(
        "SELECT beehive_create('created'), beehive_create('taken')",
        "f|f",
    );
    a.run("COMMIT");
    b.gives(
        "SELECT name, state FROM beehive_locks ORDER BY name",
        "created|free\ntaken|held",
    );
}

#[test]
fn an_open_transaction_keeps_nobody_from_other_locks() {
    let (mut a, mut b) = rivals();
    a.run("BEGIN; SELECT beehive_try_acquire('a-' || n) FROM generate_series(1, 2000) n");
    b.gives(
        "SELECT bool_and(beehive_try_acquire('b-' || n)), bool_or(beehive_try_acquire('a-' || n))
         FROM generate_series(1, 2000) n",
        "t|f",
    );
}

#[test]
fn a_transaction_that_took_a_lock_cannot_be_prepared() {
    let (mut a, mut b) = rivals();
    a.run("BEGIN; SELECT beehive_try_acquire('x')");
    a.fails("PREPARE TRANSACTION 'with a grant'", "0A000");
    assert!(b.tries("x"));
    a.run("BEGIN; SELECT beehive_is_held('x'); PREPARE TRANSACTION 'with a read'");
    a.run("COMMIT PREPARED 'with a read'");
}

#[test]
fn a_taker_is_not_evicted_by_the_lease_of_the_hold_that_it_took_over() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    db.node("gone").takes_and_outlives("x");
    a.run("BEGIN; SELECT beehive_try_acquire('x', lease => '1 hour')");
    for _ in 0..3 {
        b.gives("SELECT beehive_try_acquire('x') FROM pg_sleep(0.05)", "f");
    }
    a.run("COMMIT");
}

#[test]
fn a_row_lock_on_the_lock_table_is_not_taken_for_a_deletion() {
    const ROWS: &str = "SELECT FROM beehive_private.entries";
    for locking in [
        format!("{ROWS} FOR SHARE"),
        // Two parts of a transaction lock a row together through a MultiXactId.
        format!("{ROWS} FOR SHARE; SAVEPOINT s; {ROWS} FOR UPDATE"),
    ] {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        a.run(&format!("BEGIN; SELECT beehive_create('x'); {locking}"));
        assert!(!b.is("SELECT beehive_create('x')"), "{locking}");
    }
}

//! What wakes a waiter, and what does not.

use std::time::Instant;

use beehive_tests::{Database, Inspect, enqueue, eventually, process_status};

use crate::{ACQUIRE, TRY, UNLOCK, held_by_a};

/// A waiter that nobody wakes gets the lock too, but only at its first recheck, after `RECHECK`.
/// On a loaded machine a wake-up may take as long, so one attempt that is quicker is the proof.
#[test]
fn every_way_of_freeing_a_lock_wakes_the_waiter() {
    const RECHECK: &str = "800 ms";
    for free in [
        UNLOCK,
        "SELECT beehive_release('x')",
        "SELECT beehive_release_node()",
        "SELECT beehive_force_unlock('x')",
        "SELECT beehive_renew('x', lease => '1 ms')",
    ] {
        eventually(&format!("the waiter is woken by {free}"), || {
            let (db, mut a) = held_by_a();
            let b = enqueue(&db, "b", ACQUIRE);
            let asked = a.text("SELECT requested_at FROM beehive_requests");
            a.run(free);
            assert_eq!(b.text(), "t", "{free}");
            a.status("x", &format!("acquired_at - '{asked}' < '{RECHECK}'")) == "t"
        });
    }
}

#[test]
fn the_waiter_sees_the_work_that_committed_with_the_unlock() {
    let (db, mut a) = held_by_a();
    a.run("CREATE TABLE work ()");
    let b = enqueue(&db, "b", &format!("{ACQUIRE}; SELECT count(*) FROM work"));
    a.run(&format!("BEGIN; {UNLOCK}"));
    a.outlast("100 ms");
    a.run("INSERT INTO work DEFAULT VALUES; COMMIT");
    assert_eq!(b.text(), "1");
}

#[test]
fn a_rolled_back_unlock_serves_nobody() {
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", ACQUIRE);
    a.run(&format!("BEGIN; {UNLOCK}; ROLLBACK"));
    a.run(&format!(
        "BEGIN; SAVEPOINT s; {UNLOCK}; ROLLBACK TO s; COMMIT"
    ));
    a.outlast("100 ms");
    assert_eq!((a.holders("x"), a.queue("x")), ("a".into(), "b".into()));
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
}

#[test]
fn every_way_of_undoing_a_grant_serves_the_waiter() {
    for undo in [
        "ROLLBACK",
        "ROLLBACK TO s",
        "SELECT 1 / 0",
        "SELECT pg_terminate_backend(pg_backend_pid())",
    ] {
        let db = Database::new();
        let mut a = db.node("a");
        assert!(a.is(&format!("BEGIN; SAVEPOINT s; {TRY}")));
        let b = enqueue(&db, "b", ACQUIRE);
        assert_eq!(a.try_rows(undo).is_ok(), undo.starts_with("ROLLBACK"));
        assert_eq!(b.text(), "t", "{undo}");
    }
}

#[test]
fn a_grant_that_is_rolled_back_after_a_wait_goes_to_the_next_waiter() {
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", &format!("BEGIN; {ACQUIRE}"));
    let c = enqueue(&db, "c", ACQUIRE);
    a.run(UNLOCK);
    let (mut b, _) = b.finish();
    assert_eq!(a.queue("x"), "c");
    b.run("ROLLBACK");
    assert_eq!(c.text(), "t");
}

#[test]
fn an_expiry_serves_the_waiter_and_no_sooner() {
    let (db, mut a) = held_by_a();
    let expiry = a.text("SELECT beehive_renew('x', lease => '300 ms')");
    assert!(db.node("b").is(ACQUIRE));
    assert_eq!(
        a.status("x", &format!("node, acquired_at >= '{expiry}'")),
        "b|t"
    );
    a.fails(UNLOCK, "55000");
}

#[test]
fn a_renewal_puts_off_the_expiry_that_a_waiter_sleeps_for() {
    let (db, mut a) = held_by_a();
    a.run("SELECT beehive_renew('x', lease => '3 s')");
    let b = enqueue(&db, "b", ACQUIRE);
    let expiry = a.text("SELECT beehive_renew('x', lease => '3.5 s')");
    assert_eq!(b.text(), "t");
    assert_eq!(a.status("x", &format!("acquired_at >= '{expiry}'")), "t");
}

#[test]
fn waiters_that_never_unlock_follow_each_other_by_expiry() {
    let (db, mut a) = held_by_a();
    let waiters = ["b", "c", "d"]
        .map(|node| enqueue(&db, node, "SELECT beehive_acquire('x', lease => '50 ms')"));
    a.run(UNLOCK);
    let tokens = waiters.map(|waiter| waiter.text().parse::<i64>().unwrap());
    assert!(
        tokens.is_sorted_by(|earlier, later| earlier < later),
        "{tokens:?}"
    );
}

#[test]
fn freeing_other_locks_does_not_wake_a_waiter() {
    const RELEASES: u128 = 2000;
    const SHORTEST_RECHECK_MS: u128 = 50;
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", ACQUIRE);
    let sleeps = || {
        process_status(b.pid(), "voluntary_ctxt_switches")
            .parse::<u128>()
            .unwrap()
    };
    let (before, started) = (sleeps(), Instant::now());
    for n in 0..RELEASES {
        a.run(&format!("SELECT beehive_acquire('other {n}')"));
        a.run(&format!("SELECT beehive_unlock('other {n}')"));
    }
    let woken = sleeps() - before;
    let rechecks = started.elapsed().as_millis() / SHORTEST_RECHECK_MS;
    assert!(woken < rechecks + RELEASES / 20, "woken {woken} times");
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
}

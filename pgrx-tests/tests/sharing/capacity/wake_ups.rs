//! Waiters are woken when there is room for them.

use beehive_tests::{Database, enqueue, eventually};

use super::{UNLOCK, set_permits, share, tries};

/// A waiter that nobody wakes gets the lock too, but only at its first recheck, which is later than
/// this. On a loaded machine a wake-up may take as long, so one attempt that is quicker is the proof.
const SOON: &str = "800 ms";

#[test]
fn the_last_waiter_is_woken_whoever_is_ahead_of_it() {
    // The limit, the weights of the waiters behind a holder of weight 1, and what makes room.
    for (limit, weights, change) in [
        ("1", &[1, 1, 1][..], set_permits("4")),
        ("0", &[1, 1], set_permits("3")),
        ("1", &[1], set_permits("NULL")),
        ("1", &[5, 1], UNLOCK.to_owned()),
        ("4", &[4, 1], set_permits("3")),
    ] {
        eventually(&format!("{change} wakes the last of {weights:?}"), || {
            let db = Database::new();
            let mut a = db.node("a");
            assert!(tries(&mut a, "weight => 1"));
            a.run(&set_permits(limit));
            let calls = (weights.iter().enumerate()).map(|(index, weight)| {
                enqueue(
                    &db,
                    &format!("n{index}"),
                    &share(&format!("weight => {weight}")),
                )
            });
            let mut calls = Vec::from_iter(calls);
            let asked = a.text("SELECT min(requested_at) FROM beehive_requests");
            a.run(&change);
            assert_eq!(calls.pop().unwrap().text(), "t");
            let is_soon = a.is(&format!(
                "SELECT max(acquired_at) - '{asked}' < '{SOON}' FROM beehive_status('x')"
            ));
            a.run(&set_permits("NULL"));
            calls.into_iter().for_each(|call| drop(call.finish()));
            is_soon
        });
    }
}

#[test]
fn a_downgrade_wakes_readers_and_the_last_readers_unlock_wakes_an_upgrade() {
    eventually("both are woken", || {
        let db = Database::new();
        let mut a = db.node("a");
        let began = a.text("SELECT beehive_try_acquire('x'); SELECT clock_timestamp()");
        let reader = enqueue(&db, "b", &share("weight => 1"));
        a.run("SELECT beehive_convert('x', shared => true)");
        let (mut b, _) = reader.finish();
        let upgrade = a.block("SELECT beehive_convert('x')");
        b.run(UNLOCK);
        upgrade.finish();
        b.is(&format!(
            "SELECT acquired_at - '{began}' < '{SOON}' FROM beehive_status('x')"
        ))
    });
}

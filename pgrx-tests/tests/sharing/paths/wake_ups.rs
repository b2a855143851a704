//! Waiters are woken across the levels of a tree.

use beehive_tests::{Database, Inspect, enqueue, eventually};

use super::{Paths, acquire};

/// A waiter that nobody wakes gets its path too, but only at its first recheck, which is later than
/// this. On a loaded machine a wake-up may take as long, so one attempt that is quicker is the proof.
const SOON: &str = "800 ms";

/// Whether the `awaited` paths, called for in this order, see the last granted soon after `free`.
fn is_woken(held: &str, awaited: &[&str], free: &str) -> bool {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes_path(held);
    let calls = (awaited.iter().enumerate())
        .map(|(index, path)| enqueue(&db, &format!("n{index}"), &acquire(path)));
    let mut calls = Vec::from_iter(calls);
    let asked = a.text("SELECT min(requested_at) FROM beehive_requests");
    a.run(&free.replace("$first", &calls[0].pid().to_string()));
    assert_eq!(calls.pop().unwrap().text(), "t");
    calls.into_iter().for_each(|call| drop(call.outcome()));
    let is_soon = format!("acquired_at - '{asked}' < '{SOON}'");
    a.status(awaited[awaited.len() - 1], &is_soon) == "t"
}

#[test]
fn the_end_of_a_path_wakes_those_above_at_and_below_it() {
    for awaited in [
        &["t"][..],
        &["t/1"],
        &["t/1/x"],
        &["t/1/x", "t/1/y", "t/1/z"],
    ] {
        for free in ["beehive_unlock('t/1')", "beehive_force_unlock('t/1')"] {
            eventually(&format!("{free} wakes {awaited:?}"), || {
                is_woken("t/1", awaited, &format!("SELECT {free}"))
            });
        }
    }
}

#[test]
fn a_waiter_that_gives_up_wakes_those_below_that_it_held_back() {
    for awaited in [["t", "t/2"], ["t/1", "t/1/y"]] {
        eventually(&format!("a cancel wakes {awaited:?}"), || {
            is_woken("t/1/x", &awaited, "SELECT pg_cancel_backend($first)")
        });
    }
}

//! Waiting for paths, in a blocked call or with a request.

use beehive_tests::{Database, Inspect, Locks, enqueue};

use super::{Paths, acquire, unlock};

#[test]
fn a_waiting_ancestor_holds_back_later_descendants_and_no_others() {
    for (ancestor, call) in [
        ("t", acquire("t")),
        ("t/1", acquire("t/1")),
        ("t/1", "SELECT beehive_acquire('t/1') > 0".to_owned()),
    ] {
        let db = Database::new();
        let (mut a, mut c) = (db.node("a"), db.node("c"));
        a.takes_path("t/1/x");
        let above = enqueue(&db, "above", &call);
        assert!(!c.tries_path("t/1/y"));
        assert_eq!(c.could_take("t/2"), ancestor != "t");
        let below = enqueue(&db, "below", &acquire("t/1/y"));
        a.run(&unlock("t/1/x"));
        let (mut above, _) = above.finish();
        assert_eq!(a.holders("t/1/y"), "");
        above.run(&unlock(ancestor));
        assert_eq!(below.text(), "t");
    }
}

#[test]
fn related_paths_are_served_in_the_order_of_their_calls() {
    let paths = ["t/1/x", "t", "t/1", "t/1/x/y", "t/1", "t/1/x"];
    for first in ["t", "t/1/x/y"] {
        let db = Database::new();
        let mut a = db.node("a");
        a.takes_path(first);
        let calls = (paths.iter().enumerate())
            .map(|(index, path)| enqueue(&db, &format!("n{index}"), &acquire(path)));
        let calls = Vec::from_iter(calls);
        a.run(&unlock(first));
        for (index, (call, path)) in calls.into_iter().zip(paths).enumerate() {
            let (mut holder, _) = call.finish();
            a.gives("SELECT node FROM beehive_held_locks", &format!("n{index}"));
            holder.run(&unlock(path));
        }
    }
}

#[test]
fn the_descendants_that_wait_for_an_ancestor_enter_together() {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes("t");
    let calls = ["1", "2", "3"].map(|n| enqueue(&db, n, &acquire(&format!("t/{n}"))));
    a.gives(
        "SELECT name, position, node FROM beehive_requests ORDER BY name",
        "t/1|1|1\nt/2|1|2\nt/3|1|3",
    );
    a.run(&unlock("t"));
    assert_eq!(calls.map(|call| call.text()), ["t"; 3]);
}

#[test]
fn a_call_that_gives_up_has_nothing_even_while_its_transaction_stays_open() {
    let db = Database::new();
    let (mut a, mut b, mut c) = (db.node("a"), db.node("b"), db.node("c"));
    for held in ["t", "t/1/x", "t/1/x/y"] {
        a.takes_path(held);
        b.gives(
            "BEGIN; SELECT beehive_acquire_path('t/1/x', wait => '30 ms')",
            "NULL",
        );
        a.run(&unlock(held));
        assert!(c.could_take("t") && c.could_take("t/1/x"), "{held}");
        b.run("COMMIT");
        b.gives("SELECT count(*) FROM beehive_requests", "0");
        assert_eq!(b.intents(), 0);
    }
}

#[test]
fn a_waiter_that_is_cancelled_or_dies_lets_those_behind_it_in() {
    for end in ["pg_cancel_backend", "pg_terminate_backend"] {
        let db = Database::new();
        let mut a = db.node("a");
        a.takes_path("t/1/x");
        let above = enqueue(&db, "above", &acquire("t/1"));
        let below = enqueue(&db, "below", &acquire("t/1/y"));
        a.run(&format!("SELECT {end}({})", above.pid()));
        assert_eq!(below.text(), "t");
        assert!(above.outcome().1.is_err());
    }
}

#[test]
fn a_refused_try_writes_nothing() {
    let db = Database::new();
    db.node("a").takes_path("t/1/x");
    let mut b = db.node("b");
    b.run("BEGIN");
    assert!(!b.tries_path("t/1") && !b.tries_path("t/1/x") && !b.tries_path("t/1/x/y"));
    b.gives("SELECT pg_current_xact_id_if_assigned()", "NULL");
}

#[test]
fn a_holder_takes_related_paths_ahead_of_those_who_wait_for_it() {
    for (held, awaited, next) in [
        ("t/1/x", "t/1", "t/1/y"),
        ("t/1/x", "t/1", "t/1"),
        ("t/1", "t/1/x", "t/1/x"),
        ("t/1", "t/1/x", "t/1/x/y"),
        ("t/1", "t", "t/1/x"),
    ] {
        let db = Database::new();
        let mut a = db.node("a");
        a.takes_path(held);
        let waiting = enqueue(&db, "b", &acquire(awaited));
        assert!(a.tries_path(next), "{held}, {awaited}, {next}");
        a.run("SELECT beehive_release_node()");
        assert_eq!(waiting.text(), "t");
    }
}

#[test]
fn callers_with_two_paths_each_can_deadlock_and_one_is_told() {
    for (first, second) in [("t/1/x", "t/1"), ("t/1", "t/1/x")] {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        let other = |path: &str| path.replace('t', "u");
        a.takes_path(first);
        b.takes_path(&other(first));
        let calls = [a.block(&acquire(&other(second))), b.spawn(&acquire(second))];
        beehive_tests::eventually("one fails", || calls.iter().any(|it| it.is_finished()));
        let [one, two] = calls;
        let (loser, winner) = if one.is_finished() {
            (one, two)
        } else {
            (two, one)
        };
        let (mut loser, _) = loser.fails("40P01");
        loser.run("SELECT beehive_release_node()");
        assert_eq!(winner.text(), "t");
    }
}

/// `t` has no row: only the call that waits below it keeps `above` waiting.
#[test]
fn a_deadlock_through_a_call_that_waits_for_a_path_is_found() {
    let db = Database::new();
    let mut holder = db.node("holder");
    holder.takes("t/1");
    db.node("above").takes("z");
    let calls = [
        enqueue(&db, "below", &acquire("t/1/x")),
        enqueue(&db, "above", "SELECT beehive_acquire('t')"),
        holder.spawn("SELECT beehive_acquire('z')"),
    ];
    beehive_tests::eventually("one fails", || calls.iter().any(|it| it.is_finished()));
    let mut admin = db.connect();
    admin.run("SELECT beehive_release_node(node) FROM unnest('{holder,above}'::text[]) AS node");
    admin.run("SELECT pg_cancel_backend(pid) FROM beehive_requests");
    let errors = calls.map(|call| call.outcome().1.err());
    let mut codes = errors.iter().flatten().filter_map(|error| error.code());
    assert!(codes.any(|code| code.code() == "40P01"), "{errors:?}");
}

#[test]
fn a_call_that_waits_for_a_path_is_listed_once_and_has_no_transaction_id() {
    for held in ["t", "t/1", "t/1/x"] {
        let db = Database::new();
        let mut a = db.node("a");
        a.takes_path(held);
        let call = enqueue(&db, "b", &acquire("t/1"));
        a.gives(
            "SELECT name, node, backend_xid FROM beehive_requests JOIN pg_stat_activity USING (pid)",
            "t/1|b|NULL",
        );
        a.run(&unlock(held));
        assert_eq!(call.text(), "t");
    }
}

#[test]
fn a_request_keeps_its_place_at_every_level_between_calls() {
    for take_up in [
        "SELECT beehive_acquire_path('t/1', wait => '0') > 0",
        "SELECT beehive_await('t/1', wait => '0') > 0",
    ] {
        let db = Database::new();
        let (mut a, mut c) = (db.node("a"), db.node("c"));
        a.takes("t");
        let request = "SELECT beehive_request_path('t/1', lease => '1 hour', description => 'why')";
        db.node("b").run(request);
        c.run("SELECT beehive_request_path('t/1/x')");
        let mut b = db.node("b");
        b.run(request);
        b.gives(take_up, "NULL");
        b.gives("SELECT beehive_await('t/1', wait => '20 ms')", "NULL");
        a.run(&unlock("t"));
        assert!(!a.tries("t") && !a.tries_path("t/1") && !c.tries_path("t/1/x"));
        assert!(a.could_take("t/2"));
        b.gives(take_up, "t");
        b.sees("t/1", "lease, description, is_path", "01:00:00|why|t");
        assert!(!a.tries("t"));
        b.run(&unlock("t/1"));
        c.takes_path("t/1/x");
        assert_eq!(c.intents(), 2);
    }
}

#[test]
fn a_request_that_is_cancelled_or_has_expired_holds_back_nobody() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_request_path('t/1/x'), beehive_release('t/1/x')");
    assert_eq!(a.intents(), 0);
    a.run("SELECT beehive_request_path('t/1/x', lease => '1 ms')");
    a.wait_for_queue("t/1/x", "");
    b.takes("t");
    assert_eq!(a.intents(), 0);
    a.fails("SELECT beehive_await('t/1/x')", "55000");
}

#[test]
fn a_request_that_is_withdrawn_while_it_is_awaited_is_not_granted() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_path("t/1");
    b.run("SELECT beehive_request_path('t/1')");
    let call = b.block("SELECT beehive_await('t/1')");
    a.run("SELECT beehive_release_node('b'), beehive_unlock('t/1')");
    call.fails("55000");
}

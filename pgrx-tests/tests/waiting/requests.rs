//! `beehive_request`, `beehive_await` and the view `beehive_requests`.

use beehive_tests::{Database, Inspect, Locks, enqueue, user};

use crate::{ACQUIRE, AWAIT, REQUEST, SHARE, TRY, UNLOCK, held_by_a};

#[test]
fn a_request_outlives_its_connection_and_the_lock_is_kept_for_it() {
    let (db, mut a) = held_by_a();
    let mut first = db.node("b");
    first.run(
        "SELECT beehive_request('x', lease => '7 min', description => 'why', metadata => '1')",
    );
    let pid = first.pid();
    drop(first);
    a.wait_for_exit(pid);
    a.run(UNLOCK);
    assert!(!a.is(TRY));
    let token = db.node("b").int("SELECT beehive_await('x', wait => '0')");
    assert_eq!(
        a.status("x", "node, token, lease, description, metadata"),
        format!("b|{token}|00:07:00|why|1")
    );
    assert_eq!(a.queue("x"), "");
}

#[test]
fn a_request_for_a_new_lock_keeps_others_out() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(REQUEST);
    assert!(!db.node("b").is(TRY));
    assert!(a.is(AWAIT));
}

#[test]
fn an_await_blocks_until_the_turn_comes() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(REQUEST);
    let b = b.block(AWAIT);
    assert_eq!(
        a.queue("x"),
        "b",
        "the request and its waiter are one place"
    );
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
    assert_eq!(a.holders("x"), "b");
}

#[test]
fn asking_again_or_awaiting_in_vain_keeps_the_place() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(REQUEST);
    db.node("c").run(REQUEST);
    for call in [
        REQUEST,
        "SELECT beehive_await('x', wait => '0')",
        "SELECT beehive_await('x', wait => '20 ms')",
        TRY,
    ] {
        b.run(call);
        assert_eq!(
            (a.holders("x"), a.queue("x")),
            ("a".into(), "b c".into()),
            "{call}"
        );
    }
    b.fails(&format!("SET lock_timeout = 20; {AWAIT}"), "55P03");
    assert_eq!(a.queue("x"), "b c");
}

#[test]
fn asking_again_renews_the_request() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run("SELECT beehive_request('x', lease => '100 ms'); SELECT beehive_request('x', lease => '1 min')");
    a.outlast("200 ms");
    assert_eq!(a.queue("x"), "b");
}

#[test]
fn an_await_keeps_the_request_alive() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run("SELECT beehive_request('x', lease => '2 s')");
    let b = b.block("SELECT beehive_await('x')");
    let c = enqueue(&db, "c", "SELECT beehive_acquire('x')");
    a.outlast("2.5 s");
    assert_eq!(a.queue("x"), "b c");
    a.run(UNLOCK);
    assert!(b.text().parse::<i64>().unwrap() < c.text().parse().unwrap());
}

#[test]
fn an_await_that_passes_leaves_the_request_alive() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run("SELECT beehive_request('x', lease => '2 s')");
    assert!(b.is("SELECT beehive_await('x', wait => '2.2 s') IS NULL"));
    assert_eq!(a.queue("x"), "b");
}

#[test]
fn retrying_after_the_grant_gives_the_same_token() {
    let (_, mut a) = held_by_a();
    let token = a.status("x", "token");
    a.run(REQUEST);
    assert_eq!(a.text("SELECT beehive_await('x')"), token);
    assert_eq!(a.queue("x"), "");
    a.run(UNLOCK);
    assert_eq!(a.status("x", "state"), "free");
}

#[test]
fn an_await_needs_a_request_or_a_hold() {
    let (db, _) = held_by_a();
    let mut b = db.node("b");
    b.fails(AWAIT, "55000");
    b.fails("SELECT beehive_await('unknown')", "55000");
    b.run(REQUEST);
    b.fails("SELECT beehive_await('x', thread => 'other')", "55000");
}

#[test]
fn a_request_is_not_a_hold() {
    let (db, _) = held_by_a();
    let mut b = db.node("b");
    b.run(REQUEST);
    assert_eq!(
        b.text("SELECT beehive_is_held('x'), beehive_token('x')"),
        "f|NULL"
    );
    b.fails("SELECT beehive_renew('x')", "55000");
    b.fails("SELECT beehive_guard('x')", "55000");
}

#[test]
fn cancelling_a_request_whose_turn_it_is_passes_the_lock_on() {
    for cancel in [
        UNLOCK,
        "SELECT beehive_release('x')",
        "SELECT beehive_release_node()",
    ] {
        let (db, mut a) = held_by_a();
        let mut b = db.node("b");
        b.run(REQUEST);
        let c = enqueue(&db, "c", ACQUIRE);
        a.run(UNLOCK);
        assert_eq!(a.queue("x"), "b c");
        b.run(cancel);
        assert_eq!(c.text(), "t", "{cancel}");
        b.fails(AWAIT, "55000");
    }
}

#[test]
fn cancelling_a_request_ends_its_await_on_another_connection() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(REQUEST);
    let awaiting = db.node("b").block(AWAIT);
    b.run(UNLOCK);
    awaiting.fails("55000");
    assert_eq!(a.queue("x"), "");
}

#[test]
fn an_abandoned_request_expires_and_the_next_waiter_is_served() {
    let (db, mut a) = held_by_a();
    let (mut b, asked) = (db.node("b"), a.now());
    b.run("SELECT beehive_request('x', lease => '500 ms')");
    a.run(UNLOCK);
    assert!(db.node("c").is(ACQUIRE));
    assert!(a.is(&format!("SELECT clock_timestamp() - '{asked}' >= '500 ms'")));
    assert_eq!(a.queue("x"), "");
    b.fails("SELECT beehive_await('x', wait => '0')", "55000");
}

#[test]
fn a_rollback_undoes_a_request_and_its_cancellation() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(&format!("BEGIN; {REQUEST}; ROLLBACK"));
    assert_eq!(a.queue("x"), "");
    b.run(REQUEST);
    a.run(UNLOCK);
    b.run(&format!("BEGIN; {UNLOCK}"));
    assert!(!a.is(TRY));
    b.run("ROLLBACK");
    assert_eq!(a.queue("x"), "b");
}

#[test]
fn a_rolled_back_await_puts_the_request_back_at_the_head() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(REQUEST);
    db.node("c").run(REQUEST);
    a.run(UNLOCK);
    assert!(b.is(&format!("BEGIN; {AWAIT}; ROLLBACK")));
    assert_eq!(a.queue("x"), "b c");
}

#[test]
fn the_view_lists_requests_and_blocked_callers_in_order() {
    let (db, mut a) = held_by_a();
    db.node("b")
        .run("SELECT beehive_request('x', thread => 't')");
    let _c = enqueue(&db, "c", SHARE);
    db.node("d")
        .run("SELECT beehive_request('x', permits => 2)");
    a.run("SELECT beehive_acquire('y'), beehive_request('y', 'e')");
    assert_eq!(
        a.rows(
            "SELECT name, position, node, thread, mode FROM beehive_requests ORDER BY requested_at"
        ),
        [
            "x|1|b|t|exclusive",
            "x|2|c|NULL|shared",
            "x|3|d|NULL|shared",
            "y|1|e|NULL|exclusive"
        ]
    );
    a.run("SELECT beehive_unlock('x', 'b', thread => 't')");
    assert_eq!(
        a.int("SELECT position FROM beehive_requests WHERE node = 'c'"),
        1
    );
}

#[test]
fn a_request_during_a_takeover_that_rolls_back_leaves_only_the_hold() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let token = a.takes_and_outlives("x");
    assert!(b.is(&format!("BEGIN; {TRY}")));
    let request = a.block(REQUEST);
    b.run("ROLLBACK");
    let (mut a, _) = request.finish();
    assert_eq!(a.status("x", "node, token"), format!("a|{token}"));
    assert_eq!(a.queue("x"), "");
    a.run(UNLOCK);
    assert!(db.node("c").is(TRY));
}

#[test]
fn a_try_does_not_wait_for_an_administrator_who_is_ending_its_request() {
    let (db, mut admin) = held_by_a();
    let mut b = user(&db, "user", "b");
    b.run("SELECT beehive_request('x', 'b'), beehive_request('free', 'b')");
    admin.run("BEGIN; SELECT beehive_release_node('b')");
    for name in ["x", "free"] {
        assert!(!b.is(&format!("SELECT beehive_try_acquire('{name}', 'b')")));
    }
    admin.run("COMMIT");
    assert!(b.is("SELECT beehive_try_acquire('free', 'b')"));
}

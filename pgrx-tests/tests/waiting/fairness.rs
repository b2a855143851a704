//! One queue a lock, whichever call joined it.

use beehive_tests::{Database, Inspect, enqueue};

use crate::{ACQUIRE, AWAIT, REQUEST, SHARE, TRY, UNLOCK, held_by_a};

#[test]
fn every_kind_of_call_is_served_in_the_order_of_arrival() {
    let (db, mut a) = held_by_a();
    let mut waiters = Vec::new();
    for round in 0..2 {
        for (kind, call) in [
            ("acquire", ACQUIRE),
            ("await", AWAIT),
            ("lock", "CALL beehive_lock('x')"),
            ("shared", SHARE),
            ("all", "SELECT beehive_acquire_all('{x}')"),
            ("job", "SELECT beehive_job_start('x', wait => '1 min')"),
        ] {
            let node = format!("{kind}{round}");
            if call == AWAIT {
                db.node(&node).run(REQUEST);
            }
            waiters.push((enqueue(&db, &node, call), node));
        }
    }
    let nodes: Vec<_> = waiters.iter().map(|(_, node)| node.as_str()).collect();
    assert_eq!(a.queue("x"), nodes.join(" "));
    a.run(UNLOCK);
    for (waiter, node) in waiters {
        let (mut conn, _) = waiter.finish();
        assert_eq!(a.holders("x"), node);
        assert!(conn.is("SELECT beehive_release('x')"));
    }
}

#[test]
fn no_call_jumps_a_request_whose_turn_has_come() {
    let (db, mut a) = held_by_a();
    db.node("b").run(REQUEST);
    a.run(UNLOCK);
    for attempt in [
        "beehive_try_acquire('x')",
        "beehive_acquire('x', wait => '0') IS NOT NULL",
        "beehive_acquire('x', wait => '20 ms', shared => true) IS NOT NULL",
        "beehive_acquire('x', wait => '0', if_held => 'replace') IS NOT NULL",
        "beehive_acquire_all('{x}', wait => '0')",
        "EXISTS (SELECT FROM beehive_acquire_any('{x}'))",
        "beehive_job_start('x') IS NOT NULL",
    ] {
        assert!(!a.is(&format!("SELECT {attempt}")), "{attempt}");
    }
}

#[test]
fn a_try_does_not_take_an_expired_hold_past_a_request() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(REQUEST);
    a.run("SELECT beehive_renew('x', lease => '1 ms')");
    a.outlast("5 ms");
    assert!(!db.node("c").is(TRY));
    assert!(b.is(AWAIT));
}

#[test]
fn a_holder_that_unlocks_and_tries_again_in_one_transaction_goes_behind_the_waiter() {
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", ACQUIRE);
    assert!(!a.is(&format!("{UNLOCK}; {TRY}")));
    assert_eq!(b.text(), "t");
}

#[test]
fn a_requester_that_calls_acquire_uses_its_place() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(REQUEST);
    db.node("c").run(REQUEST);
    let b = b.block(ACQUIRE);
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
    assert_eq!(a.queue("x"), "c");
}

#[test]
fn readers_and_writers_alternate_as_they_arrived() {
    let (db, mut a) = held_by_a();
    let groups = [
        ("r1 r2", SHARE),
        ("w1", ACQUIRE),
        ("r3 r4", SHARE),
        ("w2", ACQUIRE),
    ]
    .map(|(nodes, call)| {
        let waiters: Vec<_> = nodes
            .split(' ')
            .map(|node| enqueue(&db, node, call))
            .collect();
        (nodes, waiters)
    });
    a.run(UNLOCK);
    for (nodes, waiters) in groups {
        let holders: Vec<_> = waiters
            .into_iter()
            .map(|waiter| waiter.finish().0)
            .collect();
        assert_eq!(a.holders("x"), nodes);
        for mut holder in holders {
            holder.run(UNLOCK);
        }
    }
}

#[test]
fn a_long_queue_is_served_in_order() {
    let mut conn = Database::new().connect();
    conn.run("SELECT beehive_acquire('x', '0')");
    conn.run("SELECT beehive_request('x', n::text) FROM generate_series(1, 1000) n");
    assert_eq!(
        conn.int("SELECT count(*) FROM beehive_requests WHERE node::int = position"),
        1000
    );
    conn.run(
        "DO $$ BEGIN FOR n IN 1..999 LOOP
             PERFORM beehive_unlock('x', (n - 1)::text);
             ASSERT beehive_await('x', (n + 1)::text, wait => '0') IS NULL, 'served early';
             ASSERT beehive_await('x', n::text, wait => '0') IS NOT NULL, 'not served';
             COMMIT;
         END LOOP; END $$",
    );
    assert_eq!(conn.queue("x"), "1000");
}

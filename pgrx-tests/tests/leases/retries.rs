//! A client that missed a reply may repeat its call, on another connection too.

use beehive_tests::{Database, Locks};

use crate::rivals;

#[test]
fn acquiring_again_gives_the_same_hold() {
    let db = Database::new();
    let token = db.node("a").takes("x");
    for call in [
        "SELECT beehive_try_acquire('x')",
        "SELECT beehive_acquire('x')",
        "SELECT beehive_acquire_all('{x}')",
        "SELECT beehive_acquire_any('{x,y}')",
        "SELECT beehive_request('x'), beehive_await('x')",
        "CALL beehive_lock('x')",
    ] {
        let mut again = db.node("a");
        again.run(call);
        again.gives(
            "SELECT name, token, hold_count FROM beehive_held_locks",
            &format!("x|{token}|1"),
        );
        again.gives("SELECT node FROM beehive_requests", "");
    }
}

#[test]
fn requesting_again_keeps_one_place() {
    let db = Database::new();
    db.node("a").takes("x");
    for node in ["b", "c", "b"] {
        db.node(node).run("SELECT beehive_request('x')");
    }
    db.connect().gives(
        "SELECT position, node FROM beehive_requests ORDER BY position",
        "1|b\n2|c",
    );
}

#[test]
fn releasing_again_spares_the_next_holder() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    assert!(a.is("SELECT beehive_release('x')"));
    b.takes("x");
    a.gives("SELECT beehive_release('x'), beehive_release_node()", "f|0");
    a.sees("x", "state, node", "held|b");
}

#[test]
fn releasing_again_by_token_spares_the_nodes_next_hold() {
    let mut a = Database::new().node("a");
    let release = format!("SELECT beehive_release('x', token => {})", a.takes("x"));
    assert!(a.is(&release));
    a.takes("x");
    assert!(!a.is(&release));
    assert!(a.is("SELECT beehive_is_held('x')"));
}

#[test]
fn a_cancelled_statement_has_granted_nothing() {
    let (a, mut b) = rivals();
    let call = a.block("SELECT beehive_try_acquire('x'), pg_sleep(60)");
    assert!(!b.tries("x"));
    b.run(&format!("SELECT pg_cancel_backend({})", call.pid()));
    let _still_connected = call.fails("57014");
    assert!(b.tries("x"));
}

#[test]
fn a_timeout_in_the_middle_of_many_grants_leaves_none() {
    let (mut a, mut b) = rivals();
    for milliseconds in 1..=20 {
        a.fails(
            &format!(
                "SET LOCAL statement_timeout = {milliseconds};
                 SELECT beehive_try_acquire(generate_series(1, 100000000)::text)"
            ),
            "57014",
        );
    }
    a.gives("SELECT count(*) FROM beehive_locks", "0");
    b.gives(
        "SELECT bool_and(beehive_try_acquire(n::text)) FROM generate_series(1, 5000) n",
        "t",
    );
}

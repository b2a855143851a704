//! The server remembers where a much-used lock's row is. That shortcut must never miss another row.

use beehive_tests::{Conn, Database, Inspect, Locks};

/// The nodes `a` and `b`, after `a` has taken and unlocked `x` a few times.
fn after_use(db: &Database) -> (Conn, Conn) {
    let mut a = db.node("a");
    for _ in 0..3 {
        a.takes("x");
        a.run("SELECT beehive_unlock('x')");
    }
    (a, db.node("b"))
}

#[test]
fn its_holder_renews_it_without_reading_an_index() {
    let (mut a, _) = after_use(&Database::new());
    let searches = "SELECT sum(pg_stat_get_xact_numscans(indexrelid)) FROM pg_index
                    WHERE indrelid = 'beehive_private.entries'::regclass";
    a.takes("x");
    a.run("BEGIN");
    let before = a.int(searches);
    a.run("SELECT beehive_renew('x')");
    assert_eq!(a.int(searches), before);
    a.takes("new");
    assert!(a.int(searches) > before);
}

#[test]
fn a_request_beside_the_row_is_not_jumped() {
    for request in ["", "BEGIN;"] {
        let (mut a, mut b) = after_use(&Database::new());
        a.takes("x");
        b.run(&format!("{request} SELECT beehive_request('x')"));
        a.run("SELECT beehive_renew('x'), beehive_unlock('x')");
        assert!(!a.tries("x"), "{request}");
    }
}

#[test]
fn a_shared_hold_beside_the_marker_is_seen() {
    let db = Database::new();
    let (mut a, mut b) = after_use(&db);
    // The marker is in flight, so the second sharer adds a row. The rollback brings the marker back.
    a.run("BEGIN; SELECT beehive_acquire('x', shared => true)");
    b.run("SELECT beehive_acquire('x', shared => true)");
    a.run("ROLLBACK");
    assert!(!a.tries("x"));
    assert_eq!(a.holders("x"), "b");
}

#[test]
fn a_row_that_a_rollback_brings_back_is_seen() {
    let (mut a, mut b) = after_use(&Database::new());
    a.takes("x");
    b.run("SELECT beehive_request('x')");
    a.run("SELECT beehive_unlock('x')");
    for (begin, undo) in [
        ("BEGIN", "ROLLBACK"),
        ("BEGIN; SAVEPOINT s", "ROLLBACK TO s"),
    ] {
        a.run(&format!("{begin}; SELECT beehive_release('x', 'b')"));
        a.takes("x");
        a.run(&format!("SELECT beehive_unlock('x'); {undo}"));
        assert!(!a.tries("x"), "after {undo}");
    }
}

#[test]
fn a_new_hold_clears_the_notice_beside_the_row() {
    let (mut a, mut b) = after_use(&Database::new());
    a.takes_and_outlives("x");
    b.takes("x");
    b.run("SELECT beehive_unlock('x')");
    a.gives("SELECT beehive_heartbeat()", "{x}");
    a.takes("x");
    a.gives("SELECT beehive_heartbeat()", "{}");
}

#[test]
fn a_hold_that_a_restore_or_a_subscription_adds_is_seen() {
    let triggers = |verb| format!("ALTER TABLE beehive_private.entries {verb} TRIGGER ALL");
    for (before, after) in [
        (String::new(), String::new()),
        (
            "SET session_replication_role = replica".into(),
            String::new(),
        ),
        (triggers("DISABLE"), triggers("ENABLE")),
    ] {
        let (mut a, mut b) = after_use(&Database::new());
        b.takes("y");
        b.run(&format!(
            "{before};
             INSERT INTO beehive_private.entries (
                 name, free, lane, levels, place, token, lease, run, steady, renewed_at, since,
                 role, crowd, node, thread)
             SELECT 'x', free, lane, levels, place, token, lease, run, steady, renewed_at, since,
                 role, crowd, node, thread
             FROM beehive_private.entries WHERE name = 'y';
             {after}"
        ));
        assert!(!a.tries("x"), "{before}");
        assert_eq!(a.holders("x"), "b");
    }
}

#[test]
fn a_free_lock_shows_no_client_and_the_next_hold_shows_its_own() {
    let db = Database::new();
    let (mut a, _) = after_use(&db);
    let client = "node, client_addr, application_name";
    a.sees("x", client, "NULL|NULL|NULL");
    let mut again = db.node("a");
    again.run("SET application_name = 'second'");
    again.takes("x");
    a.sees("x", client, "a|127.0.0.1|second");
}

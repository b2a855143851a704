//! `beehive_events` and the server's log.

use beehive_tests::{Database, Locks, assert_mentions, connect_with};

const EVENTS: &str = "SELECT event, name, node, by_node FROM beehive_events ORDER BY at, node";

#[test]
fn a_takeover_records_the_loser_the_winner_and_the_moment() {
    let db = Database::new();
    db.node("a").takes_and_outlives("x");
    let mut b = connect_with(&db, "app", "user", "b");
    b.run("BEGIN; SELECT pg_sleep(0.02)");
    b.takes("x");
    b.gives(EVENTS, "takeover|x|a|b");
    b.gives(
        "SELECT by_role::text = current_user, at BETWEEN now() + '10 ms' AND clock_timestamp() + '10 ms'
         FROM beehive_events",
        "t|t",
    );
}

#[test]
fn ordinary_use_and_undone_takeovers_record_nothing() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_and_outlives("x");
    b.run("BEGIN; SELECT beehive_try_acquire('x'); ROLLBACK");
    a.run("SELECT beehive_try_acquire('x'), beehive_unlock('x')");
    b.takes("x");
    assert!(!a.tries("x"));
    b.run("SELECT beehive_release_node()");
    b.gives(EVENTS, "");
}

#[test]
fn each_shared_holder_that_is_taken_over_has_its_own_row() {
    let mut conn = Database::new().node("c");
    conn.run(
        "SELECT beehive_acquire('x', node, shared => true) FROM unnest('{a,b}'::text[]) node;
         SELECT beehive_renew('x', node, '1 ms') FROM unnest('{a,b}'::text[]) node",
    );
    conn.wait_until("SELECT beehive_try_acquire('x')");
    conn.gives(
        "SELECT event, node, by_node FROM beehive_events ORDER BY node",
        "takeover|a|c\ntakeover|b|c",
    );
}

#[test]
fn a_forced_unlock_is_also_in_the_servers_log() {
    let db = Database::new();
    db.node("web-1").takes("invoices");
    // A statement that the log would not show the words of.
    db.node("console")
        .run("SELECT beehive_force_unlock('in' || 'voices', reason => 'hu' || 'ng')");
    let log = db.log().join("\n");
    assert_mentions(log.as_str(), &["invoices", "web-1", "postgres", "hung"]);
}

#[test]
fn an_eviction_is_recorded_and_logged() {
    let db = Database::new();
    let (mut frozen, mut b) = (db.node("web-1"), db.node("web-2"));
    frozen.run("BEGIN; SELECT beehive_try_acquire('invoices', lease => '50 ms')");
    b.wait_until("SELECT beehive_try_acquire('invoices')");
    b.gives(EVENTS, "eviction|invoices|web-1|web-2");
    let log = db.log().join("\n");
    assert_mentions(log.as_str(), &["web-1", &frozen.pid().to_string()]);
}

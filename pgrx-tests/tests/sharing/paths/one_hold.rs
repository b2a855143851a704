//! A path is renewed, guarded, lost and ended as a whole.

use beehive_tests::{Database, Inspect, Locks, enqueue};

use super::{Paths, acquire};

const PATH: &str = "t/1/x";
const RELATED: [&str; 4] = ["t", "t/1", PATH, "t/1/x/y"];

#[test]
fn renewing_in_any_way_keeps_all_of_the_path() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for renewal in [
        "beehive_renew('t/1/x', lease => '1 hour')",
        "beehive_try_acquire('t/1/x', lease => '1 hour')",
        "beehive_acquire_path('t/1/x', lease => '1 hour')",
        "beehive_request_path('t/1/x', lease => '1 hour')",
    ] {
        let token = a.outlives_path(PATH);
        a.run(&format!("SELECT {renewal}"));
        a.sees(PATH, "token, is_path", &format!("{token}|t"));
        assert!(!RELATED.iter().any(|path| b.could_take(path)), "{renewal}");
        a.run(&super::unlock(PATH));
    }
}

#[test]
fn an_uncommitted_heartbeat_keeps_an_expired_path() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_acquire_path('t/1/x', lease => '2 s')");
    a.wait_for_expiry(PATH);
    a.run("BEGIN; SELECT beehive_heartbeat()");
    assert!(!RELATED.iter().any(|path| b.could_take(path)));
    a.run("ROLLBACK");
    assert!(RELATED.iter().all(|path| b.could_take(path)));
}

#[test]
fn a_takeover_from_any_level_ends_all_of_the_path_and_is_reported_by_its_name() {
    for taken in RELATED {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        let token = a.outlives_path(PATH);
        assert!(b.takes_path(taken) > token);
        a.fails("SELECT beehive_renew('t/1/x')", "55000");
        a.gives("SELECT beehive_heartbeat()", "{t/1/x}");
        a.gives(
            "SELECT event, name, node, by_node FROM beehive_events",
            "takeover|t/1/x|a|b",
        );
        b.run(&super::unlock(taken));
        assert_eq!(a.intents(), 0, "{taken}");
    }
}

#[test]
fn a_takeover_that_is_rolled_back_leaves_the_path_whole() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.outlives_path(PATH);
    assert!(RELATED.iter().all(|path| b.could_take(path)));
    a.run("SELECT beehive_renew('t/1/x', lease => '1 hour')");
    assert!(!RELATED.iter().any(|path| b.could_take(path)));
}

#[test]
fn neither_a_sibling_nor_a_refused_ancestor_takes_an_expired_path() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    b.takes_path("t/1/y");
    a.outlives_path(PATH);
    b.takes_path("t/2");
    b.run(&super::unlock("t/2"));
    let mut c = db.node("c");
    assert!(!c.tries("t") && !c.tries_path("t/1"));
    a.run("SELECT beehive_renew('t/1/x')");
}

#[test]
fn a_refused_path_does_not_take_an_expired_ancestor() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_and_outlives("t");
    b.takes("t/1");
    assert!(!db.node("c").tries_path(PATH));
    a.run("SELECT beehive_renew('t')");
}

#[test]
fn every_way_of_ending_a_hold_frees_all_of_the_path() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for end in [
        "beehive_unlock('t/1/x')",
        "beehive_release('t/1/x')",
        "beehive_release_node()",
        "beehive_force_unlock('t/1/x')",
    ] {
        a.takes_path(PATH);
        a.run(&format!("SELECT {end}"));
        assert_eq!(a.intents(), 0, "{end}");
        assert!(RELATED.iter().all(|path| b.could_take(path)), "{end}");
    }
}

#[test]
fn no_call_on_an_ancestor_ends_a_part_of_the_path() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_path(PATH);
    a.gives("SELECT beehive_force_unlock('t')", "0");
    a.gives("SELECT beehive_release('t/1')", "f");
    a.fails("SELECT beehive_unlock('t/1')", "55000");
    a.fails("SELECT beehive_convert('t/1/x', shared => true)", "55006");
    a.run("SET beehive.retention = '1 ms'; SELECT pg_sleep(0.01); SELECT beehive_cleanup()");
    assert!(!RELATED.iter().any(|path| b.could_take(path)));
}

#[test]
fn a_replaced_or_reentered_path_stays_a_path() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let token = a.takes_path(PATH);
    assert!(a.int("SELECT beehive_acquire('t/1/x', if_held => 'replace')") > token);
    a.run("SELECT beehive_acquire('t/1/x', if_held => 'reenter'), beehive_unlock('t/1/x')");
    assert!(!b.tries("t"));
    a.run(&super::unlock(PATH));
    assert_eq!(a.intents(), 0);
}

#[test]
fn a_guarded_transaction_fails_once_an_ancestor_is_taken() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("CREATE TABLE work (n int)");
    a.outlives_path(PATH);
    a.run("BEGIN; SELECT beehive_guard('t/1/x'); INSERT INTO work VALUES (1)");
    b.takes("t");
    a.fails("COMMIT", "55000");
    a.gives("SELECT count(*) FROM work", "0");
}

#[test]
fn the_lease_starts_at_the_grant_however_long_the_wait() {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes_path(PATH);
    let call = "SELECT beehive_acquire_path('t/1/x', lease => '100 ms') > 0";
    let waiting = enqueue(&db, "b", call);
    a.outlast("300 ms");
    let before = a.now();
    a.run(&super::unlock(PATH));
    assert_eq!(waiting.text(), "t");
    let columns = format!("node, expires_at >= '{before}'::timestamptz + '100 ms'");
    a.sees(PATH, &columns, "b|t");
}

#[test]
fn an_ancestor_is_granted_when_the_path_below_expires() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire_path('t/1/x', lease => '300 ms')");
    let end = a.status(PATH, "expires_at");
    assert!(db.node("b").is(&acquire("t")));
    a.sees("t", &format!("node, acquired_at >= '{end}'"), "b|t");
}

#[test]
fn a_client_that_freezes_while_it_takes_a_path_is_evicted_from_above() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("BEGIN; SELECT beehive_acquire_path('t/1/x', lease => '200 ms')");
    let mut b = db.node("b");
    assert!(b.is(&acquire("t")));
    b.gives("SELECT event, node FROM beehive_events", "eviction|a");
}

#[test]
fn cleanup_removes_a_long_expired_path_with_its_intents_and_stray_intents() {
    let db = Database::new();
    let mut a = db.node("a");
    a.outlives_path(PATH);
    a.takes_path("u/1");
    a.run("DELETE FROM beehive_private.entries WHERE name = 'u/1'");
    a.run("SET beehive.retention = '1 ms'; SELECT pg_sleep(0.01); SELECT beehive_cleanup()");
    a.gives("SELECT count(*) FROM beehive_private.entries", "0");
}

#[test]
fn a_stray_intent_does_not_block_its_ancestor() {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes_path("t/1");
    a.run("DELETE FROM beehive_private.entries WHERE name = 't/1'");
    assert!(db.node("b").tries("t"));
    assert_eq!(a.intents(), 0);
}

//! Creating, dropping and maintaining the extension while connections stay open.

use beehive_tests::{Database, Locks};

use crate::rivals;

#[test]
fn it_works_in_the_transaction_that_creates_it_with_nothing_preloaded() {
    let mut conn = Database::without_extension("").connect();
    conn.gives("SHOW shared_preload_libraries", "");
    for end in ["ROLLBACK", "COMMIT"] {
        conn.run("BEGIN; CREATE EXTENSION beehive");
        assert!(conn.is(&format!("SELECT beehive_try_acquire('x', '{end}')")));
        conn.run(end);
    }
    conn.sees("x", "node", "COMMIT");
}

#[test]
fn without_it_a_call_is_42883() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    b.run("DROP EXTENSION beehive");
    a.fails("SELECT beehive_try_acquire('x')", "42883");
}

#[test]
fn a_live_connection_follows_a_drop_and_create() {
    let (mut a, mut b) = rivals();
    a.run("PREPARE try AS SELECT beehive_try_acquire('x')");
    let mut last = 0;
    for _ in 0..3 {
        a.gives("EXECUTE try", "t");
        let token = a.int("SELECT beehive_token('x')");
        assert!(token > last);
        last = token;
        assert!(!b.tries("x"));
        b.run("DROP EXTENSION beehive; CREATE EXTENSION beehive");
        a.fails("SELECT beehive_renew('x')", "55000");
        a.gives("SELECT name FROM beehive_locks", "");
    }
}

#[test]
fn a_drop_that_is_rolled_back_loses_no_hold() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    b.run("BEGIN; DROP EXTENSION beehive; CREATE EXTENSION beehive");
    assert!(b.tries("x"));
    b.run("ROLLBACK");
    assert!(!b.tries("x"));
    assert!(a.is("SELECT beehive_is_held('x')"));
}

#[test]
fn a_transaction_may_take_a_lock_and_then_drop_the_extension() {
    let mut a = Database::new().node("a");
    a.run("BEGIN; SELECT beehive_try_acquire('x'); DROP EXTENSION beehive; COMMIT");
    a.run("CREATE EXTENSION beehive");
    a.gives("SELECT name FROM beehive_locks", "");
}

#[test]
fn a_drop_waits_for_a_transaction_that_took_a_lock() {
    let (mut a, b) = rivals();
    a.run("BEGIN; SELECT beehive_try_acquire('x')");
    let drop = b.block("DROP EXTENSION beehive; SELECT 'dropped'");
    a.run("SELECT beehive_renew('x'); COMMIT");
    assert_eq!(drop.text(), "dropped");
}

#[test]
fn a_drop_leaves_nothing_behind() {
    let mut conn = Database::without_extension("").connect();
    let objects = "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc),
                          (SELECT count(*) FROM pg_type), (SELECT count(*) FROM pg_namespace)";
    let before = conn.text(objects);
    conn.run("CREATE EXTENSION beehive; SELECT beehive_try_acquire('x')");
    conn.run("DROP EXTENSION beehive");
    conn.gives(objects, &before);
}

#[test]
fn it_works_in_a_schema_that_is_not_on_the_search_path() {
    let db = Database::without_extension("");
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(r#"CREATE SCHEMA "Our Locks"; CREATE EXTENSION beehive SCHEMA "Our Locks""#);
    a.fails("SELECT beehive_try_acquire('x')", "42883");
    a.gives(r#"SELECT "Our Locks".beehive_try_acquire('x')"#, "t");
    a.run(r#"CALL "Our Locks".beehive_lock('y')"#);
    b.gives(r#"SELECT "Our Locks".beehive_try_acquire('x')"#, "f");
    b.gives(r#"SELECT node FROM "Our Locks".beehive_status('y')"#, "a");
    b.gives(
        r#"SELECT count(*) FROM "Our Locks".beehive_held_locks"#,
        "2",
    );
}

#[test]
fn holds_survive_table_rewrites_under_a_live_connection() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let token = a.takes("x");
    for maintenance in [
        "VACUUM (FREEZE, ANALYZE)",
        "VACUUM FULL beehive_private.entries",
        "REINDEX SCHEMA beehive_private",
        "REINDEX SCHEMA CONCURRENTLY beehive_private",
    ] {
        b.run(maintenance);
        assert!(!b.tries("x"), "after {maintenance}");
        assert_eq!(a.takes("x"), token, "after {maintenance}");
        a.takes(maintenance);
        assert!(!b.tries(maintenance), "after {maintenance}");
    }
    a.gives("SELECT beehive_release_node()", "5");
}

#[test]
fn a_lock_taken_during_a_concurrent_reindex_is_in_the_new_index() {
    let db = Database::new();
    let (mut a, mut b, mut old) = (db.node("a"), db.node("b"), db.connect());
    // The reindex stops for this snapshot after it has built and validated the new indexes.
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    a.takes("before");
    let reindex = db
        .connect()
        .block("REINDEX TABLE CONCURRENTLY beehive_private.entries");
    a.takes("during");
    assert!(!b.tries("during"));
    old.run("COMMIT");
    reindex.outcome().1.expect("the reindex succeeds");
    assert!(!b.tries("before"));
    assert!(!b.tries("during"));
    a.gives("SELECT beehive_release_node()", "2");
}

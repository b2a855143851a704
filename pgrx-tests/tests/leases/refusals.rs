//! A refusal only reads: it costs the server no write and the holder no delay.

use beehive_tests::{Conn, Database, ISOLATION_LEVELS, Locks};

use crate::rivals;

/// The locks that node `a` keeps from others, one for each way of doing so.
const NAMES: [&str; 5] = ["held", "shared", "requested", "pending", "unlocking"];

/// Node `a` with its transaction open, and the database.
fn keeping_every_way() -> (Conn, Database) {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(
        "SELECT beehive_try_acquire('held'), beehive_acquire('shared', shared => true),
                beehive_request('requested'), beehive_try_acquire('unlocking')",
    );
    a.run("BEGIN; SELECT beehive_try_acquire('pending'), beehive_unlock('unlocking')");
    (a, db)
}

fn writes_wal(conn: &mut Conn, sql: &str) -> bool {
    let plan = conn.rows(&format!("EXPLAIN (ANALYZE, WAL) {sql}"));
    plan.iter().any(|line| line.trim().starts_with("WAL:"))
}

#[test]
fn a_refusal_takes_no_transaction_id() {
    let (_a, db) = keeping_every_way();
    let outcome = |name: &str| {
        db.node("b").text(&format!(
            "SELECT beehive_try_acquire('{name}'), pg_current_xact_id_if_assigned() IS NOT NULL"
        ))
    };
    for name in NAMES {
        assert_eq!(outcome(name), "f|f", "{name}");
    }
    assert_eq!(outcome("new"), "t|t");
}

#[test]
fn a_refusal_writes_no_wal() {
    let (_a, db) = keeping_every_way();
    let mut b = db.node("b");
    for name in NAMES {
        // The first reader of any page may prune it, or log its hint bits.
        assert!(!b.tries(name));
        let tries = format!("SELECT beehive_try_acquire('{name}') FROM generate_series(1, 200)");
        assert!(!writes_wal(&mut b, &tries), "{name}");
    }
    assert!(writes_wal(&mut b, "SELECT beehive_try_acquire('new')"));
}

#[test]
fn a_refusal_logs_nothing() {
    let (_a, db) = keeping_every_way();
    let mut b = db.node("b");
    b.run("SET log_min_messages = info; SET log_lock_waits = on");
    for level in ISOLATION_LEVELS {
        b.run(&format!("BEGIN ISOLATION LEVEL {level}"));
        assert!(NAMES.iter().all(|name| !b.tries(name)));
        b.run("COMMIT");
    }
    b.run("DO $$ BEGIN RAISE LOG 'the end'; END $$");
    assert_eq!(db.log()[0], "LOG:  the end");
}

#[test]
fn a_refused_contenders_open_transaction_delays_nobody() {
    let (mut a, mut b) = rivals();
    for level in ISOLATION_LEVELS {
        a.takes("x");
        b.run(&format!("BEGIN ISOLATION LEVEL {level}"));
        assert!(!b.tries("x"));
        a.run(&format!(
            "BEGIN ISOLATION LEVEL {level}; SELECT beehive_renew('x'), beehive_unlock('x'); COMMIT"
        ));
        a.gives(
            "SELECT beehive_try_acquire('x', 'c'), beehive_release('x', 'c')",
            "t|t",
        );
        b.run("COMMIT");
    }
}

#[test]
fn locks_do_not_fill_the_servers_lock_table() {
    let (mut a, mut b) = rivals();
    for conn in [&mut a, &mut b] {
        conn.run("BEGIN; SELECT beehive_try_acquire(n::text) FROM generate_series(1, 5000) n");
        let kept = conn.int("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()");
        assert!(kept < 64, "{kept} locks");
    }
}

//! `beehive_watch`.

use beehive_tests::{Conn, Database, Inspect, Pending, enqueue};

use crate::{ACQUIRE, SHARE, TRY, UNLOCK, held_by_a};

/// Blocks until the lock changes from what `conn` sees now, and then gives its live holders.
fn watch(db: &Database, conn: &mut Conn) -> Pending {
    let token = conn.status("x", "max(token) FILTER (WHERE state = 'held')");
    db.connect().block(&format!(
        "SELECT string_agg(node, ' ' ORDER BY token) FROM beehive_watch('x', {token}) WHERE state = 'held'"
    ))
}

#[test]
fn it_returns_the_status_at_once_if_the_token_differs() {
    let (_, mut a) = held_by_a();
    for token in ["NULL", "1"] {
        assert_eq!(
            a.text(&format!("SELECT * FROM beehive_watch('x', {token})")),
            a.status("x", "*")
        );
    }
    assert_eq!(a.int("SELECT count(*) FROM beehive_watch('unknown', 1)"), 0);
}

#[test]
fn it_returns_the_unchanged_status_after_the_wait() {
    let (_, mut a) = held_by_a();
    let outcome = a.text(
        "SELECT node, clock_timestamp() - statement_timestamp() >= '100 ms'
         FROM beehive_watch('x', beehive_token('x'), wait => '100 ms')",
    );
    assert_eq!(outcome, "a|t");
}

#[test]
fn the_first_grant_of_a_new_lock_wakes_every_watcher() {
    let db = Database::new();
    let mut a = db.node("a");
    let watchers = [(); 3].map(|()| watch(&db, &mut a));
    assert_eq!(a.queue("x"), "", "watchers are not in the queue");
    assert!(a.is(TRY));
    assert_eq!(watchers.map(Pending::text), ["a"; 3]);
}

#[test]
fn it_reports_an_unlock_an_expiry_and_a_new_token() {
    for (change, holders) in [
        (UNLOCK, "NULL"),
        ("SELECT beehive_renew('x', lease => '100 ms')", "NULL"),
        ("SELECT beehive_acquire('x', if_held => 'replace')", "a"),
    ] {
        let (db, mut a) = held_by_a();
        let watcher = watch(&db, &mut a);
        a.run(change);
        assert_eq!(watcher.text(), holders, "{change}");
    }
}

#[test]
fn renewals_and_uncommitted_changes_are_not_reported() {
    let (db, mut a) = held_by_a();
    let watcher = watch(&db, &mut a);
    a.run("SELECT beehive_renew('x')");
    a.run(&format!(
        "BEGIN; {UNLOCK}; SELECT beehive_acquire('x', 'never')"
    ));
    a.outlast("1.2 s");
    a.run("ROLLBACK");
    a.run(&format!("{UNLOCK}; SELECT beehive_acquire('x', 'b')"));
    assert_eq!(watcher.text(), "b");
}

#[test]
fn it_follows_the_newest_of_shared_holds() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(SHARE);
    let watcher = watch(&db, &mut a);
    db.node("b").run(SHARE);
    assert_eq!(watcher.text(), "a b");
}

#[test]
fn a_watcher_holds_up_no_waiter() {
    let (db, mut a) = held_by_a();
    let watcher = watch(&db, &mut a);
    let b = enqueue(&db, "b", ACQUIRE);
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
    assert_ne!(watcher.text(), "a");
}

#[test]
fn it_sees_past_its_snapshot_in_a_read_only_transaction() {
    let db = Database::new();
    let watcher = db.connect().block(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT node FROM beehive_watch('x', NULL)",
    );
    assert!(db.node("a").is(TRY));
    assert_eq!(watcher.text(), "a");
}

#[test]
fn a_cancel_ends_it() {
    let (db, mut a) = held_by_a();
    let watcher = watch(&db, &mut a);
    a.run(&format!("SELECT pg_cancel_backend({})", watcher.pid()));
    watcher.fails("57014");
}

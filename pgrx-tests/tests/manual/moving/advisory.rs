//! From advisory locks.

use beehive_tests::{Conn, Database, Inspect, Locks, together};

use super::blocks;

/// How one release waits for its locks, tries them, and gives them up.
struct Release {
    lock: &'static str,
    try_lock: &'static str,
    unlock: &'static str,
}

/// Release 2 is the page's.
fn releases() -> [Release; 3] {
    let [lock, try_lock, unlock, _] = blocks("Moving from advisory locks", "sql");
    [
        Release {
            lock: "SELECT pg_advisory_lock(42)",
            try_lock: "SELECT pg_try_advisory_lock(42)",
            unlock: "SELECT pg_advisory_unlock(42)",
        },
        Release {
            lock,
            try_lock,
            unlock,
        },
        Release {
            lock: "SELECT beehive_acquire('billing', keep_alive => true, if_held => 'reenter')",
            try_lock: "SELECT beehive_try_acquire('billing')",
            unlock: "SELECT beehive_unlock('billing')",
        },
    ]
}

/// Sends each statement alone, as a driver in autocommit mode does.
fn run_each(conn: &mut Conn, statements: &str) {
    statements.lines().for_each(|sql| conn.run(sql));
}

const ADVISORY_LOCKS: &str =
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";

#[test]
fn a_try_is_refused_by_the_same_or_a_neighbouring_release_and_keeps_nothing() {
    let (db, releases) = (Database::new(), releases());
    let (mut holder, mut rival) = (db.connect(), db.connect());
    for (first, holding) in releases.iter().enumerate() {
        for (second, trying) in releases.iter().enumerate() {
            assert!(holder.is(holding.try_lock));
            let is_excluded = first.abs_diff(second) < 2;
            assert_eq!(
                rival.is(trying.try_lock),
                !is_excluded,
                "{first} and {second}"
            );
            if !is_excluded {
                run_each(&mut rival, trying.unlock);
            }
            run_each(&mut holder, holding.unlock);
            rival.gives(ADVISORY_LOCKS, "0");
            assert_eq!(rival.holders("billing"), "");
        }
    }
}

/// Two instances of each of two releases add to a counter, in a way that loses updates if two of
/// them overlap. A release is its statements before and after the work.
fn assert_no_update_is_lost(pair: [(&str, &str); 2]) {
    const ROUNDS: usize = 25;
    let db = Database::new();
    db.connect().run("CREATE TABLE counter AS SELECT 0 AS n");
    together(4, |instance| {
        let (mut conn, (before, after)) = (db.connect(), pair[instance % 2]);
        for _ in 0..ROUNDS {
            run_each(&mut conn, before);
            let n = conn.int("SELECT n FROM counter");
            conn.run(&format!("UPDATE counter SET n = {n} + 1"));
            run_each(&mut conn, after);
        }
    });
    let mut conn = db.connect();
    conn.gives("SELECT n FROM counter", &(4 * ROUNDS).to_string());
    assert_eq!(conn.holders("billing"), "");
}

#[test]
fn neighbouring_releases_lose_no_update() {
    let [old, both, new] = releases().map(|release| (release.lock, release.unlock));
    assert_no_update_is_lost([old, both]);
    assert_no_update_is_lost([both, new]);
}

#[test]
fn neighbouring_releases_that_lock_for_a_transaction_lose_no_update() {
    let [.., both] = blocks::<4>("Moving from advisory locks", "sql");
    let both = both.split_once("-- The work goes here.\n").expect("work");
    let old = ("BEGIN\nSELECT pg_advisory_xact_lock(42)", "COMMIT");
    let new = (
        "BEGIN\nSELECT beehive_acquire('billing')",
        "SELECT beehive_unlock('billing')\nCOMMIT",
    );
    assert_no_update_is_lost([old, both]);
    assert_no_update_is_lost([both, new]);
}

#[test]
fn both_locks_stack_and_end_with_the_connection() {
    let (db, [old, both, new]) = (Database::new(), releases());
    let mut holder = db.connect();
    run_each(&mut holder, both.lock);
    assert!(holder.is(both.try_lock));
    run_each(&mut holder, both.lock);
    run_each(&mut holder, both.unlock);
    run_each(&mut holder, both.unlock);
    let waiters = [old, new].map(|release| db.connect().block(release.lock));
    drop(holder);
    for waiter in waiters {
        waiter.finish();
    }
}

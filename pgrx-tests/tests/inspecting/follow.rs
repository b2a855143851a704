//! `CALL beehive_follow`: what ends the wait, and what does not.

use beehive_tests::{Database, Inspect, Locks, assert_hinted, process_status};

use crate::{follow_sql, follower, take_numbered, version};

/// A call that is woken returns within a few milliseconds. One that is not finds the change by
/// itself, but no sooner than this after it began.
const UNWOKEN: &str = "1.5 s";

const CHANGES: [&str; 13] = [
    "SELECT beehive_convert('m/own', shared => true)",
    "SELECT beehive_acquire_path('m/tenant/42')",
    "SELECT beehive_try_acquire('m/new')",
    "SELECT beehive_unlock('m/own')",
    "SELECT beehive_acquire('m/own', if_held => 'replace')",
    "SELECT beehive_try_acquire('m/own', metadata => '{\"port\": 2}')",
    "SELECT beehive_renew('m/own', lease => '50 ms')",
    "SELECT beehive_acquire('m/shared', 'b', shared => true)",
    "SELECT beehive_acquire('m/shared', permits => 2)",
    "SELECT beehive_unlock('m/shared')",
    "SELECT beehive_force_unlock('m/own')",
    "SELECT beehive_release_node()",
    "SELECT beehive_reset(current_database())",
];

const HOLD: &str = "SELECT beehive_reset(current_database());
     SELECT beehive_try_acquire('m/own', metadata => '{\"port\": 1}'),
            beehive_acquire('m/shared', shared => true)";

#[test]
fn each_kind_of_change_wakes_the_followers_with_the_new_version() {
    let db = Database::new();
    let mut a = db.node("a");
    for change in CHANGES {
        // On a busy machine a woken call can be slow too, but not each time.
        let is_woken = (0..10).any(|_| {
            a.run(HOLD);
            let began = a.now();
            let followers = [follower(&db, "m/"), follower(&db, "")];
            a.run(change);
            for (call, seen) in followers {
                assert_ne!(call.text(), seen, "{change}");
            }
            a.is(&format!(
                "SELECT clock_timestamp() - '{began}' < '{UNWOKEN}'"
            ))
        });
        assert!(is_woken, "{change}");
    }
}

#[test]
fn what_leaves_the_live_holds_alone_leaves_the_version_alone() {
    let db = Database::new();
    let (mut a, mut open) = (db.node("a"), db.node("b"));
    a.run(HOLD);
    let (call, seen) = follower(&db, "m/");
    open.run("BEGIN; SELECT beehive_try_acquire('m/pending')");
    for other in [
        "SELECT beehive_renew('m/own')",
        "SELECT beehive_renew('m/shared', lease => '1 hour')",
        "SELECT beehive_try_acquire('m/own', metadata => '{\"port\":1}')",
        "SELECT beehive_acquire('m/own', if_held => 'reenter')",
        "SELECT beehive_heartbeat()",
        "SELECT beehive_request('m/own', 'c'), beehive_create('m/free')",
        "SELECT beehive_try_acquire('m'), beehive_try_acquire('m0'), beehive_heartbeat('m/node')",
        "BEGIN; SELECT beehive_release('m/own'); ROLLBACK",
        "BEGIN; SAVEPOINT s; SELECT beehive_try_acquire('m/undone'); ROLLBACK TO s; COMMIT",
    ] {
        a.run(other);
        assert_eq!(version(&mut a, "m/"), seen, "{other}");
    }
    open.run("COMMIT");
    assert_eq!(call.text(), version(&mut a, "m/"));
    assert_ne!(version(&mut a, "m/"), seen);
}

#[test]
fn a_change_between_two_calls_is_not_missed() {
    let db = Database::new();
    let mut a = db.node("a");
    let seen = version(&mut a, "m/");
    a.takes("m/1");
    let now = db.connect().text(&follow_sql("m/", &seen, "1 hour"));
    assert_ne!(now, seen);
    assert_eq!(a.text(&follow_sql("m/", "not a version", "1 hour")), now);
}

#[test]
fn after_the_wait_it_returns_the_same_version() {
    let mut a = Database::new().node("a");
    a.takes("m/1");
    let (seen, began) = (version(&mut a, "m/"), a.now());
    for wait in ["-1 s", "0", "200 ms"] {
        assert_eq!(a.text(&follow_sql("m/", &seen, wait)), seen);
    }
    assert!(a.is(&format!("SELECT clock_timestamp() - '{began}' >= '200 ms'")));
}

#[test]
fn a_lost_connection_counts() {
    let db = Database::new();
    let mut keeper = db.node("a");
    let empty = version(&mut keeper, "m/");
    keeper.run("SELECT beehive_acquire('m/1', keep_alive => true)");
    let (call, _) = follower(&db, "m/");
    drop(keeper);
    assert_eq!(call.text(), empty);
}

#[test]
fn an_expired_hold_that_comes_back_counts() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_try_acquire('m/1', lease => '300 ms')");
    for revive in ["SELECT beehive_renew('m/1')", "SELECT beehive_heartbeat()"] {
        a.wait_for_expiry("m/1");
        let (call, seen) = follower(&db, "m/");
        beehive_tests::eventually(revive, || {
            a.run(revive);
            call.is_finished()
        });
        assert_ne!(call.text(), seen);
    }
}

#[test]
fn a_hold_expires_once_the_renewal_that_kept_it_is_rolled_back() {
    let db = Database::new();
    let mut a = db.node("a");
    let empty = version(&mut a, "m/");
    a.takes_and_outlives("m/1");
    a.run("BEGIN; SELECT beehive_renew('m/1', lease => '1 hour')");
    let (call, _) = follower(&db, "m/");
    a.run("ROLLBACK");
    assert_eq!(call.text(), empty);
}

#[test]
fn among_many_locks_it_gives_the_version_that_a_new_call_gives() {
    let db = Database::new();
    let mut a = db.node("a");
    take_numbered(&mut a, "m/", 3000);
    let long = "x".repeat(250);
    for change in [
        "SELECT beehive_unlock('m/1')",
        "SELECT beehive_unlock('m/999')",
        "SELECT beehive_try_acquire('m/')",
        &format!("SELECT beehive_try_acquire('m/{long}')"),
        "SELECT count(beehive_unlock('m/' || n)) FROM generate_series(1000, 3000, 7) n",
    ] {
        let (call, seen) = follower(&db, "m/");
        a.run(change);
        let heard = call.text();
        assert_ne!(heard, seen, "{change}");
        assert_eq!(heard, version(&mut a, "m/"), "{change}");
    }
}

#[test]
fn changes_under_other_prefixes_and_renewals_do_not_wake_it() {
    const CALLS: u32 = 300;
    let (db, elsewhere) = (Database::new(), Database::new());
    let (mut a, mut stranger) = (db.node("a"), elsewhere.node("a"));
    a.takes("m/1");
    let (call, _) = follower(&db, "m/");
    let sleeps = || process_status(call.pid(), "voluntary_ctxt_switches").parse::<u32>();
    let (before, began) = (sleeps().unwrap(), std::time::Instant::now());
    for number in 0..CALLS {
        a.run(&format!(
            "SELECT beehive_acquire_all('{{l/{number}, m, n/{number}}}')"
        ));
        a.run("SELECT beehive_renew('m/1')");
        stranger.takes(&format!("m/{number}"));
    }
    // It also wakes by the clock, to look after its client and to read its locks again.
    let by_the_clock = 10 * (began.elapsed().as_secs() as u32 + 1);
    let woken = sleeps().unwrap() - before;
    assert!(woken < CALLS / 10 + by_the_clock, "woken {woken} times");
    assert!(!call.is_finished());
}

#[test]
fn it_pins_no_snapshot_and_holds_up_no_index_build() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("CREATE TABLE orders (id bigint); SELECT beehive_try_acquire('m/1')");
    let (call, _) = follower(&db, "m/");
    a.wait_until(&format!(
        "SELECT backend_xmin IS NULL AND backend_xid IS NULL FROM pg_stat_activity WHERE pid = {}",
        call.pid()
    ));
    a.run("CREATE INDEX CONCURRENTLY ON orders (id)");
    a.run("VACUUM FULL");
    assert!(!call.is_finished());
    a.run("SELECT beehive_unlock('m/1')");
    call.text();
}

#[test]
fn it_is_refused_inside_a_transaction_block() {
    let mut conn = Database::new().connect();
    let error = conn.fails("BEGIN; CALL beehive_follow('m/')", "2D000");
    assert!(error.message().contains("beehive_follow"), "{error}");
    assert_hinted(&error);
}

#[test]
fn a_cancel_or_a_timeout_ends_it_and_the_connection_can_follow_again() {
    let db = Database::new();
    let mut a = db.node("a");
    let (call, seen) = follower(&db, "m/");
    a.run(&format!("SELECT pg_cancel_backend({})", call.pid()));
    let (mut conn, _) = call.fails("57014");
    for (setting, sqlstate) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
        conn.run(&format!("SET {setting} = '200 ms'"));
        conn.fails(&follow_sql("m/", &seen, "1 hour"), sqlstate);
        conn.run("RESET ALL");
    }
    let call = conn.block(&follow_sql("other/", &seen, "1 hour"));
    a.takes("other/1");
    assert_ne!(call.text(), seen);
}

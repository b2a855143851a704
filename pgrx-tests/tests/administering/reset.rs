//! `beehive_reset`.

use beehive_tests::{Conn, Database, Inspect, Locks, assert_hinted, enqueue, user};

const RESET: &str = "SELECT beehive_reset(current_database())";

/// The number of rows in each of beehive's tables that has any.
fn stored(conn: &mut Conn) -> Vec<String> {
    let tables = conn.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'beehive_private'");
    let count = |table: String| {
        let rows = conn.int(&format!("SELECT count(*) FROM beehive_private.{table}"));
        (rows > 0).then(|| format!("{table} {rows}"))
    };
    tables.into_iter().filter_map(count).collect()
}

/// A database with every kind of row, and the connection of a node that has lost a lock.
fn used() -> (Database, Conn) {
    let db = Database::new();
    let (mut a, mut b) = (user(&db, "tester", "a"), db.node("b"));
    a.takes_and_outlives("lost");
    b.takes("lost");
    a.takes("held");
    a.takes_and_outlives("expired");
    a.run("SELECT beehive_heartbeat(), beehive_create('free'), beehive_request('lost')");
    a.run("SELECT beehive_job_finish(beehive_job_start('job', permanent => true))");
    b.run(
        "SELECT beehive_acquire('crowd', n::text, shared => true) FROM generate_series(1, 2100) n",
    );
    b.run("SELECT beehive_set_permits('limited', 2), beehive_acquire_path('t/42/doc')");
    a.run("SELECT beehive_request_path('t/42')");
    a.run("SELECT beehive_job_claim('nightly', '* * * * *', at => date_trunc('minute', now()))");
    assert_eq!(
        a.int("SELECT count(*) FROM beehive_job_runs WHERE job = 'nightly'"),
        1
    );
    (db, a)
}

#[test]
fn it_leaves_nothing_but_the_levels_and_tokens_go_on_rising() {
    let (db, mut a) = used();
    let (mut admin, elsewhere) = (db.connect(), Database::new());
    elsewhere.node("a").takes("held");
    let token = a.takes("held");
    admin.run(RESET);
    assert_eq!(stored(&mut admin), ["grants 1"]);
    a.fails("SELECT beehive_renew('held')", "55000");
    a.gives(
        "SELECT beehive_heartbeat(), beehive_job_start('job', permanent => true)",
        "{}|job",
    );
    assert!(db.node("b").takes("held") > token);
    assert_eq!(elsewhere.connect().holders("held"), "a");
}

#[test]
fn a_rollback_brings_everything_back_and_nobody_gets_a_lock_meanwhile() {
    let (db, mut a) = used();
    let mut admin = db.connect();
    let before = stored(&mut admin);
    admin.run(&format!("BEGIN; {RESET}"));
    assert!(!db.node("c").tries("held"));
    admin.run("ROLLBACK");
    assert_eq!(stored(&mut admin), before);
    a.gives(
        "SELECT beehive_heartbeat(), beehive_is_held('held')",
        "{lost}|t",
    );
}

#[test]
fn it_needs_the_level_admin_and_this_database_s_name() {
    let db = Database::new();
    let (mut a, mut admin) = (user(&db, "tester", "a"), db.connect());
    a.takes("x");
    a.fails(RESET, "42501");
    for wrong in ["'postgres'", "upper(current_database())"] {
        assert_hinted(&admin.fails(&format!("SELECT beehive_reset({wrong})"), "22023"));
    }
    admin.fails("SELECT beehive_reset(NULL)", "22023");
    admin.fails(&format!("BEGIN READ ONLY; {RESET}"), "25006");
    assert_eq!(a.holders("x"), "a");
}

#[test]
fn a_blocked_call_gets_its_lock_and_a_guarded_transaction_fails() {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes("x");
    let waiter = enqueue(&db, "b", "SELECT beehive_acquire('x') IS NOT NULL");
    a.run("BEGIN; SELECT beehive_guard('x')");
    db.connect().run(RESET);
    assert_eq!(waiter.text(), "t");
    a.fails("COMMIT", "55000");
}

#[test]
fn behind_an_open_transaction_it_names_the_process_and_removes_nothing() {
    let db = Database::new();
    let (mut a, mut admin) = (db.node("a"), db.connect());
    a.takes("first");
    a.run("BEGIN; SELECT beehive_try_acquire('open')");
    let error = admin.fails(RESET, "55P03");
    assert!(error.message().contains(&a.pid().to_string()), "{error}");
    assert_eq!(admin.holders("first"), "a");
}

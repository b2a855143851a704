//! Holds that last as long as their connection.

use beehive_tests::{Conn, Database, Inspect, Psql, enqueue};

use crate::{TRY, UNLOCK};

const KEEP: &str = "SELECT beehive_acquire('x', 'a', lease => '1 hour', keep_alive => true);";
const ACQUIRE: &str = "SELECT beehive_acquire('x') IS NOT NULL";

fn close(conn: Conn, observer: &mut Conn) {
    let pid = conn.pid();
    drop(conn);
    observer.wait_for_exit(pid);
}

#[test]
fn the_hold_outlasts_its_lease_without_renewal() {
    for call in [
        "SELECT beehive_acquire(?)",
        "CALL beehive_lock(?)",
        "SELECT beehive_request(?); SELECT beehive_await('x')",
    ] {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        a.run(&call.replace('?', "'x', lease => '300 ms', keep_alive => true"));
        assert!(
            b.is("SELECT beehive_acquire('x', wait => '600 ms') IS NULL"),
            "{call}"
        );
        assert_eq!(
            b.status("x", "state, node, pid"),
            format!("held|a|{}", a.pid())
        );
        assert!(a.is("SELECT beehive_is_held('x')"));
        a.run(UNLOCK);
        assert!(b.is(TRY));
    }
}

#[test]
fn closing_the_connection_frees_its_kept_holds_and_no_others() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(&format!("{KEEP} SELECT beehive_acquire('leased')"));
    let mut twin = db.node("a");
    twin.run("SELECT beehive_acquire('twin', keep_alive => true)");
    close(a, &mut b);
    assert_eq!(
        b.rows("SELECT name FROM beehive_held_locks ORDER BY 1"),
        ["leased", "twin"]
    );
    assert!(!twin.is("SELECT beehive_is_held('x')"));
    assert!(b.is(TRY));
}

#[test]
fn a_waiter_gets_the_lock_of_a_killed_client() {
    for state in [
        "",
        "BEGIN; SELECT 1;",
        "BEGIN; SELECT beehive_renew('x', 'a');",
    ] {
        let db = Database::new();
        let mut a = Psql::start(&db);
        a.run(&format!("{KEEP} {state}"));
        let b = enqueue(&db, "b", ACQUIRE);
        drop(a);
        assert_eq!(b.text(), "t", "{state}");
    }
}

#[test]
fn a_waiter_gets_the_lock_of_a_client_killed_during_a_long_statement() {
    let db = Database::new();
    let mut a = Psql::start(&db);
    a.run(&format!("SET statement_timeout = 0; {KEEP}"));
    a.send("SELECT pg_sleep(3600);");
    db.connect().wait_until(&format!(
        "SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = {}",
        a.backend()
    ));
    let b = enqueue(&db, "b", ACQUIRE);
    drop(a);
    assert_eq!(b.text(), "t");
}

#[test]
fn a_waiter_gets_the_lock_of_a_terminated_backend() {
    let db = Database::new();
    let mut a = db.connect();
    a.run(KEEP);
    let b = enqueue(&db, "b", ACQUIRE);
    db.connect()
        .run("SELECT pg_terminate_backend(pid) FROM beehive_status('x')");
    assert_eq!(b.text(), "t");
}

#[test]
fn a_watcher_learns_that_the_connection_ended() {
    let db = Database::new();
    let mut a = db.connect();
    let token = a.int(KEEP);
    let watcher = db.connect().block(&format!(
        "SELECT count(*) FROM beehive_watch('x', {token}) WHERE state = 'held'"
    ));
    drop(a);
    assert_eq!(watcher.text(), "0");
}

#[test]
fn the_hold_survives_whatever_the_connection_does_short_of_ending() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_acquire('x', lease => '50 ms', keep_alive => true)");
    a.run(&format!("BEGIN; {UNLOCK}; ROLLBACK"));
    a.run("SELECT beehive_renew('x'), beehive_heartbeat(), pg_advisory_unlock_all()");
    a.fails("SELECT 1 / 0", "22012");
    a.run("RESET ALL; DISCARD PLANS; DISCARD TEMP");
    b.outlast("100 ms");
    assert!(!b.is(TRY));
}

#[test]
fn a_rollback_undoes_the_grant() {
    let db = Database::new();
    let mut a = db.connect();
    a.run(&format!("BEGIN; {KEEP} ROLLBACK"));
    assert!(db.node("b").is(TRY));
}

#[test]
fn a_later_hold_of_the_same_node_is_not_tied_to_the_connection() {
    for give_up in [UNLOCK, "SELECT 1"] {
        let db = Database::new();
        let (mut first, mut second) = (db.node("a"), db.node("a"));
        first.run(&format!("{KEEP} {give_up}"));
        second.run("SELECT beehive_acquire('x', if_held => 'replace')");
        close(first, &mut second);
        assert_eq!(second.holders("x"), "a", "{give_up}");
    }
}

#[test]
fn a_dead_connection_gives_back_only_its_own_permit() {
    let permit = "SELECT beehive_acquire('x', permits => 2, keep_alive => true)";
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(permit);
    b.run(permit);
    let c = enqueue(&db, "c", permit);
    drop(a);
    let _c = c.finish();
    assert_eq!(b.holders("x"), "b c");
}

#[test]
fn a_heartbeat_does_not_bring_back_the_hold_of_a_dead_connection() {
    let db = Database::new();
    let (mut first, mut second) = (db.node("a"), db.node("a"));
    first.run(KEEP);
    close(first, &mut second);
    second.run(crate::HEARTBEAT);
    assert!(db.node("b").is(TRY));
}

#[test]
fn it_tightens_tcp_timeouts_that_the_session_has_set_laxer() {
    let mut a = Database::new().node("a");
    a.run("SET tcp_keepalives_idle = '2 h'; SET tcp_user_timeout = '2 h'");
    a.run("SELECT beehive_acquire('x', lease => '10 s', keep_alive => true)");
    for (name, lease) in [("tcp_keepalives_idle", 10), ("tcp_user_timeout", 10_000)] {
        let value = a.int(&format!(
            "SELECT setting FROM pg_settings WHERE name = '{name}'"
        ));
        assert!((1..=lease).contains(&value), "{name} is {value}");
    }
}

#[test]
fn a_hold_released_during_a_forced_unlock_that_rolls_back_is_free() {
    let db = Database::new();
    let (mut a, mut admin) = (db.node("a"), db.connect());
    a.run(KEEP);
    assert_eq!(admin.int("BEGIN; SELECT beehive_force_unlock('x')"), 1);
    assert!(!a.is("SELECT beehive_release('x')"));
    admin.run("ROLLBACK");
    assert!(db.node("b").is(TRY));
}

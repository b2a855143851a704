//! Nobody keeps a lock by freezing.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use beehive_tests::{
    Conn, Database, HEARTBEAT, Inspect, POSTGRES, Psql, RENEW, Signal, TRY, UNLOCK, acquire,
    enqueue, eventually, output_of, signal, user,
};
use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

const EVICTIONS: &str = "SELECT name, node, by_node FROM beehive_events WHERE event = 'eviction'";

/// Checks that `b` waits in vain for well over the lease, and that `a` can then commit.
#[track_caller]
fn assert_left_alone(a: &mut Conn, b: &mut Conn) {
    assert!(b.is("SELECT beehive_acquire('x', wait => '500 ms') IS NULL"));
    a.run("COMMIT");
    assert_eq!(b.rows(EVICTIONS), [""; 0]);
}

#[test]
fn a_waiter_evicts_a_client_stopped_with_an_uncommitted_grant() {
    let db = Database::new();
    let (mut a, mut b) = (Psql::start(&db), db.node("b"));
    b.run("CREATE TABLE work ()");
    let began = b.now();
    a.run("BEGIN; SELECT beehive_acquire('x', 'a', lease => '500 ms'); INSERT INTO work DEFAULT VALUES;");
    signal(a.pid(), Signal::SIGSTOP);
    b.run(&acquire("1 min"));
    assert_eq!(
        b.status("x", &format!("node, acquired_at - '{began}' >= '500 ms'")),
        "b|t"
    );
    assert_eq!(b.text(EVICTIONS), "x|a|b");

    signal(a.pid(), Signal::SIGCONT);
    a.send("COMMIT;");
    assert!(a.try_reply().is_err());
    assert_eq!(b.int("SELECT count(*) FROM work"), 0);
}

#[test]
fn tries_and_waits_get_past_every_kind_of_uncommitted_change() {
    for change in [
        RENEW,
        UNLOCK,
        HEARTBEAT,
        "SAVEPOINT s; SELECT beehive_renew('x'); RELEASE s",
    ] {
        for contender in [TRY, "SELECT beehive_acquire('x') > 0"] {
            let db = Database::new();
            let (mut a, mut b) = (db.node("a"), db.node("b"));
            a.run(&acquire("100 ms"));
            a.run(&format!("BEGIN; {change}"));
            b.wait_until(contender);
            assert!(a.try_rows("COMMIT").is_err(), "{change}");
        }
    }
}

#[test]
fn a_client_frozen_with_an_uncommitted_request_is_evicted() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("BEGIN; SELECT beehive_request('x', lease => '100 ms')");
    assert!(db.node("b").int(&acquire("1 min")) > 0);
}

/// Sends a statement as a driver does, up to but without the Sync that would commit it.
fn execute_without_sync(db: &Database, sql: &str) -> TcpStream {
    let mut bytes = BytesMut::new();
    frontend::startup_message([("user", POSTGRES), ("database", db.name())], &mut bytes).unwrap();
    frontend::parse("", sql, [], &mut bytes).unwrap();
    let no_parameters = |(), _: &mut BytesMut| Ok(IsNull::No);
    assert!(frontend::bind("", "", [], [], no_parameters, [], &mut bytes).is_ok());
    frontend::execute("", 0, &mut bytes).unwrap();
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, db.port())).unwrap();
    socket.write_all(&bytes).unwrap();
    socket
}

#[test]
fn a_client_frozen_before_its_sync_is_evicted() {
    let db = Database::new();
    let mut b = db.node("b");
    let mut socket =
        execute_without_sync(&db, "SELECT beehive_acquire('x', 'a', lease => '300 ms')");
    b.wait_until(
        "SELECT activity.state = 'active' AND wait_event = 'ClientRead'
         FROM beehive_status('x') JOIN pg_stat_activity activity USING (pid)",
    );
    b.run(&acquire("1 min"));
    assert_eq!(b.text(EVICTIONS), "x|a|b");
    let mut replies = Vec::new();
    socket.read_to_end(&mut replies).unwrap();
    assert!(String::from_utf8_lossy(&replies).contains("57P01"));
}

#[test]
fn a_client_that_stopped_reading_its_results_is_evicted() {
    let db = Database::new();
    let mut b = db.node("b");
    let _socket = execute_without_sync(
        &db,
        "SELECT (SELECT beehive_acquire('x', 'a', lease => '300 ms')), repeat('-', 100000)
         FROM generate_series(1, 10000)",
    );
    b.wait_until("SELECT wait_event = 'ClientWrite' FROM beehive_status('x') JOIN pg_stat_activity USING (pid)");
    b.run(&acquire("1 min"));
    assert_eq!(b.text(EVICTIONS), "x|a|b");
}

#[test]
fn an_ordinary_user_evicts_a_superuser() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), user(&db, "user", "b"));
    a.run(&format!("BEGIN; {}", acquire("100 ms")));
    assert!(b.int(&acquire("1 min")) > 0);
}

#[test]
fn a_client_idle_for_less_than_the_lease_is_left_alone() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(&format!("BEGIN; {}", acquire("1 min")));
    assert!(!b.is("SELECT beehive_try_acquire('x', lease => '1 ms')"));
    assert_left_alone(&mut a, &mut b);
}

#[test]
fn a_client_in_a_long_statement_is_left_alone() {
    let db = Database::new();
    let mut b = db.node("b");
    b.run("SELECT pg_advisory_lock(1)");
    let a = db
        .node("a")
        .block(&format!("{}; SELECT pg_advisory_lock(1)", acquire("50 ms")));
    assert!(b.is("SELECT beehive_acquire('x', wait => '500 ms') IS NULL"));
    b.run("SELECT pg_advisory_unlock(1)");
    a.finish();
}

#[test]
fn a_client_that_keeps_sending_statements_is_left_alone() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(&format!("BEGIN; {}", acquire("2 s")));
    let b = enqueue(&db, "b", &acquire("1 min"));
    // Between the polls it is idle, as a contender will mostly find it.
    eventually("the transaction is older than the lease", || {
        a.is("SELECT clock_timestamp() - now() > '3 s'")
    });
    a.run(&format!("{UNLOCK}; COMMIT"));
    b.finish();
    assert_eq!(a.rows(EVICTIONS), [""; 0]);
}

#[test]
fn a_client_that_keeps_making_fast_path_calls_is_left_alone() {
    let (db, dir) = (Database::new(), tempfile::tempdir().unwrap());
    let path = dir.path().join("pipe");
    output_of(Command::new("mkfifo").arg(&path));
    // Opened for reading too, it does not wait for psql.
    let mut pipe = File::options().read(true).write(true).open(&path).unwrap();
    let (mut a, mut b) = (Psql::start(&db), db.node("b"));
    // A connection's first use of a large object sends an ordinary statement.
    a.run("\\lo_import /dev/null");
    a.run("BEGIN; SELECT beehive_acquire('x', 'a', lease => '3 s');");
    a.send(&format!("\\lo_import '{}'", path.display()));
    let began = b.now();
    eventually("the import is older than the lease", || {
        pipe.write_all(b"-").unwrap();
        let is_old = b.is(&format!("SELECT clock_timestamp() - '{began}' > '4 s'"));
        assert!(!b.is(TRY));
        is_old
    });
    drop(pipe);
    a.reply();
    a.run("COMMIT;");
    assert_eq!(b.rows(EVICTIONS), [""; 0]);
}

/// A new database, and the connection of `b`, which has yet to commit its takeover of `a`'s hold.
fn uncommitted_takeover(lease: &str) -> (Database, Conn) {
    let db = Database::new();
    let mut b = db.node("b");
    db.node("a").run(&acquire("200 ms"));
    b.wait_for_expiry("x");
    b.run(&format!("BEGIN; {}", acquire(lease)));
    (db, b)
}

#[test]
fn a_taker_idle_for_longer_than_the_losers_lease_is_left_alone() {
    let (db, mut b) = uncommitted_takeover("1 hour");
    let mut c = db.node("c");
    c.outlast("300 ms");
    assert!(!c.is(TRY));
    assert!(!db.node("a").is(TRY));
    assert_left_alone(&mut b, &mut c);
}

#[test]
fn the_eviction_of_a_frozen_taker_names_the_taker() {
    for node in ["c", "a"] {
        let (db, mut b) = uncommitted_takeover("100 ms");
        let mut contender = db.node(node);
        contender.wait_until(TRY);
        assert_eq!(contender.text(EVICTIONS), format!("x|b|{node}"));
        assert!(b.try_rows("COMMIT").is_err());
    }
}

#[test]
fn a_frozen_client_that_blocks_nobody_is_left_alone() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("BEGIN; SELECT beehive_acquire('x', lease => '1 ms', shared => true)");
    b.outlast("20 ms");
    assert_eq!(b.status("x", "state"), "pending");
    assert!(b.is(
        "SELECT beehive_acquire('x', shared => true, wait => '0') > 0 AND beehive_try_acquire('y')"
    ));
    b.outlast("50 ms");
    a.run("COMMIT");
}

#[test]
fn eviction_can_be_turned_off() {
    let db = Database::new();
    db.connect().run(&format!(
        "ALTER DATABASE {} SET beehive.evict_stalled = off",
        db.name()
    ));
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(&format!("BEGIN; {}", acquire("1 ms")));
    assert_left_alone(&mut a, &mut b);
}

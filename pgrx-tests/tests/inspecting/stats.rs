//! `beehive_stats`. The counters are the server's, so each test has a server of its own.

use beehive_tests::{Conn, Database, Inspect, Locks, Server, race};

fn private() -> (Server, Database) {
    let server = Server::builder().set("fsync", "off").start();
    let db = server.create_database("stats");
    (server, db)
}

fn assert_counted(conn: &mut Conn, columns: &str, expected: &str) {
    conn.gives(&format!("SELECT {columns} FROM beehive_stats"), expected);
}

#[test]
fn each_kind_of_call_has_its_counter() {
    let (_server, db) = private();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let common = "grants, renewals, refusals, releases, heartbeats";
    assert_counted(&mut a, common, "0|0|0|0|0");
    a.takes("x");
    a.run("SELECT beehive_renew('x'), beehive_try_acquire('x')");
    b.run("SELECT beehive_try_acquire('x') FROM generate_series(1, 3)");
    a.run("SELECT beehive_heartbeat() FROM generate_series(1, 4)");
    a.run("SELECT beehive_unlock('x')");
    assert_counted(&mut b, common, "1|2|3|1|4");

    a.takes_and_outlives("x");
    b.takes("x");
    b.run("BEGIN; SELECT beehive_guard('x')");
    a.run("SELECT beehive_force_unlock('x')");
    b.fails("COMMIT", "55000");
    assert_counted(&mut a, "takeovers, guard_failures, forced_unlocks", "1|1|1");

    let removed =
        a.text("SET beehive.retention = '1 ms'; SELECT beehive_cleanup() FROM pg_sleep(0.01)");
    assert_ne!(removed, "0");
    assert_counted(&mut a, "rows_cleaned", &removed);
}

#[test]
fn waits_are_counted_and_waiting_is_a_gauge() {
    let (_server, db) = private();
    let mut a = db.node("a");
    a.takes("x");
    let waiter = db.node("b").block("SELECT beehive_acquire('x') > 0");
    assert_counted(&mut a, "waits, waiting, timeouts", "1|1|0");
    a.run("SELECT beehive_unlock('x')");
    assert_eq!(waiter.text(), "t");
    a.gives("SELECT beehive_acquire('x', wait => '300 ms')", "NULL");
    assert_counted(&mut a, "waits, waiting, timeouts", "2|0|1");
}

#[test]
fn a_request_is_one_wait_however_it_is_taken_up_and_a_timeout_only_if_it_is_given_up() {
    let (_server, db) = private();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let take_ups = [
        "SELECT beehive_await('x', wait => '5 ms')",
        "SELECT beehive_try_acquire('x')",
        "SELECT beehive_acquire('x', wait => '5 ms')",
        "CALL beehive_attend(wait => '5 ms')",
    ];
    for (earlier, take_up) in take_ups.into_iter().enumerate() {
        a.takes("x");
        for sql in ["SELECT beehive_request('x')", take_up].repeat(2) {
            b.run(sql);
        }
        a.run("SELECT beehive_unlock('x')");
        b.run(take_up);
        b.run("SELECT beehive_unlock('x', token => beehive_token('x'))");
        assert_counted(&mut a, "waits, timeouts", &format!("{}|0", earlier + 1));
    }
    a.run("SELECT beehive_request('x'), beehive_await('x')");
    a.run("SELECT beehive_request_path('p/q'), beehive_await('p/q')");
    assert_counted(&mut a, "waits, timeouts", "4|0");
    b.run("SELECT beehive_request_path('x/y'), beehive_await('x/y', wait => '5 ms')");
    assert_counted(&mut a, "waits, timeouts", "5|0");
    b.run("SELECT beehive_release('x/y')");
    assert_counted(&mut a, "waits, timeouts", "5|1");
    b.run("SELECT beehive_job_start('x', retries => 3, retry_delay => '1 ms', wait => '1 ms')");
    assert_counted(&mut a, "waits, timeouts", "6|2");
}

#[test]
fn the_times_are_those_of_the_holds_that_have_ended_and_their_waits() {
    let (_server, db) = private();
    let mut a = db.node("a");
    a.run("SET beehive.history_min_duration = 0; SELECT beehive_acquire('x')");
    let waiter = db.node("b").block("SELECT beehive_acquire('x')");
    a.outlast("20 ms");
    a.run("SELECT beehive_unlock('x')");
    waiter.finish();
    a.run("SELECT beehive_force_unlock('x')");
    let sums = "(time_waited, time_held) = (SELECT sum(waited), sum(ended_at - acquired_at) FROM beehive_history)";
    assert_counted(&mut a, &format!("time_waited >= '20 ms', {sums}"), "t|t");
}

#[test]
fn no_count_is_lost_between_connections_or_databases() {
    let (server, db) = private();
    let mut conns = db.nodes(3);
    conns.extend(server.create_database("other").nodes(3));
    race(&mut conns, |index, conn| {
        conn.run(&format!(
            "SELECT beehive_try_acquire('{index}-' || n) FROM generate_series(1, 2000) n"
        ));
    });
    drop(conns);
    assert_counted(&mut db.connect(), "grants", "12000");
}

#[test]
fn a_restart_starts_them_again() {
    let (mut server, db) = private();
    db.connect().takes("x");
    let started = db.connect().text("SELECT started_at FROM beehive_stats");
    server.restart();
    let columns = format!("grants, started_at > '{started}'");
    assert_counted(&mut db.connect(), &columns, "0|t");
}

//! One clock, whatever the wall clock and the time zone do.

use beehive_tests::{Database, Inspect, Server, enqueue};

use crate::{HEARTBEAT, HOUR, RENEW, TRY, Timed, UNLOCK, acquire};

/// Steps the clock, and checks that the server sees the step.
fn step(timed: &Timed, seconds: i64) {
    let mut conn = timed.db.connect();
    let before = conn.now();
    timed.clock.step(seconds);
    let seen = conn.int(&format!(
        "SELECT extract(epoch FROM clock_timestamp() - '{before}')::int"
    ));
    assert!((seconds..seconds + 60).contains(&seen));
}

#[test]
fn a_step_forwards_expires_nothing() {
    let timed = Timed::start(Server::builder());
    let mut a = timed.db.node("a");
    a.run("SELECT beehive_acquire('x'), beehive_job_start('job', retention => '5 min')");
    timed.db.node("b").run("SELECT beehive_request('x')");
    let c = enqueue(
        &timed.db,
        "c",
        "SELECT beehive_acquire('x', wait => '5 min') IS NOT NULL",
    );
    step(&timed, HOUR);

    let mut rival = timed.db.node("rival");
    assert!(rival.is("SELECT beehive_job_start('job') IS NULL"));
    assert!(rival.is("SELECT beehive_acquire('x', wait => '1.2 s') IS NULL"));
    assert_eq!((a.holders("x"), a.queue("x")), ("a".into(), "b c".into()));
    a.run(&format!("{UNLOCK}; SELECT beehive_unlock('x', 'b')"));
    assert_eq!(c.text(), "t");
}

#[test]
fn a_step_backwards_prolongs_no_lease_and_no_wait() {
    let timed = Timed::start(Server::builder());
    let mut a = timed.db.node("a");
    a.run(&format!(
        "SELECT beehive_acquire('y'); {}; {HEARTBEAT}",
        acquire("1 s")
    ));
    let waits = [
        acquire("1 min"),
        "SELECT beehive_acquire('y', wait => '1 s')".into(),
    ]
    .map(|call| timed.db.connect().spawn(&call));
    a.wait_until("SELECT count(*) > 0 FROM beehive_requests");
    step(&timed, -HOUR);
    assert_eq!(waits.map(|wait| wait.text() == "NULL"), [false, true]);
}

#[test]
fn times_are_shown_by_the_present_wall_clock() {
    let timed = Timed::start(Server::builder());
    let mut a = timed.db.node("a");
    a.run(TRY);
    for seconds in [HOUR, -2 * HOUR] {
        step(&timed, seconds);
        assert_eq!(
            a.status(
                "x",
                "expires_at - clock_timestamp() BETWEEN '4 min' AND '5 min'"
            ),
            "t"
        );
        assert!(a.is(&format!("{RENEW} - now() BETWEEN '299 s' AND '6 min'")));
    }
}

#[test]
fn a_step_evicts_nobody() {
    let timed = Timed::start(Server::builder());
    let mut a = timed.db.node("a");
    a.run(&format!("BEGIN; {TRY}"));
    step(&timed, HOUR);
    assert!(
        timed
            .db
            .node("b")
            .is("SELECT beehive_acquire('x', wait => '300 ms') IS NULL")
    );
    a.run("COMMIT");
    assert_eq!(a.holders("x"), "a");
}

#[test]
fn tokens_rise_over_a_step_backwards_a_cleanup_and_a_crash() {
    let mut timed = Timed::start(Server::builder().set("beehive.retention", "1 ms"));
    let mut last = 0;
    for (seconds, crash) in [(HOUR, false), (-HOUR, false), (-HOUR, true), (-HOUR, true)] {
        step(&timed, seconds);
        if crash {
            timed.server.kill();
            timed.server.start();
        }
        let mut a = timed.db.node("a");
        let token = a.int(&acquire("1 min"));
        assert!(token > last, "{token} after {last}");
        last = token;
        a.run(UNLOCK);
        a.wait_until("SELECT beehive_cleanup(); SELECT count(*) = 0 FROM beehive_locks");
    }
}

#[test]
fn a_day_of_lease_is_24_hours_over_a_change_to_summer_time() {
    let mut timed = Timed::start(Server::builder());
    let until_the_eve =
        "SELECT extract(epoch FROM '2100-03-27 12:00 Europe/Berlin' - now())::bigint";
    let seconds = timed.db.connect().int(until_the_eve);
    timed.outage(seconds);
    let mut a = timed.db.node("a");
    a.run("SET TimeZone = 'Europe/Berlin'");
    assert_eq!(a.text("SELECT now() + '1 day' - now()"), "23:00:00");
    a.run(&acquire("1 day"));
    assert_eq!(
        a.status("x", "extract(epoch FROM expires_at - acquired_at)::int"),
        "86400"
    );
}

#[test]
fn the_clock_is_read_at_the_decision_not_at_the_start_of_the_transaction() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    b.run("BEGIN");
    a.run(&acquire("100 ms"));
    a.wait_for_expiry("x");
    assert!(b.is(TRY));
    assert_eq!(b.status("x", "acquired_at - now() >= '100 ms'"), "t");
}

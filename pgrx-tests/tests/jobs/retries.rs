//! `retries`, `first_delay`, `retry_delay` and `wait`. Time is only ever bounded from below.

use std::time::Instant;

use beehive_tests::{Conn, Database, Locks};

use crate::support::{Jobs, start, workers};

/// Asserts that the start is refused, and no sooner than this.
#[track_caller]
fn assert_refused_after(conn: &mut Conn, arguments: &str, milliseconds: u128) {
    let began = Instant::now();
    assert!(!conn.starts(arguments));
    let took = began.elapsed();
    assert!(took.as_millis() >= milliseconds, "{arguments}: {took:?}");
}

#[test]
fn without_retries_there_is_no_pause() {
    let (mut a, mut b) = workers();
    assert!(a.starts("retries => 5, retry_delay => '1 day'"));
    assert!(!b.starts("retry_delay => '1 day'"));
}

#[test]
fn every_pause_and_every_wait_is_taken_before_giving_up() {
    let (mut a, mut b) = workers();
    assert!(a.starts(""));
    assert_refused_after(&mut b, "first_delay => '100 ms'", 100);
    assert_refused_after(&mut b, "wait => '100 ms'", 100);
    assert_refused_after(&mut b, "retries => 3, retry_delay => '50 ms'", 150);
    let all = "first_delay => '50 ms', retries => 2, retry_delay => '30 ms', wait => '40 ms'";
    assert_refused_after(&mut b, all, 50 + 2 * 30 + 3 * 40);
    b.gives("SELECT node FROM beehive_requests", "");
}

#[test]
fn the_job_starts_after_the_first_delay() {
    let mut a = Database::new().node("a");
    a.run("BEGIN");
    assert!(a.starts("first_delay => '100 ms'"));
    a.sees_job("started_at >= now() + '100 ms'", "t");
}

#[test]
fn a_retry_or_a_wait_gets_the_job_once_it_is_freed() {
    let db = Database::new();
    let mut a = db.node("a");
    for arguments in [
        "retries => -1, retry_delay => '20 ms'",
        "retries => 100000, retry_delay => '20 ms'",
        "wait => '1 hour'",
    ] {
        assert!(a.starts(""));
        let b = db.node("b").block(&start(arguments));
        assert!(a.finishes());
        let (mut b, name) = b.finish();
        assert_eq!(name, "job");
        assert!(b.finishes());
    }
}

#[test]
fn a_waiter_runs_a_permanent_job_only_if_the_first_run_is_rolled_back() {
    let (mut a, b) = workers();
    let waiting = start("permanent => true, wait => '1 hour'");
    a.run(&format!("BEGIN; {waiting}"));
    let b = b.block(&waiting);
    a.run("ROLLBACK");
    assert_eq!(b.text(), "job");
    assert!(!a.starts("permanent => true, wait => '50 ms'"));
}

#[test]
fn a_retry_takes_over_a_job_whose_lease_runs_out() {
    let (mut a, mut b) = workers();
    assert!(a.starts("lease => '200 ms'"));
    assert!(b.starts("retries => -1, retry_delay => '20 ms'"));
    b.sees_job("node, attempt", "b|2");
}

#[test]
fn the_period_is_that_of_the_call_not_of_the_attempt() {
    let mut a = Database::new().node("a");
    a.run("BEGIN");
    let name = a.text(&start(
        "date_format => 'yyyy-MM-dd HH:mm:ss', first_delay => '1 s'",
    ));
    let period = name.strip_prefix("job").expect("the job's name");
    a.sees_job(&format!("started_at - '{period}' >= '1 s'"), "t");
}

#[test]
fn a_timeout_ends_any_pause_and_starts_nothing() {
    let (mut a, mut b) = workers();
    assert!(a.starts(""));
    for arguments in [
        "first_delay => '1 day'",
        "retries => 1, retry_delay => '1 day'",
        "retries => -1, retry_delay => '0'",
        "wait => '1 day'",
    ] {
        let sql = format!("SET LOCAL statement_timeout = 50; {}", start(arguments));
        b.fails(&sql, "57014");
    }
    assert!(a.finishes());
    assert!(a.starts(""));
}

#[test]
fn a_caller_that_pauses_holds_nobody_back() {
    let (mut a, b) = workers();
    assert!(a.starts(""));
    let pausing = b.block(&start("retries => 1, retry_delay => '1 day'"));
    assert!(a.finishes());
    assert!(a.starts(""));
    a.run(&format!("SELECT pg_cancel_backend({})", pausing.pid()));
    pausing.fails("57014");
}

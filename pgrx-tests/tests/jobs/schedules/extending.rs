//! `beehive_job_extend`, which is ShedLock's `extend`.

use beehive_tests::{Conn, Locks};

use super::support::{Schedules, hosts};

/// Extends `job`, and gives the minutes until the end that the call and the view report.
fn extend(conn: &mut Conn, arguments: &str) -> String {
    let end = conn.text(&format!("SELECT beehive_job_extend('job', {arguments})"));
    if end == "NULL" {
        return end;
    }
    conn.gives("SELECT expires_at FROM beehive_jobs", &end);
    minutes_left(conn)
}

fn minutes_left(conn: &mut Conn) -> String {
    conn.text("SELECT round(extract(epoch FROM expires_at - now()) / 60) FROM beehive_jobs")
}

#[test]
fn the_new_end_counts_from_now_and_may_be_earlier() {
    let (mut a, _) = hosts();
    a.run("SELECT beehive_job_start('job', retention => '10 min')");
    assert_eq!(extend(&mut a, "retention => '1 hour'"), "60");
    assert_eq!(extend(&mut a, "retention => '5 min'"), "5");
    assert_eq!(extend(&mut a, "'a'"), "5");
    assert!(a.is("SELECT beehive_job_finish('job')"));
    a.sees("job", "state", "free");
}

#[test]
fn it_may_raise_the_minimum_hold() {
    let (mut a, mut b) = hosts();
    a.run("SELECT beehive_job_start('job', retention => '10 min', hold_at_least => '1 ms')");
    assert_eq!(extend(&mut a, "hold_at_least => '30 min'"), "30");
    assert_eq!(extend(&mut a, "retention => '1 hour'"), "60");
    assert!(a.is("SELECT beehive_job_finish('job')"));
    assert_eq!(minutes_left(&mut a), "30");
    b.gives("SELECT beehive_job_start('job')", "NULL");
}

#[test]
fn it_never_shortens_a_permanent_record() {
    let (mut a, _) = hosts();
    a.run("SELECT beehive_job_start('job', permanent => true, retention => '1 hour')");
    assert_eq!(
        extend(&mut a, "retention => '1 min', hold_at_least => '0'"),
        "60"
    );
    assert_eq!(extend(&mut a, "retention => '2 hours'"), "120");
    assert!(a.is("SELECT beehive_job_finish('job')"));
    assert_eq!(minutes_left(&mut a), "120");
}

#[test]
fn it_is_refused_for_a_job_that_has_run_out_has_finished_or_is_anothers() {
    const LONGER: &str = "retention => '1 hour'";
    let (mut a, mut b) = hosts();
    assert_eq!(extend(&mut a, LONGER), "NULL");
    a.run("SELECT beehive_job_start('job', retention => '1 ms')");
    a.wait_until("SELECT state = 'abandoned' FROM beehive_jobs");
    assert_eq!(extend(&mut a, LONGER), "NULL");
    b.gives(
        "SELECT beehive_job_start('job', hold_at_least => '5 min')",
        "job",
    );
    assert_eq!(extend(&mut a, LONGER), "NULL");
    assert!(b.is("SELECT beehive_job_finish('job')"));
    assert_eq!(extend(&mut b, LONGER), "NULL");
    assert_eq!(minutes_left(&mut b), "5");
}

#[test]
fn it_sets_the_lease_of_a_claimed_attempt() {
    let (mut a, _) = hosts();
    let attempt = a.claims("03:00", "", "03:00 #1");
    a.run("SELECT beehive_job_extend(name, retention => '1 hour') FROM beehive_jobs");
    assert_eq!(minutes_left(&mut a), "60");
    assert!(a.finishes(&attempt));
    a.sees_runs(&["03:00 #1 a succeeded"]);
}

#[test]
fn a_bad_duration_is_refused() {
    let (mut a, _) = hosts();
    for argument in ["retention => '0'", "hold_at_least => '-1 s'"] {
        let sql = format!("SELECT beehive_job_extend('job', {argument})");
        a.fails(&sql, "22023");
    }
}

//! History goes away, and the runs that it recorded stay done.

use beehive_tests::{Conn, Locks};

use super::support::{Schedules, hosts};

/// The rows of the history, apart from the latest run and success that `beehive_schedules` shows.
const STORED: &str = "SELECT count(*) FROM beehive_private.job_runs WHERE section < 6";

/// Cleans up with a retention that whatever has ended by now is past.
fn clean(conn: &mut Conn) {
    conn.run("SET LOCAL beehive.retention = '1 ms'; SELECT pg_sleep(0.005), beehive_cleanup()");
}

#[test]
fn history_is_kept_for_the_retention_and_a_cleaned_run_does_not_run_again() {
    let (mut a, mut b) = hosts();
    a.completes("01:00");
    a.completes("03:00");
    b.run("SELECT beehive_cleanup()");
    b.gives("SELECT count(*) FROM beehive_job_runs", "3");
    clean(&mut b);
    clean(&mut b);
    b.sees_runs(&[]);
    b.gives(STORED, "1");
    for at in ["01:00", "03:00"] {
        b.gets_nothing(at, "backfill => true, catch_up => '1 year'");
    }
    b.completes("05:00");
    b.sees_runs(&["04:00 missed", "05:00 #1 b succeeded"]);
    clean(&mut b);
    b.gives(STORED, "1");
}

#[test]
fn cleanup_leaves_a_running_attempt_and_a_run_that_is_to_be_retried() {
    let (mut a, mut b) = hosts();
    let first = a.claims("01:00", "", "01:00 #1");
    assert!(a.reports_failure(&first));
    let second = a.claims("02:00", "backoff => '1 hour'", "02:00 #1");
    clean(&mut b);
    b.sees_runs(&["01:00 #1 a failed", "02:00 #1 a running"]);
    assert!(a.finishes(&second));
    clean(&mut b);
    b.claims("02:00", "backoff => '0'", "01:00 #2");
}

#[test]
fn an_uncommitted_cleanup_holds_up_no_claim() {
    let (mut a, mut b) = hosts();
    a.completes("01:00");
    a.completes("02:00");
    b.run("BEGIN");
    clean(&mut b);
    a.gets_nothing("02:00", "");
    a.completes("03:00");
}

#[test]
fn an_uncommitted_run_does_not_let_cleanup_remove_the_last_committed_one() {
    let (mut a, mut b) = hosts();
    a.completes("01:00");
    a.run("BEGIN");
    a.completes("02:00");
    clean(&mut b);
    a.run("ROLLBACK");
    a.gets_nothing("01:00", "");
}

#[test]
fn the_history_of_started_jobs_goes_altogether() {
    let (mut a, mut b) = hosts();
    for ending in ["beehive_job_finish", "beehive_job_fail", "beehive_release"] {
        a.run(&format!(
            "SELECT {ending}(beehive_job_start('{ending}', permanent => true))"
        ));
    }
    a.run("SELECT beehive_job_start('job', permanent => true)");
    b.gives(STORED, "4");
    clean(&mut b);
    b.gives("SELECT job FROM beehive_private.job_runs", "job");
}

#[test]
fn history_cleans_itself_as_runs_go_on() {
    let (mut a, _) = hosts();
    a.run("SET beehive.retention = '1 ms'");
    for hour in 0..20 {
        a.run(&format!(
            "SELECT beehive_job_finish((beehive_job_claim('job', '* * * * * *', at => at)).name)
             FROM generate_series('2024-01-01 {hour}:00Z'::timestamptz, '2024-01-01 {hour}:03Z', '1 s') at"
        ));
    }
    let left = a.int(STORED);
    assert!(left < 1200, "{left} rows are left of 3,600");
}

#[test]
fn the_history_of_a_retired_job_is_cleaned_by_other_calls() {
    let (mut a, mut b) = hosts();
    a.completes("01:00");
    a.completes("05:00");
    b.run("SET beehive.retention = '1 ms'");
    b.wait_until(
        "SELECT beehive_try_acquire('x'), beehive_unlock('x'); SELECT count(*) = 0 FROM beehive_job_runs",
    );
}

#[test]
fn forgetting_a_job_undoes_a_claim_at_a_wrong_time() {
    const FORGET: &str = "SELECT beehive_job_forget('job')";
    let (mut a, mut b) = hosts();
    let mistake = a.claims("23:00", "", "23:00 #1");
    assert!(!b.is(FORGET), "an attempt is running");
    assert!(a.finishes(&mistake));
    a.gets_nothing("03:00", "");
    assert!(b.is(FORGET));
    b.gives(STORED, "0");
    a.completes("03:00");
}

#[test]
fn maintenance_of_the_history_holds_up_no_lock() {
    let (mut a, mut b) = hosts();
    b.run("BEGIN; LOCK beehive_private.job_runs");
    a.run("SET lock_timeout = '10 s'");
    a.takes("x");
    assert!(a.is("SELECT beehive_job_finish(beehive_job_start('temporary'))"));
}

//! Failures, tokens and history for the jobs of `beehive_job_start`.

use beehive_tests::Locks;

use super::support::{Schedules, hosts};

const DAILY: &str = "SELECT beehive_job_start('job', permanent => true, every => '1 day', at => '2024-05-01 12:00Z')";
const NAME: &str = "job@2024-05-01";

#[test]
fn every_attempt_of_a_permanent_job_is_recorded() {
    let (mut a, mut b) = hosts();
    let fail = format!("SELECT beehive_job_fail('{NAME}', error => 'broken')");
    a.gives(DAILY, NAME);
    b.sees_runs(&["#1 a running"]);
    assert!(!b.is(&fail) && a.is(&fail) && !a.is(&fail));
    assert_eq!(b.job_warnings(), ["job_failed"]);
    b.gives(&DAILY.replace(")", ", lease => '1 ms')"), NAME);
    a.wait_until(&format!("{DAILY} IS NOT NULL"));
    assert!(a.is(&format!("SELECT beehive_job_finish('{NAME}')")));
    assert!(!a.is(&fail), "it has succeeded");
    b.gives(DAILY, "NULL");
    b.sees_runs(&["#1 a failed", "#2 b abandoned", "#3 a succeeded"]);
    b.gives(
        "SELECT name, error FROM beehive_job_runs WHERE attempt = 1",
        &format!("{NAME}|broken"),
    );
    assert_eq!(b.job_warnings(), [""; 0]);
}

#[test]
fn a_temporary_job_is_recorded_only_when_it_fails() {
    let (mut a, mut b) = hosts();
    assert!(a.is("SELECT beehive_job_finish(beehive_job_start('job'))"));
    a.sees_runs(&[]);
    assert!(a.is("SELECT beehive_job_fail(beehive_job_start('job', hold_at_least => '1 hour'))"));
    b.gives("SELECT beehive_job_start('job')", "job");
    b.sees_runs(&["#1 a failed"]);
    // Its successes are not recorded, so this failure may not be its latest run.
    assert_eq!(b.job_warnings(), [""; 0]);
}

#[test]
fn with_its_token_a_late_finish_leaves_the_nodes_next_run_alone() {
    let (mut a, _) = hosts();
    a.run("SELECT beehive_job_start('job', retention => '1 ms')");
    let late = a.int("SELECT token FROM beehive_status('job')");
    a.wait_until("SELECT beehive_job_start('job') IS NOT NULL");
    for call in ["beehive_job_finish", "beehive_job_fail"] {
        assert!(!a.is(&format!("SELECT {call}('job', token => {late})")));
    }
    assert!(a.is("SELECT beehive_job_finish('job', token => beehive_token('job'))"));
}

#[test]
fn a_started_job_does_not_disturb_a_schedule_of_the_same_name() {
    let (mut a, _) = hosts();
    a.completes("03:00");
    a.gives(DAILY, NAME);
    a.completes("04:00");
}

#[test]
fn a_finished_jobs_record_is_easy_to_tell_from_a_stuck_lock() {
    let (mut a, _) = hosts();
    a.takes("plain");
    a.run("SELECT beehive_job_start('busy'), beehive_job_start('done', permanent => true)");
    a.run("SELECT beehive_job_finish('done')");
    a.gives(
        "SELECT name FROM beehive_held_locks WHERE job_state IS DISTINCT FROM 'finished' ORDER BY 1",
        "busy\nplain",
    );
}

#[test]
fn a_started_job_whose_lock_is_named_like_a_run_is_not_taken_for_one() {
    const LIKE_A_RUN: &str = "job@2026-03-14T03:30:00Z";
    let (mut a, _) = hosts();
    a.gives(
        "SELECT beehive_job_start('job', date_format => $$@yyyy-MM-dd'T'HH:mm:ss'Z'$$, at => '2026-03-14 03:30Z')",
        LIKE_A_RUN,
    );
    assert!(a.is(&format!("SELECT beehive_job_finish('{LIKE_A_RUN}')")));
    a.sees_runs(&[]);
    a.sees(LIKE_A_RUN, "state", "free");
}

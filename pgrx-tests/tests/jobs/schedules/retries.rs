//! Attempts that fail or are abandoned.

use beehive_tests::{Inspect, Locks};

use super::support::{Schedules, claim, hosts};

const AT_ONCE: &str = "backoff => '0'";
const BRIEF: &str = "lease => '1 ms'";

#[test]
fn a_run_is_tried_three_times_with_failed_and_abandoned_attempts_counted() {
    let (mut a, mut b) = hosts();
    let first = a.claims("03:00", AT_ONCE, "03:00 #1");
    assert!(a.reports_failure(&first));
    b.claims("03:00", "backoff => '0', lease => '1 ms'", "03:00 #2");
    let third = a.claims_soon("03:00", AT_ONCE, "03:00 #3");
    assert!(a.reports_failure(&third));
    b.gets_nothing("03:00", AT_ONCE);
    b.gets_nothing("03:00", "backoff => '0', max_attempts => 9");
    b.sees_runs(&[
        "03:00 #1 a failed",
        "03:00 #2 b abandoned",
        "03:00 #3 a failed",
    ]);
    b.gives(
        "SELECT error, finished_at >= started_at FROM beehive_job_runs ORDER BY attempt",
        "broken|t\nNULL|t\nbroken|t",
    );
    b.claims("04:00", "", "04:00 #1");
}

#[test]
fn a_claim_with_fewer_max_attempts_gives_the_run_up() {
    let (mut a, _) = hosts();
    let first = a.claims("03:00", "", "03:00 #1");
    assert!(a.reports_failure(&first));
    a.gets_nothing("03:00", "backoff => '0', max_attempts => 1");
    a.gets_nothing("03:00", AT_ONCE);
}

#[test]
fn the_pause_doubles_with_each_failure() {
    const MANY: &str = "max_attempts => 9, backoff => '0'";
    let (mut a, _) = hosts();
    let pause = format!(
        "SELECT name, next_at - (SELECT max(finished_at) FROM beehive_job_runs) FROM {}",
        claim("03:00", "max_attempts => 9, backoff => '5 min'")
    );
    for (number, minutes) in [(1, "05"), (2, "10"), (3, "20")] {
        let attempt = a.claims("03:00", MANY, &format!("03:00 #{number}"));
        assert!(a.reports_failure(&attempt));
        a.gives(&pause, &format!("NULL|00:{minutes}:00"));
    }
}

#[test]
fn a_retry_comes_after_its_pause_however_late_and_whatever_ran_since() {
    let (mut a, mut b) = hosts();
    let first = a.claims("03:00", "", "03:00 #1");
    assert!(a.reports_failure(&first));
    for at in ["04:00", "05:00"] {
        let later = b.claims(at, "backoff => '1 hour'", &format!("{at} #1"));
        assert!(b.finishes(&later));
    }
    b.claims_soon("05:30", "backoff => '200 ms'", "03:00 #2");
    assert!(b.is("SELECT max(started_at) - min(finished_at) >= '200 ms' FROM beehive_job_runs"));
}

#[test]
fn a_retry_goes_before_a_new_run() {
    let (mut a, _) = hosts();
    let first = a.claims("03:00", "", "03:00 #1");
    assert!(a.reports_failure(&first));
    let second = a.claims("04:00", AT_ONCE, "03:00 #2");
    assert!(a.finishes(&second));
    a.claims("04:00", AT_ONCE, "04:00 #1");
}

#[test]
fn the_node_that_lost_an_attempt_is_told_and_cannot_end_the_next() {
    let (mut a, mut b) = hosts();
    let lost = a.claims("03:00", BRIEF, "03:00 #1");
    b.claims_soon("03:00", "backoff => '1 hour'", "03:00 #2");
    a.gives("SELECT beehive_heartbeat()", &format!("{{{}}}", lost.name));
    a.fails(&format!("SELECT beehive_guard('{}')", lost.name), "55000");
    assert!(!a.finishes(&lost) && !a.reports_failure(&lost));
    b.gives(
        "SELECT event, node, by_node FROM beehive_events",
        "takeover|a|b",
    );
    b.sees_runs(&["03:00 #1 a abandoned", "03:00 #2 b running"]);
}

#[test]
fn a_token_keeps_a_late_finish_from_ending_the_same_nodes_next_attempt() {
    let (mut a, _) = hosts();
    let lost = a.claims("03:00", BRIEF, "03:00 #1");
    let second = a.claims_soon("03:00", "", "03:00 #2");
    assert!(!a.finishes(&lost) && !a.reports_failure(&lost));
    a.gives(
        &format!("SELECT beehive_job_finish('{}', token => NULL)", lost.name),
        "f",
    );
    a.gives("SELECT beehive_heartbeat()", "{}");
    assert!(a.finishes(&second) && !a.finishes(&lost));
    a.sees_runs(&["03:00 #1 a abandoned", "03:00 #2 a succeeded"]);
}

#[test]
fn an_expired_attempt_may_finish_until_a_claim_has_ended_it() {
    let (mut a, mut b) = hosts();
    let late = a.claims("03:00", BRIEF, "03:00 #1");
    b.wait_until("SELECT state = 'abandoned' FROM beehive_job_runs");
    assert!(a.finishes(&late));
    b.gets_nothing("03:00", "");

    let lost = a.claims("04:00", "lease => '1 ms', max_attempts => 1", "04:00 #1");
    b.wait_until("SELECT bool_or(state = 'abandoned') FROM beehive_job_runs");
    b.gets_nothing("04:00", "max_attempts => 1");
    assert!(!a.finishes(&lost));
    b.sees_runs(&["03:00 #1 a succeeded", "04:00 #1 a abandoned"]);
}

#[test]
fn a_heartbeat_keeps_an_attempt() {
    let (mut a, mut b) = hosts();
    a.claims("03:00", BRIEF, "03:00 #1");
    a.run("BEGIN; SELECT beehive_heartbeat(), pg_sleep(0.01)");
    b.run("SET beehive.evict_stalled = off");
    b.gets_nothing("03:00", "");
    b.sees_runs(&["03:00 #1 a running"]);
}

#[test]
fn an_attempt_whose_hold_ends_in_any_other_way_is_abandoned() {
    for ending in [
        "beehive_unlock(name)",
        "beehive_release(name)",
        "beehive_release_node()",
        "beehive_force_unlock(name)",
    ] {
        let (mut a, mut b) = hosts();
        let first = a.claims("03:00", "", "03:00 #1");
        a.run(&format!("SELECT {ending} FROM beehive_jobs"));
        b.sees_runs(&["03:00 #1 a abandoned"]);
        assert!(!a.finishes(&first));
        b.claims("03:00", "", "03:00 #2");
    }
}

/// A statement that makes this many claims for a job that runs each second, and fails each attempt.
/// `at` may use `n`, the number of the claim.
fn failing_claims(count: i64, at: &str, backoff: &str) -> String {
    format!(
        "SELECT count(*) FILTER (WHERE beehive_job_fail(name)) FROM generate_series(1, {count}) n,
         beehive_job_claim('job', '* * * * * *', at => to_timestamp({at} + 0 * n), backoff => '{backoff}')"
    )
}

#[test]
fn a_backlog_of_retries_costs_in_proportion_to_its_length() {
    let pages_for = |runs: i64| {
        let (mut a, _) = hosts();
        // The indexes have their second level from the start.
        a.run("SELECT count(beehive_job_start('other ' || n, permanent => true)) FROM generate_series(1, 500) n");
        let piling_up = a.pages_touched(&failing_claims(runs, "n", "1 hour"));
        let working_off = a.pages_touched(&failing_claims(2 * runs, &runs.to_string(), "0"));
        let failures = "SELECT count(*) FROM beehive_job_runs WHERE state = 'failed'";
        assert_eq!(a.int(failures), 3 * runs);
        [piling_up, working_off]
    };
    for (few, many) in pages_for(60).into_iter().zip(pages_for(600)) {
        eprintln!("PAGES {few} {many}");
        assert!(many <= 13 * few, "{many} pages against {few}");
    }
}

#[test]
fn a_host_that_works_off_a_backlog_sees_what_others_and_rollbacks_do_to_it() {
    const PAUSING: &str = "backoff => '1 hour'";
    let (mut a, mut b) = hosts();
    for hour in 1..=23 {
        let at = format!("{hour:02}:00");
        let attempt = a.claims(&at, PAUSING, &format!("{at} #1"));
        assert!(a.reports_failure(&attempt));
    }
    let first = a.claims("23:00", AT_ONCE, "01:00 #2");
    assert!(a.finishes(&first));

    a.run("BEGIN");
    for label in ["02:00 #2", "03:00 #2", "04:00 #2"] {
        let attempt = a.claims("23:00", AT_ONCE, label);
        assert!(a.finishes(&attempt));
    }
    a.run("ROLLBACK");
    let second = a.claims("23:00", AT_ONCE, "02:00 #2");

    let overlapping = format!("{AT_ONCE}, overlap => true");
    let third = b.claims("23:00", &overlapping, "03:00 #2");
    let fourth = b.claims("23:00", &overlapping, "04:00 #2");
    assert!(a.finishes(&second) && b.finishes(&third));
    a.gets_nothing("23:00", AT_ONCE);
    assert!(b.reports_failure(&fourth));
    a.claims("23:00", AT_ONCE, "04:00 #3");
}

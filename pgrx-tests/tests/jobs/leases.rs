//! With a `lease`, a job that died half way runs again, and one that finished does not.

use beehive_tests::{Conn, Locks};

use crate::support::{Jobs, KEPT, start, workers};

const LEASED: &str = "permanent => true, lease => '1 min'";

/// Starts the job and lets its lease run out.
fn abandon(conn: &mut Conn) {
    assert!(conn.starts("permanent => true, lease => '1 ms'"));
    conn.wait_until("SELECT state = 'abandoned' FROM beehive_jobs");
}

#[test]
fn a_running_job_is_kept_by_renewals_and_heartbeats() {
    let (mut a, mut b) = workers();
    assert!(a.starts(LEASED));
    a.sees_job(KEPT, "60");
    for call in ["beehive_renew('job')", "beehive_heartbeat()"] {
        let expiry = a.text("SELECT expires_at FROM beehive_jobs");
        a.run(&format!("SELECT pg_sleep(0.01), {call}"));
        a.sees_job(&format!("state, expires_at > '{expiry}'"), "running|t");
        assert!(!b.starts(LEASED));
    }
}

#[test]
fn an_abandoned_job_runs_again_and_counts_its_attempts() {
    let (mut a, mut b) = workers();
    abandon(&mut a);
    b.sees_job("node, attempt, finished_at", "a|1|NULL");
    abandon(&mut b);
    assert!(b.starts(LEASED), "its own node may run it again too");
    b.sees_job("node, state, attempt", "b|running|3");
}

#[test]
fn the_node_that_lost_a_job_is_told_and_cannot_finish_it() {
    let (mut a, mut b) = workers();
    abandon(&mut a);
    assert!(b.starts(LEASED));
    a.gives("SELECT beehive_heartbeat()", "{job}");
    a.fails("SELECT beehive_renew('job')", "55000");
    a.fails("SELECT beehive_guard('job')", "55000");
    assert!(!a.finishes());
    b.sees_job("node, state", "b|running");
    b.gives(
        "SELECT event, name, node, by_node FROM beehive_events",
        "takeover|job|a|b",
    );
}

#[test]
fn a_late_job_that_nobody_took_may_still_finish() {
    let (mut a, mut b) = workers();
    abandon(&mut a);
    assert!(a.finishes());
    assert!(!b.starts(LEASED));
    b.sees_job("state, attempt", "finished|1");
}

#[test]
fn a_finished_job_is_kept_for_its_retention_not_its_lease() {
    let (mut a, mut b) = workers();
    a.run(&format!(
        "{}; SELECT beehive_job_finish('job'), pg_sleep(0.02)",
        start("permanent => true, lease => '1 ms', retention => '2 hours'")
    ));
    assert!(!b.starts(LEASED));
    b.sees_job(&format!("state, {KEPT}"), "finished|7200");
}

#[test]
fn a_renewal_that_arrives_after_the_finish_does_not_shorten_the_record() {
    let (mut a, mut b) = workers();
    assert!(a.starts(LEASED) && a.finishes());
    // Whether it is an error or not, it must change nothing.
    let _ = a.try_rows("SELECT beehive_renew('job', lease => '1 ms')");
    b.sees_job(&format!("state, {KEPT}"), "finished|2592000");
}

#[test]
fn an_abandoned_run_does_not_concern_the_next_period() {
    let (mut a, mut b) = workers();
    assert!(a.starts("every => '1 day', at => '2024-05-01', lease => '1 ms'"));
    a.wait_until("SELECT state = 'abandoned' FROM beehive_jobs");
    assert!(b.starts("every => '1 day', at => '2024-05-02'"));
    b.sees_job(
        "name, job, state, attempt",
        "job@2024-05-01|job|abandoned|1\njob@2024-05-02|job|running|1",
    );
}

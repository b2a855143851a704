//! How long a job lock stays taken if nobody frees it.

use beehive_tests::{Database, Locks};

use crate::support::{Jobs, KEPT, start, workers};

#[test]
fn the_default_is_four_hours_or_thirty_days_if_permanent() {
    let mut a = Database::new().node("a");
    a.run("SET beehive.default_lease = '1 s'");
    a.run("SELECT beehive_job_start('1'), beehive_job_start('2', permanent => true)");
    a.sees_job(KEPT, "14400\n2592000");
}

#[test]
fn no_unit_is_ignored() {
    let mut a = Database::new().node("a");
    for (retention, seconds) in [
        ("90 seconds", "90"),
        ("2 minutes", "120"),
        ("2 hours", "7200"),
        ("2 days", "172800"),
        ("2 weeks", "1209600"),
        ("2 months", "5184000"),
        ("2 years", "63115200"),
    ] {
        for permanent in [false, true] {
            a.run("BEGIN");
            assert!(a.starts(&format!(
                "permanent => {permanent}, retention => '{retention}'"
            )));
            a.sees_job(KEPT, seconds);
            a.run("ROLLBACK");
        }
    }
}

#[test]
fn a_job_that_nobody_finished_runs_again_after_its_retention() {
    for permanent in [false, true] {
        let (mut a, mut b) = workers();
        assert!(a.starts(&format!("permanent => {permanent}, retention => '1 s'")));
        let expiry = a.text("SELECT expires_at FROM beehive_jobs");
        b.wait_until(&format!("{} IS NOT NULL", start("")));
        b.sees_job(&format!("node, started_at >= '{expiry}'"), "b|t");
        assert!(!a.finishes());
    }
}

#[test]
fn a_finished_record_ends_with_its_retention_for_its_own_node_too() {
    let mut a = Database::new().node("a");
    let start = start("permanent => true, retention => '1 s'");
    let first = a.int(&format!(
        "{start}; SELECT beehive_job_finish('job'); SELECT token FROM beehive_locks"
    ));
    a.wait_until(&format!("{start} IS NOT NULL"));
    a.sees("job", &format!("token > {first}"), "t");
    a.sees_job("state, finished_at", "running|NULL");
}

#[test]
fn neither_heartbeats_nor_finishing_move_the_end() {
    let mut a = Database::new().node("a");
    assert!(a.starts("permanent => true, retention => '1 hour'"));
    let expiry = a.text("SELECT expires_at FROM beehive_jobs");
    for call in ["heartbeat()", "job_finish('job')", "heartbeat()"] {
        a.run(&format!("SELECT pg_sleep(0.01), beehive_{call}"));
        a.sees_job("expires_at", &expiry);
    }
}

#[test]
fn a_hung_job_of_a_heartbeating_node_still_runs_out() {
    let (mut a, mut b) = workers();
    assert!(a.starts("retention => '1 s'"));
    b.wait_until(&format!(
        "SELECT beehive_heartbeat('a'); {} IS NOT NULL",
        start("")
    ));
}

#[test]
fn a_try_by_its_node_does_not_cut_a_record_short() {
    let mut a = Database::new().node("a");
    assert!(a.starts("permanent => true") && a.finishes());
    a.run("SELECT beehive_try_acquire('job', lease => '1 ms')");
    a.sees_job(&format!("state, {KEPT}"), "finished|2592000");
}

#[test]
fn a_permanent_job_outlasts_its_period_whatever_the_retention() {
    let mut a = Database::new().node("a");
    for unit in ["hour", "day", "week", "month"] {
        let arguments =
            format!("permanent => true, every => '1 {unit}', at => now(), retention => '1 s'");
        a.run("BEGIN");
        assert!(a.starts(&arguments));
        let end = format!("date_trunc('{unit}', now()) + '1 {unit}'");
        a.sees_job(&format!("expires_at >= {end}"), "t");
        a.run("ROLLBACK");
    }
}

#[test]
fn a_permanent_job_outlasts_a_period_that_is_yet_to_come() {
    let mut a = Database::new().node("a");
    assert!(a.starts("permanent => true, every => '1 month', at => '2099-01-01'"));
    a.sees_job("expires_at >= '2099-02-01'", "t");
}

#[test]
fn the_period_does_not_prolong_a_temporary_job() {
    let mut a = Database::new().node("a");
    assert!(a.starts("every => '1 month', retention => '1 minute'"));
    a.sees_job(KEPT, "60");
}

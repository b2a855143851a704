//! Reading `beehive_job_runs`, and the report's warnings.

use beehive_tests::{Database, Locks, assert_mentions, user};

use super::support::{Schedules, claim, hosts};

const NONE: [&str; 0] = [];

#[test]
fn an_error_is_kept_as_given_up_to_its_limit() {
    let (mut a, _) = hosts();
    for (at, error, kept) in [
        ("01:00", "NULL", "NULL"),
        ("02:00", r#"E'it''s "%s"\n\\'"#, r#"E'it''s "%s"\n\\'"#),
        ("03:00", "repeat('é', 100000)", "repeat('é', 4096)"),
    ] {
        let call = claim(at, "max_attempts => 1");
        a.run(&format!(
            "SELECT beehive_job_fail(name, error => {error}) FROM {call}"
        ));
        assert!(a.is(&format!(
            "SELECT error IS NOT DISTINCT FROM {kept} FROM beehive_job_runs
             ORDER BY scheduled_at DESC LIMIT 1"
        )));
    }
}

#[test]
fn one_jobs_runs_are_read_without_those_of_the_others() {
    let (mut a, _) = hosts();
    a.run(
        "SELECT beehive_job_finish((beehive_job_claim('job-' || job, '@hourly', at => at)).name)
         FROM generate_series(1, 500) job,
              generate_series('2024-01-01 00:00Z'::timestamptz, '2024-01-01 03:00Z', '1 hour') at
         ORDER BY at",
    );
    a.run("ANALYZE");
    let plan = a.rows("EXPLAIN ANALYZE SELECT * FROM beehive_job_runs WHERE job = 'job-7'");
    let plan = plan.join("\n");
    assert_mentions(&*plan, &["Index Cond: (job = 'job-7'", "rows=4"]);
    // That is the hidden record of the latest success.
    assert_mentions(&*plan, &["Rows Removed by Filter: 1\n"]);
}

#[test]
fn the_calls_and_the_view_check_levels() {
    let db = Database::new();
    let role = db.create_role("reader");
    let (mut admin, mut reader) = (db.connect(), db.connect_as(&role));
    let reads = [
        "SELECT * FROM beehive_job_runs WHERE job = 'none'",
        "SELECT beehive_job_times('@daily')",
    ];
    for read in reads {
        reader.fails(read, "42501");
    }
    admin.run(&format!("SELECT beehive_grant('{role}', 'monitor')"));
    for read in reads {
        reader.run(read);
    }
    for write in [
        "beehive_job_claim('job', '@daily')",
        "beehive_job_fail('job')",
        "beehive_job_extend('job')",
        "* FROM beehive_private.job_runs",
    ] {
        reader.fails(&format!("SELECT {write}"), "42501");
    }

    let mut worker = user(&db, "worker", "a");
    worker.fails("SELECT beehive_job_forget('job')", "42501");
    worker.claims("03:00", "", "03:00 #1");
    reader.sees_runs(&["03:00 #1 a running"]);
    for call in ["finish", "fail", "extend"] {
        let sql = format!("SELECT beehive_job_{call}(name, 'a') FROM beehive_jobs");
        admin.fails(&sql, "42501");
    }
}

#[test]
fn the_report_warns_until_a_later_run_begins() {
    const TWICE: &str = "max_attempts => 2, backoff => '0'";
    let (mut a, _) = hosts();
    let first = a.claims("01:00", TWICE, "01:00 #1");
    assert!(a.reports_failure(&first));
    assert_eq!(a.job_warnings(), NONE, "it is to be tried again");
    let second = a.claims("01:00", TWICE, "01:00 #2");
    assert!(a.reports_failure(&second));
    assert_eq!(a.job_warnings(), ["job_failed"]);
    let report = a.text("SELECT beehive_report() -> 'warnings'");
    assert_mentions(&*report, &[r#"job \"job\""#]);
    a.completes("02:00");
    assert_eq!(a.job_warnings(), NONE);

    a.gets_nothing("03:30", "catch_up => '1 min'");
    assert_eq!(a.job_warnings(), ["job_missed"]);
    a.claims("04:00", "", "04:00 #1");
    assert_eq!(a.job_warnings(), NONE);
    a.run("SELECT beehive_renew(name, lease => '1 ms'), pg_sleep(0.01) FROM beehive_jobs");
    assert_eq!(a.job_warnings(), ["job_abandoned"]);
}

#[test]
fn a_job_whose_every_run_fails_is_reported_while_its_latest_awaits_a_retry() {
    let (mut a, _) = hosts();
    for (at, attempts) in [("01:00", 1), ("02:00", 2)] {
        let arguments = format!("max_attempts => {attempts}");
        let attempt = a.claims(at, &arguments, &format!("{at} #1"));
        assert!(a.reports_failure(&attempt));
    }
    assert_eq!(a.job_warnings(), ["job_failed"]);
}

#[test]
fn the_report_lists_ten_jobs_at_most() {
    let (mut a, _) = hosts();
    a.run(
        "SELECT beehive_job_fail((beehive_job_claim('job-' || i, '* * * * *', max_attempts => 1)).name)
         FROM generate_series(1, 30) i",
    );
    assert_eq!(a.job_warnings().len(), 10);
    a.gives("SELECT count(*) FROM beehive_job_runs", "30");
}

#[test]
fn a_history_that_was_edited_by_hand_does_not_get_a_run_repeated() {
    let db = Database::new();
    let mut a = db.node("a");
    for label in ["03:00 #1", "03:00 #2"] {
        let attempt = a.claims("03:00", "backoff => '0'", label);
        assert!(a.reports_failure(&attempt));
    }
    (db.connect()).run("UPDATE beehive_private.job_runs SET state = 'succeeded' WHERE attempt = 1");
    let retry = claim("03:00", "backoff => '0'");
    a.fails(&format!("SELECT * FROM {retry}"), "XX000");
    a.sees_runs(&["03:00 #1 a succeeded", "03:00 #2 a failed"]);
}

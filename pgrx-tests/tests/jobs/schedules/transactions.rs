//! A claim and its outcome are part of the caller's transaction.

use beehive_tests::{Database, ISOLATION_LEVELS, Locks, race};

use super::support::{Schedules, claim, hosts};

#[test]
fn a_rollback_undoes_the_claim_and_its_missed_runs() {
    let (mut a, mut b) = hosts();
    a.completes("01:00");
    a.run("BEGIN");
    a.completes("03:00");
    b.gets_nothing("03:00", "");
    b.gets_nothing("04:00", "overlap => true");
    b.sees_runs(&["01:00 #1 a succeeded"]);
    a.run("ROLLBACK");
    b.claims("02:00", "", "02:00 #1");
}

#[test]
fn an_outcome_counts_once_it_is_committed() {
    let (mut a, mut b) = hosts();
    let attempt = a.claims("03:00", "", "03:00 #1");
    a.run("BEGIN; SAVEPOINT work");
    assert!(a.finishes(&attempt));
    b.gets_nothing("04:00", "");
    a.run("ROLLBACK TO work");
    assert!(a.reports_failure(&attempt));
    b.gets_nothing("04:00", "backoff => '0'");
    b.sees_runs(&["03:00 #1 a running"]);
    a.run("COMMIT");
    b.claims("04:00", "backoff => '0'", "03:00 #2");
}

#[test]
fn an_uncommitted_outcome_holds_back_no_run_that_may_overlap() {
    let (mut a, mut b) = hosts();
    let attempt = a.claims("03:00", "", "03:00 #1");
    a.run("BEGIN");
    assert!(a.finishes(&attempt));
    let later = b.claims("04:00", "overlap => true", "04:00 #1");
    assert!(b.finishes(&later));
    a.run("ROLLBACK");
    b.gets_nothing("05:00", "");
}

#[test]
fn an_old_snapshot_does_not_let_a_run_be_claimed_again() {
    for level in ISOLATION_LEVELS {
        let (mut a, mut b) = hosts();
        b.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        a.completes("03:00");
        b.gets_nothing("03:00", "");
        b.completes("04:00");
        b.run("COMMIT");
    }
}

#[test]
fn an_old_snapshot_does_not_show_a_finished_attempt_as_abandoned() {
    let (mut a, mut b) = hosts();
    let attempt = a.claims("03:00", "", "03:00 #1");
    b.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    assert!(a.finishes(&attempt));
    b.sees_runs(&["03:00 #1 a running"]);
}

#[test]
fn runs_that_are_one_transaction_commit_once_each() {
    let db = Database::new();
    db.connect().run("CREATE TABLE work (run timestamptz)");
    let call = claim("23:00", "backfill => true, catch_up => '23 hours'");
    race(&mut db.nodes(6), |index, host| {
        let level = ISOLATION_LEVELS[index % 3];
        for round in 0.. {
            let ending = if round % 3 == 0 { "ROLLBACK" } else { "COMMIT" };
            host.run(&format!(
                "BEGIN ISOLATION LEVEL {level};
                 INSERT INTO work SELECT scheduled_at FROM {call}
                 WHERE CASE WHEN name IS NOT NULL THEN beehive_job_finish(name) END;
                 {ending}"
            ));
            if host.is("SELECT count(*) >= 24 FROM work") {
                break;
            }
        }
    });
    let mut observer = db.connect();
    observer.gives("SELECT count(*), count(DISTINCT run) FROM work", "24|24");
    observer.gives(
        "SELECT state, attempt, count(*) FROM beehive_job_runs GROUP BY 1, 2",
        "succeeded|1|24",
    );
}

#[test]
fn a_guarded_transaction_may_finish_its_attempt_but_not_outlive_it() {
    let (mut a, mut b) = hosts();
    let attempt = a.claims("03:00", "", "03:00 #1");
    a.run(&format!("BEGIN; SELECT beehive_guard('{}')", attempt.name));
    assert!(a.finishes(&attempt));
    a.run("COMMIT");

    let lost = a.claims("04:00", "lease => '1 ms'", "04:00 #1");
    a.run(&format!("BEGIN; SELECT beehive_guard('{}')", lost.name));
    b.claims_soon("04:00", "", "04:00 #2");
    a.fails("COMMIT", "55000");
}

#[test]
fn a_host_that_freezes_before_it_commits_a_claim_or_an_outcome_is_evicted() {
    for (committed, frozen, label) in [
        ("", "SELECT CLAIM", "03:00 #1"),
        ("", "SELECT beehive_job_finish(name) FROM CLAIM", "03:00 #1"),
        (
            "SELECT CLAIM",
            "SELECT beehive_job_finish(name) FROM beehive_jobs",
            "03:00 #2",
        ),
        (
            "SELECT CLAIM",
            "SELECT beehive_renew(name) FROM beehive_jobs",
            "03:00 #2",
        ),
    ] {
        let (mut a, mut b) = hosts();
        let call = claim("03:00", "lease => '50 ms'");
        a.run(&committed.replace("CLAIM", &call));
        a.run(&format!("BEGIN; {}", frozen.replace("CLAIM", &call)));
        b.claims_soon("03:00", "", label);
        assert!(a.try_rows("COMMIT").is_err(), "{frozen}");
    }
}

#[test]
fn a_claim_is_a_write() {
    let (mut a, _) = hosts();
    let call = claim("03:00", "");
    a.fails(&format!("BEGIN READ ONLY; SELECT {call}"), "25006");
    a.run("ROLLBACK");
    let idle = claim("03:30", "catch_up => '1 min'");
    a.fails(
        &format!("BEGIN; SELECT {idle}; PREPARE TRANSACTION 'claim'"),
        "0A000",
    );
}

//! `beehive_schedules`, and the report's warnings that come from it.

use beehive_tests::{Inspect, Locks, assert_mentions};

use super::support::{Schedules, hosts, with_clock};

const STATE: &str = "SELECT state FROM beehive_schedules";

#[test]
fn a_job_that_has_never_run_is_listed_and_is_overdue_with_no_host() {
    let (clock, _server, db) = with_clock();
    let mut a = db.node("a");
    let wait = a.int(
        "SELECT extract(epoch FROM next_at - now())::bigint
         FROM beehive_job_claim('job', '@yearly', time_zone => 'Europe/Berlin', at => now() + '2 min', catch_up => '0')",
    );
    a.gives(
        "SELECT job, schedule, time_zone, state, next_at > now(), last_run_at, last_success_at FROM beehive_schedules",
        "job|@yearly|Europe/Berlin|idle|t|NULL|NULL",
    );
    clock.step(wait + 5);
    a.gives(STATE, "idle");
    clock.step(60);
    a.gives(STATE, "overdue");
    assert_eq!(a.job_warnings(), ["job_overdue"]);
}

#[test]
fn a_job_behind_an_attempt_that_hangs_is_overdue_though_hosts_keep_claiming() {
    const CLAIM: &str = "SELECT beehive_job_claim('job', '* * * * * *', lease => '1 hour')";
    let (clock, _server, db) = with_clock();
    let mut a = db.node("a");
    a.run(CLAIM);
    a.gives(STATE, "running");
    for _ in 0..3 {
        clock.step(30);
        a.run(CLAIM);
    }
    a.gives(STATE, "overdue");
    assert_mentions(
        &*a.text("SELECT reason FROM beehive_schedules"),
        &["still running"],
    );
}

#[test]
fn a_claim_in_the_future_shows_whether_or_not_it_was_granted() {
    for at in ["2099-01-01 00:00Z", "2099-01-01 12:00Z"] {
        let (mut a, _) = hosts();
        a.run(&format!(
            "SELECT beehive_job_claim('job', '@daily', at => '{at}')"
        ));
        a.gives(
            "SELECT next_at = '2099-01-02Z', reason LIKE '%2099%' FROM beehive_schedules",
            "t|t",
        );
        assert_eq!(a.job_warnings(), ["job_claimed_ahead"]);
    }
}

#[test]
fn the_latest_run_and_success_outlast_the_history() {
    const LAST: &str = "SELECT last_run_at = '2024-05-01 04:00Z', last_state, last_success_at FROM beehive_schedules";
    let (mut a, _) = hosts();
    a.completes("03:00");
    let succeeded = a.text("SELECT finished_at FROM beehive_job_runs");
    let attempt = a.claims("04:00", "max_attempts => 1", "04:00 #1");
    a.gives(LAST, &format!("t|running|{succeeded}"));
    assert!(a.reports_failure(&attempt));
    a.outlast("1 ms");
    a.run("SET beehive.retention = '1 ms'; SELECT beehive_cleanup()");
    a.sees_runs(&[]);
    a.gives(LAST, &format!("t|failed|{succeeded}"));
    a.run("SELECT beehive_job_forget('job')");
    a.gives("SELECT count(*) FROM beehive_schedules", "0");
}

#[test]
fn a_job_with_only_a_history_is_listed_at_its_next_claim_and_goes_on() {
    let (mut a, _) = hosts();
    a.completes("03:00");
    a.run("DELETE FROM beehive_private.schedules; DELETE FROM beehive_private.job_runs WHERE section = 6");
    a.claims("04:30", "", "04:00 #1");
    a.gives(
        "SELECT job, last_success_at IS NOT NULL FROM beehive_schedules",
        "job|t",
    );
}

#[test]
fn reading_it_costs_the_same_however_long_the_history_is() {
    let (mut a, _) = hosts();
    let mut pages_after = |from: u32, to: u32| {
        a.run(&format!(
            "SELECT beehive_job_finish(name) FROM generate_series({from}, {to}) AS n,
                 beehive_job_claim('job', '@hourly', at => '2024-05-01Z'::timestamptz + n * interval '1 hour')"
        ));
        a.run("VACUUM beehive_private.job_runs");
        a.run("SELECT * FROM beehive_schedules");
        a.pages_touched("SELECT * FROM beehive_schedules")
    };
    let (short, long) = (pages_after(1, 300), pages_after(301, 3000));
    assert!(long <= short + 10, "{short} pages, then {long}");
}

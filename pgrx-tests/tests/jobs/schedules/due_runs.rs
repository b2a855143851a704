//! Which run a claim grants, and which it records as missed.

use beehive_tests::{Database, Locks, assert_mentions, race};

use super::support::{Schedules, claim, hosts, time_of};

#[test]
fn a_run_is_granted_once_as_an_ordinary_hold() {
    let (mut a, mut b) = hosts();
    let attempt = a.claims("03:00", "lease => '90 s'", "03:00 #1");
    assert_eq!(attempt.name, "job@2024-05-01T03:00:00Z");
    let expected = format!("held|a|{}|00:01:30", attempt.token);
    b.sees(&attempt.name, "state, node, token, lease", &expected);
    b.gives("SELECT job, state FROM beehive_jobs", "job|running");
    a.run(&format!(
        "SELECT beehive_renew('{0}'), beehive_guard('{0}')",
        attempt.name
    ));
    a.gets_nothing("03:10", "");
    b.gets_nothing("03:10", "");
    assert!(!b.finishes(&attempt));
    assert!(a.finishes(&attempt));
    assert!(a.finishes(&attempt), "its reply may have been lost");
    assert!(!b.finishes(&attempt) && !a.reports_failure(&attempt));
    for at in ["03:10", "03:59:59.999999", "02:00"] {
        b.gets_nothing(at, "");
    }
    b.gives("SELECT count(*) FROM beehive_locks", "0");
    assert!(b.claims("04:00", "", "04:00 #1").token > attempt.token);
    b.sees_runs(&["03:00 #1 a succeeded", "04:00 #1 b running"]);
}

#[test]
fn the_defaults_are_now_and_the_default_lease() {
    let (mut a, _) = hosts();
    a.run("SET beehive.default_lease = '7 min'");
    a.gives(
        "SELECT scheduled_at BETWEEN date_trunc('second', now()) AND clock_timestamp(),
                next_at - scheduled_at
         FROM beehive_job_claim('job', '* * * * * *')",
        "t|00:00:01",
    );
    a.gives("SELECT lease FROM beehive_locks", "00:07:00");
}

#[test]
fn a_claim_that_is_expanded_in_a_select_list_is_made_once() {
    let (mut a, _) = hosts();
    let row = a.text(&format!("SELECT ({}).*", claim("03:00", "")));
    assert!(!row.contains("NULL"), "{row}");
}

#[test]
fn of_claims_that_race_one_wins() {
    let mut hosts = Database::new().nodes(8);
    for hour in 10..24 {
        let at = format!("{hour}:00");
        let granted = race(&mut hosts, |_, host| {
            let attempt = host.try_claim(&at, "");
            attempt.is_some_and(|attempt| host.finishes(&attempt))
        });
        assert_eq!(granted.iter().filter(|won| **won).count(), 1, "at {at}");
    }
    hosts[0].gives(
        "SELECT state, count(*) FROM beehive_job_runs GROUP BY 1",
        "succeeded|14",
    );
}

#[test]
fn the_latest_of_several_due_runs_is_granted_and_the_others_are_missed() {
    let (mut a, mut b) = hosts();
    a.completes("01:00");
    b.claims("04:30", "catch_up => '1 day'", "04:00 #1");
    b.sees_runs(&[
        "01:00 #1 a succeeded",
        "02:00 missed",
        "03:00 missed",
        "04:00 #1 b running",
    ]);
}

#[test]
fn a_run_may_begin_until_catch_up_has_passed() {
    let (mut a, _) = hosts();
    for (at, catch_up, label) in [
        ("01:10", "10 min", "01:00 #1"),
        ("02:00:00.9", "0", "02:00 #1"),
    ] {
        let attempt = a.claims(at, &format!("catch_up => '{catch_up}'"), label);
        assert!(a.finishes(&attempt));
    }
    a.gets_nothing("03:10:01", "catch_up => '10 min'");
    a.gets_nothing("03:10:01", "catch_up => '1 day'");
    a.sees_runs(&[
        "01:00 #1 a succeeded",
        "02:00 #1 a succeeded",
        "03:00 missed",
    ]);
}

#[test]
fn the_first_claim_records_nothing_as_missed_but_starts_the_record() {
    let (mut a, _) = hosts();
    a.gets_nothing("01:30", "catch_up => '1 min'");
    a.sees_runs(&[]);
    a.gets_nothing("02:30", "catch_up => '1 min'");
    a.sees_runs(&["02:00 missed"]);

    let (mut a, _) = hosts();
    a.claims("04:30", "catch_up => '1 day'", "04:00 #1");
    a.sees_runs(&["04:00 #1 a running"]);
}

#[test]
fn backfill_grants_each_run_within_catch_up_oldest_first() {
    const BACKFILL: &str = "backfill => true, catch_up => '150 min'";
    let (mut a, _) = hosts();
    for (at, hour) in [(2, 0), (2, 1), (2, 2), (6, 4), (6, 5), (6, 6)] {
        let attempt = a.claims(&format!("0{at}:00"), BACKFILL, &format!("0{hour}:00 #1"));
        assert!(a.finishes(&attempt));
    }
    a.gets_nothing("06:00", BACKFILL);
    let time = time_of("scheduled_at");
    a.gives(
        &format!("SELECT {time}, state FROM beehive_job_runs WHERE state <> 'succeeded'"),
        "03:00|missed",
    );
}

#[test]
fn a_long_gap_is_one_row() {
    let (mut a, _) = hosts();
    a.run("SET TimeZone = 'UTC'");
    for year in [2023, 2024] {
        assert!(a.is(&format!(
            "SELECT beehive_job_finish(name) FROM beehive_job_claim(
                 'job', '* * * * * *', time_zone => 'Europe/Berlin', at => '{year}-01-01')"
        )));
    }
    a.gives(
        "SELECT scheduled_at, missed_until, state FROM beehive_job_runs ORDER BY 1",
        "2023-01-01 00:00:00+00|NULL|succeeded\n\
         2023-01-01 00:00:01+00|2023-12-31 23:59:59+00|missed\n\
         2024-01-01 00:00:00+00|NULL|succeeded",
    );
}

#[test]
fn next_at_is_the_next_run_a_retry_or_the_end_of_a_lease() {
    let (mut a, mut b) = hosts();
    let next_at = |arguments| format!("SELECT next_at FROM {}", claim("03:00", arguments));
    let next_run = a.text("SELECT '2024-05-01 04:00Z'::timestamptz");
    a.gives(&next_at(""), &next_run);
    let lease_end = a.text("SELECT expires_at FROM beehive_locks");
    b.gives(
        &next_at("backoff => '1 hour', catch_up => '1 day'"),
        &lease_end,
    );

    a.run("SELECT beehive_job_fail(name) FROM beehive_jobs");
    let retry = a.text("SELECT finished_at + '10 min' FROM beehive_job_runs");
    b.gives(&next_at("backoff => '10 min'"), &retry);
    b.gives(&next_at("backoff => '1 day'"), &next_run);
}

#[test]
fn next_at_has_passed_while_more_runs_are_due() {
    let (mut a, _) = hosts();
    let call = claim("03:10", "backfill => true, catch_up => '2 hours'");
    a.gives(
        &format!("SELECT {} FROM {call}", time_of("next_at")),
        "03:00",
    );
}

#[test]
fn a_new_schedule_takes_effect_with_the_claim_that_brings_it() {
    let (mut a, _) = hosts();
    a.completes("03:00");
    let under = |schedule: &str, at: &str| {
        let call = claim(at, "").replace("@hourly", schedule);
        format!("SELECT {} FROM {call}", time_of("scheduled_at"))
    };
    a.gives(&under("0,20 * * * *", "03:10"), "NULL");
    a.gives(&under("0,20 * * * *", "03:20"), "03:20");
}

#[test]
fn jobs_with_similar_names_have_nothing_in_common() {
    let (mut a, _) = hosts();
    for job in ["job", "job@", "job@2024-05-01T03:00:00Z", "JOB", "it''s é"] {
        let call = claim("03:00", "").replace("'job'", &format!("'{job}'"));
        assert!(a.is(&format!("SELECT beehive_job_finish(name) FROM {call}")));
        a.gives(
            &format!("SELECT state FROM beehive_job_runs WHERE job = '{job}'"),
            "succeeded",
        );
    }
}

#[test]
fn a_run_waits_while_something_else_holds_its_lock() {
    let (mut a, mut b) = hosts();
    b.takes("job@2024-05-01T03:00:00Z");
    a.gets_nothing("03:00", "");
    b.run("SELECT beehive_job_finish('job@2024-05-01T03:00:00Z')");
    a.sees_runs(&[]);
    a.claims("03:00", "", "03:00 #1");
}

#[test]
fn a_bad_argument_is_named() {
    let (mut a, _) = hosts();
    for (arguments, word) in [
        ("NULL, '@daily'", "job"),
        ("repeat('j', 235), '@daily'", "234"),
        ("'job', NULL", "schedule"),
        ("'job', repeat('1,', 9999) || '1 * * * *'", "schedule"),
        ("'job', '61 * * * *'", "minute"),
        ("'job', '0 0 31 2 *'", "never"),
        ("'job', '@daily', NULL", "node"),
        ("'job', '@daily', time_zone => 'UTC+1'", "time_zone"),
        ("'job', '@daily', time_zone => 'Mars/Base'", "time_zone"),
        ("'job', '@daily', lease => '0'", "lease"),
        ("'job', '@daily', max_attempts => 0", "max_attempts"),
        ("'job', '@daily', max_attempts => NULL", "max_attempts"),
        ("'job', '@daily', backoff => '-1 s'", "backoff"),
        ("'job', '@daily', catch_up => '-1 s'", "catch_up"),
        ("'job', '@daily', catch_up => '101 years'", "catch_up"),
        ("'job', '@daily', backfill => NULL", "backfill"),
        ("'job', '@daily', overlap => NULL", "overlap"),
        ("'job', '@daily', at => 'infinity'", "at "),
        ("'job', '@daily', at => '-infinity'", "at "),
    ] {
        let error = a.fails(&format!("SELECT beehive_job_claim({arguments})"), "22023");
        assert_mentions(error.message(), &[word]);
    }
}

#[test]
fn extreme_arguments_give_an_answer() {
    let (mut a, _) = hosts();
    for at in ["0001-01-02", "9999-12-31 23:59:59Z"] {
        assert!(a.is(&format!(
            "SELECT beehive_job_finish(name) AND next_at IS NOT NULL FROM beehive_job_claim(
                 repeat('é', 234), '* * * * * *', at => '{at}', backfill => true, lease => '100 years',
                 catch_up => '100 years', backoff => '100 years', max_attempts => 2147483647)"
        )));
    }
}

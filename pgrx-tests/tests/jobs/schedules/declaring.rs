//! New schedules, changed ones, and hosts that disagree.

use beehive_tests::{Conn, Locks};

use super::support::{Schedules, hosts, time_of, with_clock};

/// Claims and finishes what is due by this schedule at a time of 1 May, and answers with its time.
fn run(host: &mut Conn, schedule: &str, at: &str, arguments: &str) -> String {
    host.text(&format!(
        "SELECT CASE WHEN name IS NULL THEN 'nothing' WHEN beehive_job_finish(name) THEN {} END
         FROM beehive_job_claim('job', '{schedule}', at => '2024-05-01 {at}Z' {arguments})",
        time_of("scheduled_at")
    ))
}

const DISAGREE: &str =
    "SELECT beehive_report() -> 'warnings' @> '[{\"code\": \"schedules_disagree\"}]'";

#[test]
fn a_new_job_owes_only_the_last_minute_unless_catch_up_is_given() {
    for (at, arguments, expected) in [
        ("03:40", "", "nothing"),
        ("03:01:01", "", "nothing"),
        ("03:01", "", "03:00"),
        ("03:40", ", catch_up => '1 hour'", "03:00"),
    ] {
        let (mut a, _) = hosts();
        assert_eq!(run(&mut a, "0 3 * * *", at, arguments), expected, "{at}");
    }
}

#[test]
fn a_changed_schedule_does_not_repeat_the_days_work() {
    let (mut a, _) = hosts();
    assert_eq!(run(&mut a, "0 9 * * *", "09:00", ""), "09:00");
    assert_eq!(
        run(&mut a, "30 9 * * *", "09:40", ", catch_up => '1 day'"),
        "nothing"
    );
    assert_eq!(run(&mut a, "30 9 * * *", "09:41", ""), "nothing");
    assert_eq!(run(&mut a, "45 9 * * *", "09:45:30", ""), "09:45");
    a.sees_runs(&["09:00 #1 a succeeded", "09:45 #1 a succeeded"]);
}

#[test]
fn the_runs_that_a_replaced_schedule_still_owed_are_missed() {
    let (mut a, _) = hosts();
    a.completes("03:00");
    assert_eq!(run(&mut a, "*/10 * * * *", "04:25", ""), "nothing");
    a.sees_runs(&["03:00 #1 a succeeded", "04:00 missed"]);
}

#[test]
fn hosts_with_replaced_schedules_or_zones_run_by_the_current_one() {
    const BERLIN: &str = ", time_zone => 'Europe/Berlin'";
    let (mut old, mut new) = hosts();
    assert_eq!(run(&mut old, "0 9 * * *", "05:00", ""), "nothing");
    assert_eq!(run(&mut new, "0 8 * * *", "05:01", ""), "nothing");
    assert_eq!(run(&mut new, "0 9 * * *", "05:02", BERLIN), "nothing");
    assert!(!new.is(DISAGREE));
    assert_eq!(run(&mut old, "0 9 * * *", "07:00", ""), "07:00");
    assert_eq!(run(&mut old, "0 8 * * *", "08:00", ""), "nothing");
    assert_eq!(run(&mut old, "0 9 * * *", "09:00", ""), "nothing");
    new.gives(
        "SELECT schedule, time_zone FROM beehive_schedules",
        "0 9 * * *|Europe/Berlin",
    );
    assert!(new.is(DISAGREE));
}

#[test]
fn another_spelling_is_the_same_schedule() {
    let (mut a, mut b) = hosts();
    a.completes("03:00");
    assert_eq!(
        run(&mut b, "0  * * * *", "04:30", ", time_zone => 'utc'"),
        "04:00"
    );
    a.gets_nothing("04:30", "");
    assert!(!a.is(DISAGREE));
}

#[test]
fn a_replaced_schedule_returns_once_nobody_has_brought_its_successor_for_five_minutes() {
    let (clock, _server, db) = with_clock();
    let mut host = db.node("a");
    let mut after = |seconds, schedule| {
        clock.step(seconds);
        run(&mut host, schedule, "05:30", "");
        host.text("SELECT schedule FROM beehive_schedules")
    };
    assert_eq!(after(0, "@daily"), "@daily");
    assert_eq!(after(0, "@weekly"), "@weekly");
    assert_eq!(after(200, "@weekly"), "@weekly");
    assert_eq!(after(200, "@daily"), "@weekly");
    assert_eq!(after(101, "@daily"), "@daily");
    assert_eq!(after(0, "@weekly"), "@daily");
}

#[test]
fn a_claim_that_changes_nothing_is_noted_with_no_transaction_id() {
    let (clock, _server, db) = with_clock();
    db.node("a").completes("03:00");
    clock.step(600);
    let mut b = db.node("b");
    b.run("BEGIN");
    b.gets_nothing("03:30", "");
    b.gives("SELECT pg_current_xact_id_if_assigned()", "NULL");
    b.run("COMMIT");
    assert!(b.is("SELECT last_claimed_at > now() - interval '5 min' FROM beehive_schedules"));
}

#[test]
fn a_retired_job_is_not_listed_and_owes_nothing_when_it_returns() {
    let (mut a, _) = hosts();
    a.completes("03:00");
    a.gives(
        "SELECT beehive_job_retire('job'), beehive_job_retire('job')",
        "t|f",
    );
    a.gives("SELECT count(*) FROM beehive_schedules", "0");
    assert_eq!(a.job_warnings(), [""; 0]);
    a.gets_nothing("06:30", "source => 'ops'");
    a.gives(
        "SELECT job, source, last_state FROM beehive_schedules",
        "job|ops|succeeded",
    );
    a.sees_runs(&["03:00 #1 a succeeded"]);
}

//! Jobs with no schedule, whose callers say when a run is due.

use beehive_tests::{Conn, Locks, assert_hinted};

use super::support::{Schedules, hosts};

/// The run that is granted, and `is_due`.
fn tick(host: &mut Conn, at: &str) -> String {
    host.text(&format!(
        "SELECT substr(name, 16, 8), is_due FROM beehive_job_claim('job', NULL, at => '2024-05-01 {at}Z')"
    ))
}

fn finish(host: &mut Conn, at: &str) {
    assert!(host.is(&format!(
        "SELECT beehive_job_finish('job@2024-05-01T{at}Z')"
    )));
}

#[test]
fn of_the_hosts_that_say_that_a_run_is_due_one_gets_it() {
    let (mut a, mut b) = hosts();
    assert_hinted(&a.fails("SELECT beehive_job_claim('job', NULL)", "22023"));
    assert_eq!(tick(&mut a, "03:00:07.25"), "03:00:07|f");
    assert_eq!(tick(&mut b, "03:00:07.5"), "NULL|f");
    finish(&mut a, "03:00:07");
    assert_eq!(tick(&mut b, "03:00:07"), "NULL|f");
    assert_eq!(tick(&mut b, "02:00"), "NULL|f");
    b.gives(
        "SELECT schedule, state, next_at, last_state FROM beehive_schedules",
        "NULL|idle|NULL|succeeded",
    );
    b.gives(
        "SELECT next_at FROM beehive_job_claim('job', NULL, at => '2024-05-01 03:00:07Z')",
        "infinity",
    );
}

#[test]
fn a_run_behind_another_stays_due_until_it_begins_or_the_next_is_due() {
    let (mut a, mut b) = hosts();
    assert_eq!(tick(&mut a, "03:00"), "03:00:00|f");
    assert_eq!(tick(&mut b, "04:00"), "NULL|t");
    b.gives("SELECT state FROM beehive_schedules", "overdue");
    assert_eq!(tick(&mut b, "05:00"), "NULL|t");
    assert_eq!(tick(&mut a, "04:00"), "NULL|f");
    finish(&mut a, "03:00:00");
    assert_eq!(tick(&mut b, "05:00"), "05:00:00|f");
    b.sees_runs(&["03:00 #1 a succeeded", "04:00 missed", "05:00 #1 b running"]);
}

#[test]
fn a_paused_job_skips_its_ticks_and_a_trigger_goes_before_the_next() {
    let (mut a, _) = hosts();
    tick(&mut a, "03:00");
    finish(&mut a, "03:00:00");
    a.run("SELECT beehive_job_pause('job')");
    assert_eq!(tick(&mut a, "04:00"), "NULL|f");
    a.run("SELECT beehive_job_resume('job'), beehive_job_trigger('job', '2024-05-01 04:00Z')");
    assert_eq!(tick(&mut a, "05:00"), "04:00:00|t");
    finish(&mut a, "04:00:00");
    assert_eq!(tick(&mut a, "05:00"), "05:00:00|f");
}

#[test]
fn a_run_that_is_said_to_be_due_after_a_later_one_or_waits_past_catch_up_is_missed() {
    let (mut a, mut b) = hosts();
    tick(&mut a, "03:00");
    assert_eq!(tick(&mut b, "05:00"), "NULL|t");
    assert_eq!(tick(&mut a, "04:00"), "NULL|f");
    b.wait_until("SELECT NOT is_due FROM beehive_job_claim('job', NULL, at => '2024-05-01 05:00Z', catch_up => '0')");
    b.sees_runs(&["03:00 #1 a running", "04:00 missed", "05:00 missed"]);
}

#[test]
fn a_claim_of_no_run_lists_a_new_job_and_moves_no_other() {
    const NO_RUN: &str =
        "SELECT name, is_due FROM beehive_job_claim('job', NULL, at => '-infinity')";
    let (mut new, _) = hosts();
    new.gives(NO_RUN, "NULL|f");
    new.gives("SELECT job, state FROM beehive_schedules", "job|idle");
    assert_eq!(tick(&mut new, "03:00"), "NULL|f");

    let (mut old, _) = hosts();
    tick(&mut old, "03:00");
    finish(&mut old, "03:00:00");
    old.gives(NO_RUN, "NULL|f");
    assert_eq!(tick(&mut old, "04:00"), "04:00:00|f");
}

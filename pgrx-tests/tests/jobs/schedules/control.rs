//! Pausing, triggering and cancelling, timeouts, and which retries are made.

use beehive_tests::{Conn, Database, Inspect, Locks, assert_hinted, assert_mentions, user};

use super::support::{Attempt, Schedules, claim, hosts, with_clock};

const ONCE: &str = "max_attempts => 1";
const AT_ONCE: &str = "backoff => '0'";

fn rerun(time: &str) -> String {
    format!("SELECT beehive_job_trigger('job', '2024-05-01 {time}Z')")
}

fn interrupt(host: &mut Conn, Attempt { name, .. }: &Attempt) {
    assert!(host.is(&format!(
        "SELECT beehive_job_fail('{name}', interrupted => true)"
    )));
}

#[test]
fn control_takes_the_level_admin_and_a_job_that_has_been_claimed() {
    let db = Database::new();
    let mut host = user(&db, "host", "a");
    host.completes("03:00");
    for call in ["pause", "resume", "trigger", "cancel"] {
        host.fails(&format!("SELECT beehive_job_{call}('job')"), "42501");
        assert_hinted(&(db.connect()).fails(&format!("SELECT beehive_job_{call}('jbo')"), "22023"));
    }
}

#[test]
fn a_pause_lets_the_attempt_go_on_and_skips_runs_with_no_warning() {
    let (mut a, mut b) = hosts();
    let running = a.claims("03:00", "", "03:00 #1");
    b.gives(
        "SELECT beehive_job_pause('job', 'migration'), beehive_job_pause('job')",
        "t|f",
    );
    assert!(a.finishes(&running));
    a.gets_nothing("05:00", "");
    a.gives(
        "SELECT state, reason, next_at FROM beehive_schedules",
        "paused|migration|NULL",
    );
    assert_eq!(a.job_warnings(), [""; 0]);
    b.gives(
        "SELECT beehive_job_resume('job'), beehive_job_resume('job')",
        "t|f",
    );
    a.gets_nothing("05:30", "backfill => true, catch_up => '1 day'");
    a.completes("06:00");
    a.sees_runs(&[
        "03:00 #1 a succeeded",
        "04:00 skipped",
        "05:00 skipped",
        "06:00 #1 a succeeded",
    ]);
}

#[test]
fn a_run_that_came_due_in_a_pause_is_not_made_up_if_no_host_was_there() {
    const CLAIM: &str = "SELECT name FROM beehive_job_claim('job', '@daily', catch_up => '1 day')";
    let (clock, _server, db) = with_clock();
    let mut a = db.node("a");
    a.run("SELECT beehive_job_finish(name) FROM beehive_job_claim('job', '@daily', catch_up => '1 day')");
    a.run("SELECT beehive_job_pause('job')");
    clock.step(86_400);
    a.run("SELECT beehive_job_resume('job')");
    a.gives(CLAIM, "NULL");
    a.gives(
        "SELECT state FROM beehive_job_runs ORDER BY scheduled_at",
        "succeeded\nskipped",
    );
}

#[test]
fn a_trigger_runs_now_even_in_a_pause_respects_overlap_and_moves_no_run() {
    let (mut a, mut b) = hosts();
    let running = a.claims("03:00", "", "03:00 #1");
    b.run("SELECT beehive_job_pause('job')");
    let name = b.text("SELECT beehive_job_trigger('job')");
    b.gives("SELECT beehive_job_trigger('job')", &name);
    b.gives("SELECT beehive_job_triggered()", "{job}");
    b.gets_nothing("03:10", "");
    assert!(a.finishes(&running));

    let first = b.try_claim("03:10", AT_ONCE).unwrap();
    assert_eq!(first.name, name);
    b.run("SELECT beehive_job_resume('job')");
    a.gets_nothing("04:00", "");
    assert!(b.reports_failure(&first));
    let second = a.try_claim("04:00", AT_ONCE).unwrap();
    assert_eq!(second.name, name);
    assert!(a.finishes(&second) && a.finishes(&second));
    a.gives("SELECT beehive_job_triggered()", "{}");
    a.completes("04:00");
    let states =
        format!("SELECT attempt, state FROM beehive_job_runs WHERE name = '{name}' ORDER BY 1");
    a.gives(&states, "1|failed\n2|succeeded");
}

#[test]
fn a_trigger_gives_a_past_run_one_more_attempt_and_erases_nothing() {
    let (mut a, _) = hosts();
    let first = a.claims("03:00", ONCE, "03:00 #1");
    assert_mentions(a.fails(&rerun("03:00"), "22023").message(), &["running"]);
    assert!(a.reports_failure(&first));
    a.completes("05:00");
    a.gives(&rerun("03:00"), &first.name);
    a.run(&rerun("04:00"));
    let again = a.claims("05:30", AT_ONCE, "03:00 #2");
    assert!(a.reports_failure(&again));
    let missed = a.claims("05:30", AT_ONCE, "04:00 #1");
    assert!(a.finishes(&missed));
    a.gets_nothing("05:30", AT_ONCE);
    for time in ["04:00", "05:00"] {
        assert_mentions(a.fails(&rerun(time), "22023").message(), &["succeeded"]);
    }
    for time in ["02:00", "04:30", "06:00"] {
        assert_mentions(a.fails(&rerun(time), "22023").message(), &["history"]);
    }
    a.completes("06:00");
    a.sees_runs(&[
        "03:00 #1 a failed",
        "03:00 #2 a failed",
        "04:00 #1 a succeeded",
        "04:00 missed",
        "05:00 #1 a succeeded",
        "06:00 #1 a succeeded",
    ]);
}

#[test]
fn a_run_inside_a_long_gap_can_be_triggered_once() {
    let (mut a, _) = hosts();
    a.run("SELECT beehive_job_claim('job', '@hourly', at => '2024-04-01 00:30Z')");
    a.completes("05:00");
    a.fails(&rerun("02:30"), "22023");
    a.run(&rerun("02:00"));
    let attempt = a.claims("05:30", "", "02:00 #1");
    assert!(a.finishes(&attempt));
    a.fails(&rerun("02:00"), "22023");
}

#[test]
fn a_cancel_recalls_the_attempt_and_nothing_runs_beside_it_or_after_it() {
    let (mut a, mut b) = hosts();
    let hung = a.claims("03:00", AT_ONCE, "03:00 #1");
    b.gives(
        "SELECT beehive_job_cancel('job', 'it hangs'), beehive_job_cancel('job')",
        "1|0",
    );
    let refused = a.fails(&format!("SELECT beehive_renew('{}')", hung.name), "55000");
    assert_mentions(&*format!("{refused:?}"), &["it hangs"]);
    b.gets_nothing("04:00", AT_ONCE);
    assert!(!a.finishes(&hung));
    b.completes("04:00");
    b.gets_nothing("04:00", AT_ONCE);
    b.gives(
        "SELECT state, error FROM beehive_job_runs WHERE node = 'a'",
        "cancelled|it hangs",
    );
}

#[test]
fn a_cancelled_attempt_whose_host_is_silent_ends_with_its_lease() {
    let (mut a, mut b) = hosts();
    a.claims("03:00", "lease => '1 hour'", "03:00 #1");
    a.run("BEGIN; SELECT beehive_renew('job@2024-05-01T03:00:00Z', lease => '1 s'), beehive_job_cancel('job'); COMMIT");
    b.wait_until("SELECT state = 'cancelled' FROM beehive_job_runs");
    b.gets_nothing("03:00", AT_ONCE);
    b.sees_runs(&["03:00 #1 a cancelled"]);
}

#[test]
fn a_cancel_withdraws_the_triggers_and_retries_that_await_a_host() {
    let (mut a, _) = hosts();
    let first = a.claims("03:00", "", "03:00 #1");
    assert!(a.reports_failure(&first));
    a.run("SELECT beehive_job_trigger('job')");
    a.gives("SELECT beehive_job_cancel('job')", "0");
    a.gets_nothing("03:00", AT_ONCE);
    a.gives(
        "SELECT state FROM beehive_job_runs ORDER BY scheduled_at",
        "failed\ncancelled",
    );
}

#[test]
fn control_is_undone_by_a_rollback_and_names_an_open_transaction_in_its_way() {
    let (mut a, mut b) = hosts();
    let running = a.claims("03:00", "", "03:00 #1");
    b.run("BEGIN; SELECT beehive_job_pause('job'), beehive_job_cancel('job'), beehive_job_trigger('job')");
    assert_mentions(
        a.fails("SELECT beehive_job_resume('job')", "55P03")
            .message(),
        &[&b.pid().to_string()],
    );
    b.run("ROLLBACK");
    assert!(a.finishes(&running));
    a.completes("04:00");
    a.sees_runs(&["03:00 #1 a succeeded", "04:00 #1 a succeeded"]);
}

#[test]
fn an_attempt_that_outlasts_its_timeout_is_recalled_and_has_failed() {
    let (mut a, mut b) = hosts();
    let slow = a.claims("03:00", "timeout => '1 ms'", "03:00 #1");
    a.outlast("1 ms");
    a.fails(&format!("SELECT beehive_renew('{}')", slow.name), "55000");
    b.gets_nothing("03:00", AT_ONCE);
    assert!(a.reports_failure(&slow));
    b.claims(
        "03:00",
        "backoff => '0', timeout => '1 ms', lease => '50 ms'",
        "03:00 #2",
    );
    a.claims_soon("03:00", AT_ONCE, "03:00 #3");
    a.gives(
        "SELECT state, error FROM beehive_job_runs ORDER BY attempt",
        "failed|timed out: broken\nfailed|timed out\nrunning|NULL",
    );
}

#[test]
fn attempts_that_a_shutdown_interrupts_are_not_counted() {
    let db = Database::new();
    for number in 1..=3 {
        let mut host = db.node(&format!("host-{number}"));
        let attempt = host.claims("03:00", ONCE, &format!("03:00 #{number}"));
        interrupt(&mut host, &attempt);
    }
    let mut last = db.node("last");
    let attempt = last.claims("03:00", ONCE, "03:00 #4");
    assert!(last.reports_failure(&attempt));
    db.node("late")
        .gets_nothing("03:00", "max_attempts => 1, backoff => '0'");
}

#[test]
fn a_retry_is_left_to_another_host_at_first_and_that_host_is_told_to_look() {
    const ARGUMENTS: &str = "backoff => '0', lease => '1 hour', max_attempts => 9";
    let (clock, _server, db) = with_clock();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let first = a.claims("03:00", ARGUMENTS, "03:00 #1");
    let call = claim("03:00", ARGUMENTS);
    assert!(b.is(&format!(
        "SELECT next_at <= clock_timestamp() + '1 s' FROM {call}"
    )));
    // The failure's moment stays ahead of the clock, however slow the test is.
    clock.step(100);
    assert!(a.reports_failure(&first));
    clock.step(-90);
    a.gets_nothing("03:00", ARGUMENTS);
    let second = b.claims("03:00", ARGUMENTS, "03:00 #2");
    assert!(b.reports_failure(&second));
    clock.step(100);
    b.claims("03:00", ARGUMENTS, "03:00 #3");
}

#[test]
fn a_retry_is_not_made_later_than_catch_up_however_the_attempt_ended() {
    let (clock, _server, db) = with_clock();
    let mut a = db.node("a");
    let claim = |job| format!("beehive_job_claim('{job}', '@yearly', at => '2024-01-01Z')");
    a.run(&format!(
        "SELECT beehive_job_fail(name) FROM {}",
        claim("failed")
    ));
    a.run(&format!(
        "SELECT beehive_release(name) FROM {}",
        claim("released")
    ));
    clock.step(21 * 86_400);
    for job in ["failed", "released"] {
        a.gives(&format!("SELECT name FROM {}", claim(job)), "NULL");
    }
    a.gives(
        "SELECT state FROM beehive_job_runs ORDER BY job",
        "failed\nabandoned",
    );
}

#[test]
fn a_host_that_fails_slowly_leaves_the_waiting_retry_and_the_next_run_to_another() {
    let (clock, _server, db) = with_clock();
    let (mut bad, mut good) = (db.node("bad"), db.node("good"));
    let first = bad.claims("03:00", "", "03:00 #1");
    assert!(bad.reports_failure(&first));
    let second = bad.claims("04:00", "", "04:00 #1");
    clock.step(60);
    let call = claim("04:00", "");
    assert!(good.is(&format!(
        "SELECT next_at <= clock_timestamp() + '1 s' FROM {call}"
    )));
    // The failure's moment stays ahead of the clock, however slow the test is.
    clock.step(100);
    assert!(bad.reports_failure(&second));
    clock.step(-90);
    bad.gets_nothing("05:00", "");
    good.claims("05:00", "", "03:00 #2");
}

#[test]
fn another_host_asks_in_time_to_take_up_an_attempt_that_is_interrupted() {
    const ARGUMENTS: &str = "max_attempts => 1, catch_up => '10 s', lease => '1 hour'";
    let (mut a, mut b) = hosts();
    a.claims("03:00", ARGUMENTS, "03:00 #1");
    let call = claim("03:00", ARGUMENTS);
    assert!(b.is(&format!(
        "SELECT next_at < clock_timestamp() + '10 s' FROM {call}"
    )));
}

#[test]
fn a_step_of_the_clock_times_no_attempt_out() {
    let (clock, _server, db) = with_clock();
    let mut a = db.node("a");
    let attempt = a.claims("03:00", "timeout => '1 hour'", "03:00 #1");
    clock.step(7_200);
    assert!(a.finishes(&attempt));
}

#[test]
fn a_run_can_be_triggered_where_history_is_kept_for_ever() {
    let (mut a, _) = hosts();
    a.run("SET beehive.retention = 0");
    let first = a.claims("03:00", ONCE, "03:00 #1");
    assert!(a.reports_failure(&first));
    a.gives(&rerun("03:00"), &first.name);
}

//! The alerts on jobs, on a server whose clock steps from one hourly run to the next.

use beehive_tests::{Conn, Database, FakeClock, Locks, Server};

use super::timeline::Timeline;
use super::warnings::wait_for;
use super::{ONE_RUN, healthy, healthy_server};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;

/// A healthy server on which an hour has just begun.
fn on_the_hour() -> (FakeClock, Server, Database) {
    let clock = FakeClock::new();
    let (server, db) = healthy(Server::builder().clock(&clock));
    let now = db
        .connect()
        .int("SELECT floor(extract(epoch FROM now()))::bigint");
    clock.step(HOUR - now % HOUR);
    (clock, server, db)
}

/// A call that claims the hourly job `report`.
fn claim(arguments: &str) -> String {
    format!("beehive_job_claim('report', '@hourly', {arguments})")
}

/// Makes an attempt at `report`, which ends with `beehive_job_ENDING`.
#[track_caller]
fn attempt(conn: &mut Conn, ending: &str) {
    let claim = claim("max_attempts => 2, backoff => '0', catch_up => '10 min'");
    conn.gives(
        &format!("SELECT beehive_job_{ending}(name) FROM {claim}"),
        "t",
    );
}

#[test]
fn a_job_is_reported_once_it_has_failed_for_good() {
    const FAILED: &[&str] = &[r#"BeehiveJobFailed job_name="report""#];
    let (clock, _server, db) = on_the_hour();
    let (mut a, mut timeline) = (db.node("a"), Timeline::new(&db));
    attempt(&mut a, "fail");
    timeline.scrape().quiet(10);
    attempt(&mut a, "fail");
    timeline.scrape().firing(3, FAILED);
    clock.step(HOUR);
    attempt(&mut a, "finish");
    timeline.scrape().firing(4, FAILED).pass_minute().quiet(2);
}

#[test]
fn a_job_is_reported_when_it_misses_a_run_or_is_left_abandoned() {
    const MISSED: &[&str] = &[r#"BeehiveJobMissed job_name="report""#];
    let (clock, _server, db) = on_the_hour();
    let (mut a, mut timeline) = (db.node("a"), Timeline::new(&db));
    let claim = format!("SELECT name FROM {}", claim("catch_up => '10 min'"));
    attempt(&mut a, "finish");
    timeline.scrape().quiet(2);
    clock.step(HOUR + 30 * MINUTE);
    a.gives(&claim, "NULL");
    timeline.scrape().firing(3, MISSED);
    clock.step(30 * MINUTE);
    let name = a.text(&claim);
    timeline.scrape().firing(4, MISSED).pass_minute().quiet(10);

    a.run(&format!("SELECT beehive_renew('{name}', lease => '1 ms')"));
    wait_for(&mut a, "job_abandoned", true);
    (timeline.scrape().quiet(5)).firing(2, &[r#"BeehiveJobAbandoned job_name="report""#]);
    a.gives(&format!("SELECT beehive_job_finish('{name}')"), "t");
    timeline.scrape().quiet(2);
}

#[test]
fn every_overdue_job_is_reported_with_no_list_and_no_host() {
    let (clock, _server, db) = on_the_hour();
    let jobs = Vec::from_iter((1..=25).map(|n| format!("job \"{n}\"")));
    let run_all = "SELECT bool_and(beehive_job_finish(name)) FROM generate_series(1, 25) n,
        beehive_job_claim(format('job \"%s\"', n), '@hourly', catch_up => '10 min')";
    db.node("a").gives(run_all, "t");
    let mut timeline = Timeline::new(&db);
    timeline.quiet(3);

    clock.step(HOUR + MINUTE);
    let alerts = Vec::from_iter(
        jobs.iter()
            .map(|job| format!("BeehiveJobOverdue job_name={job:?}")),
    );
    (timeline.scrape()).firing(2, &Vec::from_iter(alerts.iter().map(String::as_str)));
    db.node("b").gives(run_all, "t");
    timeline.scrape().quiet(2);
}

#[test]
fn a_listed_job_is_overdue_without_a_recent_success() {
    const BACKUP: &str = r#"BeehiveJobOverdue job_name="backup""#;
    const REPORT: &str = r#"BeehiveJobOverdue job_name="report""#;
    const INTEREST: &str = r#"BeehiveJobOverdue job_name="interest""#;
    let (clock, _server, db) = on_the_hour();
    let (mut a, mut timeline) = (db.node("a"), Timeline::new(&db));
    timeline.quiet(2);

    // An attempt that is to be retried raises no warning, and is no success either.
    attempt(&mut a, "fail");
    timeline.set(
        "BEEHIVE_JOBS",
        r#"{"backup": "1 us", "report": "1 hour", "interest": "1 day"}"#,
    );
    timeline.scrape().firing(2, &[BACKUP, REPORT, INTEREST]);
    attempt(&mut a, "finish");
    a.run("SELECT beehive_job_finish(beehive_job_start('interest', permanent => true))");
    timeline.scrape().firing(2, &[BACKUP]);

    clock.step(HOUR + MINUTE);
    timeline.scrape().firing(2, &[BACKUP, REPORT]).once(REPORT);
}

#[test]
fn a_paused_job_is_never_overdue_and_is_reported_after_a_day() {
    const PAUSED: &[&str] = &[r#"BeehiveJobPaused job_name="report""#];
    let (clock, _server, db) = on_the_hour();
    let mut a = db.node("a");
    attempt(&mut a, "finish");
    a.gives("SELECT beehive_job_pause('report')", "t");
    clock.step(HOUR + MINUTE);
    let mut timeline = Timeline::new(&db);
    timeline.quiet(2).stop_exporter().quiet(1).scrape();
    for _ in 3..24 * 60 - 1 {
        timeline.pass_minute();
    }
    timeline.quiet(1).firing(2, PAUSED);
    a.gives("SELECT beehive_job_resume('report')", "t");
    timeline.scrape().firing(4, PAUSED).pass_minute().quiet(2);
}

#[test]
fn a_claim_in_the_future_is_reported_until_the_job_is_forgotten() {
    let (_server, db) = healthy_server();
    let mut a = db.node("a");
    let claim = claim("at => '2099-01-01 00:00Z'");
    a.gives(
        &format!("SELECT beehive_job_finish(name) FROM {claim}"),
        "t",
    );
    let mut timeline = Timeline::new(&db);
    timeline.firing(2, &[r#"BeehiveJobClaimedAhead job_name="report""#]);
    a.gives("SELECT beehive_job_forget('report')", "t");
    timeline.scrape().quiet(2);
}

#[test]
fn hosts_that_go_on_disagreeing_on_a_schedule_are_reported() {
    const DISAGREE: &[&str] = &[r#"BeehiveSchedulesDisagree job_name="backup""#];
    let (clock, _server, db) = on_the_hour();
    let new = "SELECT name FROM beehive_job_claim('backup', '7 7 29 feb *')";
    db.node("b").gives(new, "NULL");
    (db.node("a")).gives(
        &format!("SELECT name FROM beehive_job_claim('backup', {ONE_RUN})"),
        "NULL",
    );
    let mut timeline = Timeline::new(&db);
    timeline.quiet(30).firing(2, DISAGREE);
    clock.step(6 * MINUTE);
    db.node("a").gives(new, "NULL");
    timeline.scrape().quiet(2);
}

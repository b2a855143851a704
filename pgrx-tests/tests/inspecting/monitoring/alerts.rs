//! The alerts on locks and on the exporter fire when the page says, and at no other time.

use std::collections::BTreeSet;
use std::process::Command;

use beehive_tests::{Conn, Locks, Replication, enqueue, output_of};

use super::timeline::{Timeline, rules};
use super::{DIRECTORY, PAGE, healthy_server};

#[test]
fn prometheus_accepts_the_configuration_and_its_rules() {
    let config = format!("{DIRECTORY}/prometheus.yml");
    let output = output_of(Command::new("promtool").args(["check", "config", &config]));
    let found = format!("{} rules found", rules().count());
    assert!(output.contains(&found), "{output}");
}

#[test]
fn the_page_and_the_tests_name_every_alert_and_no_other() {
    const NOT_ALERTS: [&str; 2] = ["Beehive", "BeehiveLock"];
    let alerts = BTreeSet::from_iter(rules().map(|(alert, _)| alert));
    let tests = concat!(
        include_str!("alerts.rs"),
        include_str!("jobs.rs"),
        include_str!("warnings.rs")
    );
    for text in [PAGE, tests] {
        let words = text.split(|character: char| !character.is_alphabetic());
        let is_alert = |word: &&str| word.starts_with("Beehive") && !NOT_ALERTS.contains(word);
        assert_eq!(BTreeSet::from_iter(words.filter(is_alert)), alerts);
    }
}

#[test]
fn a_lock_is_leaderless_after_two_minutes_free_expired_or_unknown() {
    const LEADERLESS: &[&str] = &[r#"BeehiveLeaderless name="leader""#];
    let (_server, db) = healthy_server();
    let (mut a, mut timeline) = (db.node("a"), Timeline::new(&db));
    timeline.quiet(30);

    a.run("SELECT beehive_unlock('leader')");
    timeline.scrape().quiet(2);
    a.takes("leader");
    timeline.scrape().quiet(1);
    a.run("SELECT beehive_unlock('leader')");
    timeline.scrape().quiet(2).firing(2, LEADERLESS);
    a.takes_and_outlives("leader");
    timeline.scrape().firing(2, LEADERLESS);
    a.run("SELECT beehive_renew('leader', lease => '1 day')");
    timeline.scrape().quiet(2);

    timeline.set("BEEHIVE_LEADERS", r#"["leader", "unused"]"#);
    (timeline.scrape().quiet(2)).firing(1, &[r#"BeehiveLeaderless name="unused""#]);
}

#[test]
fn a_hold_is_too_long_by_the_limit_of_its_longest_prefix() {
    let (_server, db) = healthy_server();
    let mut a = db.node("a");
    a.run(
        "SELECT beehive_acquire(name) FROM unnest('{stuck, exports, exports/quick, shard-1}'::text[]) name;
         SELECT beehive_acquire('read', node, shared => true) FROM unnest('{a, b}'::text[]) node;
         SELECT beehive_job_finish(beehive_job_start('done', permanent => true));
         SELECT beehive_job_start('running')",
    );
    a.takes_and_outlives("expired");
    let mut timeline = Timeline::new(&db);
    timeline.quiet(3);

    let limits = r#"{"": "1 us", "exports": "6 hours", "exports/q": "1 us", "shard-": null}"#;
    timeline.set("BEEHIVE_HOLD_LIMITS", limits).scrape().firing(
        2,
        &[
            r#"BeehiveHeldTooLong name="stuck""#,
            r#"BeehiveHeldTooLong name="exports/quick""#,
            r#"BeehiveHeldTooLong name="read""#,
            r#"BeehiveHeldTooLong name="running""#,
        ],
    );
    a.run(
        "SELECT beehive_release_node(), beehive_job_finish('running'), beehive_acquire('leader')",
    );
    (timeline.scrape()).firing(2, &[r#"BeehiveHeldTooLong name="read""#]);
}

/// Makes the lock's queue this long.
fn resize_queue(conn: &mut Conn, name: &str, length: usize) {
    conn.run(&format!(
        "SELECT beehive_release(name, node) FROM beehive_requests WHERE name = '{name}';
         SELECT beehive_request('{name}', 'waiter-' || n) FROM generate_series(1, {length}) n"
    ));
}

#[test]
fn only_a_queue_that_goes_on_growing_is_reported() {
    const GROWING: &[&str] = &[r#"BeehiveQueueGrowing name="growing""#];
    let (_server, db) = healthy_server();
    let (mut a, mut timeline) = (db.node("a"), Timeline::new(&db));
    timeline.quiet(6);
    for (step, alerts) in [&[], &[], GROWING, GROWING].into_iter().enumerate() {
        resize_queue(&mut a, "growing", 5 + step);
        resize_queue(&mut a, "short", 1 + step);
        resize_queue(&mut a, "steady", 50);
        resize_queue(&mut a, "draining", 50 - step);
        timeline.scrape().firing(5, alerts);
    }
    timeline.quiet(15);
}

#[test]
fn waiters_are_reported_once_they_use_over_half_of_the_connections() {
    let (_server, db) = healthy_server();
    let mut a = db.node("a");
    a.takes("x");
    let wait = |n| {
        enqueue(
            &db,
            &format!("w{n}"),
            "SELECT beehive_acquire('x', shared => true)",
        )
    };
    let mut waiters = Vec::from_iter((0..10).map(wait));
    let mut timeline = Timeline::new(&db);
    timeline.quiet(3);

    waiters.push(wait(10));
    (timeline.scrape().quiet(2)).firing(1, &["BeehiveWaitersFillConnections"]);
    a.run("SELECT beehive_unlock('x')");
    waiters.into_iter().for_each(|waiter| drop(waiter.finish()));
    timeline.scrape().quiet(1);
}

#[test]
fn a_rising_counter_is_reported_for_ten_minutes_and_a_restart_is_not() {
    let (mut server, db) = healthy_server();
    let (mut a, mut b, mut timeline) = (db.node("a"), db.node("b"), Timeline::new(&db));
    timeline.quiet(2);

    a.takes_and_outlives("x");
    a.run("BEGIN; SELECT beehive_guard('x')");
    b.takes("x");
    a.fails("COMMIT", "55000");
    let mut frozen = db.node("frozen");
    frozen.run("BEGIN; SELECT beehive_try_acquire('y', lease => '1 ms')");
    a.run("SELECT beehive_acquire('y')");
    let blocked = a.block("SET deadlock_timeout = '1 h'; SELECT beehive_acquire('x')");
    b.run("SET deadlock_timeout = '1 ms'");
    b.fails("SELECT beehive_acquire('y')", "40P01");
    b.run("SELECT beehive_unlock('x')");
    blocked.finish();

    timeline.scrape().firing(
        9,
        &[
            r#"BeehiveClientTrouble col="takeovers""#,
            r#"BeehiveClientTrouble col="guard_failures""#,
            r#"BeehiveClientTrouble col="evictions""#,
            r#"BeehiveClientTrouble col="deadlocks""#,
        ],
    );
    timeline.pass_minute().quiet(2);
    server.restart();
    timeline.scrape().quiet(2);
}

#[test]
fn metrics_that_cannot_be_trusted_are_reported() {
    const STALE: &[&str] = &["BeehiveMetricsStale"];
    let (mut server, db) = healthy_server();
    let mut timeline = Timeline::new(&db);
    timeline.quiet(3);
    (timeline.stop_exporter().quiet(2)).firing(3, &["BeehiveExporterDown"]);
    timeline.scrape().quiet(3);
    timeline.hang().quiet(2).pass_minute().firing(2, STALE);
    timeline.scrape().quiet(3);

    timeline.set("BEEHIVE_JOBS", "backup").scrape();
    timeline.quiet(2).firing(2, STALE);
    timeline.set("BEEHIVE_JOBS", "{}").scrape().quiet(3);

    db.connect().run("SELECT beehive_revoke('prometheus')");
    timeline.scrape().quiet(2).firing(2, STALE);
    server.stop();
    timeline.scrape().firing(2, STALE);
    server.start();
}

#[test]
fn an_exporter_that_cannot_parse_its_url_is_reported() {
    let (_server, db) = healthy_server();
    let mut timeline = Timeline::new(&db);
    timeline.quiet(3);
    let url = format!("postgres://prometheus:50%off@127.0.0.1:{}/app", db.port());
    timeline.set("BEEHIVE_URL", &url).scrape();
    timeline.quiet(2).firing(2, &["BeehiveMetricsMissing"]);
}

#[test]
fn an_exporter_that_reads_a_standby_is_reported() {
    let (primary, _) = healthy_server();
    let standby = primary.standby(Replication::Asynchronous);
    let mut timeline = Timeline::new(&standby.database("app"));
    timeline.quiet(5).firing(2, &["BeehiveExporterOnStandby"]);
    standby.promote();
    timeline.scrape().quiet(2);
}

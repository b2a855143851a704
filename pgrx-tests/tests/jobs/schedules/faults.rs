//! Schedules through crashes, failover, dumps and publications.

use beehive_tests::{Database, FakeClock, Locks, Replication, Server, output_of, start};
use tempfile::NamedTempFile;

use super::support::{Schedules, claim};

#[test]
fn a_claim_and_each_outcome_survive_a_crash_without_synchronous_commit() {
    let lazy = Server::builder().set("wal_writer_delay", "10s");
    let (mut server, db) = start(lazy.set("synchronous_commit", "off"));
    server.connect().run("CHECKPOINT");
    let mut crash = || {
        server.kill();
        server.start();
        db.node("a")
    };
    let first = db.node("a").claims("03:00", "", "03:00 #1");
    assert!(crash().reports_failure(&first));
    let second = crash().claims("03:00", "backoff => '0'", "03:00 #2");
    assert!(crash().finishes(&second));
    crash().sees_runs(&["03:00 #1 a failed", "03:00 #2 a succeeded"]);
}

#[test]
fn a_run_that_comes_due_in_the_quiet_time_is_late_and_not_lost() {
    const STRICT: &str = "catch_up => '10 min'";
    let (mut primary, old) = start(Server::builder().set("beehive.failover_quiet", "30 min"));
    old.node("a").completes("02:00");
    old.node("b").run("SELECT beehive_job_start('export')");
    let clock = FakeClock::new();
    let mut standby = primary.standby_with(Replication::Asynchronous, |it| it.clock(&clock));
    standby.catch_up_with(&primary);
    let new = standby.database("app");
    new.node("b").sees_runs(&["02:00 #1 a succeeded"]);
    primary.kill();
    standby.promote();

    let call = claim("03:00", STRICT);
    new.node("b").gives(
        &format!("SELECT name, next_at - now() BETWEEN '10 s' AND '1 min' FROM {call}"),
        "NULL|t",
    );
    let extend = "SELECT beehive_job_extend('export') IS NOT NULL";
    assert!(new.node("b").is(extend));
    standby.stop();
    clock.step(31 * 60);
    standby.start();
    new.node("b").claims("03:31", STRICT, "03:00 #1");
}

#[test]
fn nor_is_it_lost_if_the_quiet_time_is_ended_early() {
    let (mut primary, old) = start(Server::builder().set("beehive.failover_quiet", "30 min"));
    old.node("a").completes("02:00");
    let clock = FakeClock::new();
    let mut standby = primary.standby_with(Replication::Asynchronous, |it| it.clock(&clock));
    standby.catch_up_with(&primary);
    primary.kill();
    standby.promote();
    standby.stop();
    clock.step(20 * 60);
    standby.start();

    let mut b = standby.database("app").node("b");
    assert!(b.is("SELECT beehive_end_quiet()"));
    b.claims("03:20", "catch_up => '10 min'", "03:00 #1");
}

#[test]
fn a_restored_dump_carries_on() {
    let original = Database::new();
    let mut a = original.node("a");
    a.completes("01:00");
    let failed = a.claims("03:00", "", "03:00 #1");
    assert!(a.reports_failure(&failed));
    let running = a.claims("04:00", "backoff => '1 hour'", "04:00 #1");

    let (dump, copy) = (
        NamedTempFile::new().unwrap(),
        Database::without_extension(""),
    );
    output_of(original.program("pg_dump").arg("--file").arg(dump.path()));
    output_of(copy.psql().arg("--file").arg(dump.path()));
    let mut restored = copy.node("a");
    let history = "SELECT * FROM beehive_job_runs ORDER BY scheduled_at";
    assert_eq!(restored.rows(history), a.rows(history));
    assert!(restored.finishes(&running));
    restored.claims("04:00", "backoff => '0'", "03:00 #2");
}

#[test]
fn a_subscriber_to_all_tables_follows_the_history() {
    let (publisher, source) = start(Server::builder().set("wal_level", "logical"));
    let (_subscriber, target) = start(Server::builder());
    let (mut a, mut replica) = (source.node("a"), target.connect());
    a.run("CREATE PUBLICATION everything FOR ALL TABLES");
    replica.run(&format!(
        "CREATE SUBSCRIPTION everything CONNECTION 'host=127.0.0.1 port={} dbname=app user=postgres'
         PUBLICATION everything",
        publisher.port()
    ));
    replica.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    a.completes("01:00");
    a.completes("03:00");
    a.run("SET LOCAL beehive.retention = '1 ms'; SELECT pg_sleep(0.005), beehive_cleanup()");
    a.completes("04:00");
    replica.wait_until(
        "SELECT array_agg(name || state) = '{job@2024-05-01T04:00:00Zsucceeded}' FROM beehive_job_runs",
    );
}

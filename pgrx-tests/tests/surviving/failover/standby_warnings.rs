//! The report warns of a replicated set-up exactly when a promotion could give two holders.

use beehive_tests::{Conn, Locks, Process, Replication, Server};

use super::promotion::{Pair, warns_of_failover};
use crate::{APP, UNLOCK, acquire, start};

fn warns_of_optional_standby(conn: &mut Conn) -> bool {
    conn.is(
        r#"SELECT beehive_report() -> 'warnings' @> '[{"code": "synchronous_standby_optional"}]'"#,
    )
}

#[test]
fn a_fixed_pause_is_unsafe_while_a_longer_lease_is_in_use() {
    let mut pair = Pair::start(Replication::Asynchronous, "2 s");
    let mut a = pair.old.node("a");
    a.run(&acquire("2 s"));
    assert!(!warns_of_failover(&mut a));
    a.run(&acquire("5 min"));
    a.run(UNLOCK);
    assert!(warns_of_failover(&mut a));

    // The standby has no slot, so nothing on the primary shows that it will be back.
    pair.standby.stop();
    a.wait_until("SELECT count(*) = 0 FROM pg_stat_replication");
    assert!(warns_of_failover(&mut a));
}

#[test]
fn with_no_setting_only_a_long_lease_beside_a_standby_that_is_away_is_unsafe() {
    let mut pair = Pair::start(Replication::Asynchronous, "auto");
    let mut a = pair.old.node("a");
    a.run(&acquire("1 hour"));
    assert!(!warns_of_failover(&mut a));
    pair.standby.stop();
    a.wait_until("SELECT count(*) = 0 FROM pg_stat_replication");
    assert!(warns_of_failover(&mut a));
    a.run(UNLOCK);
    assert!(!warns_of_failover(&mut a));
}

#[test]
fn a_standby_warns_of_another_that_follows_it() {
    let pair = Pair::start(Replication::Asynchronous, "auto");
    let mut monitor = pair.new.connect();
    assert!(!warns_of_failover(&mut monitor));
    let _cascading = pair.standby.standby(Replication::Asynchronous);
    assert!(warns_of_failover(&mut monitor));
}

#[test]
fn a_logical_consumer_is_no_standby() {
    let builder = Server::builder().set("wal_level", "logical");
    let (_server, db) = start(builder.set("beehive.failover_quiet", "0"));
    let mut a = db.node("a");
    a.run("CREATE PUBLICATION nothing");
    a.run("SELECT pg_create_logical_replication_slot('consumer', 'pgoutput')");
    let mut consumer = db.program("pg_recvlogical");
    consumer.args(["--dbname", APP, "--slot=consumer", "--start", "--file=-"]);
    consumer.args([
        "--option=proto_version=1",
        "--option=publication_names=nothing",
    ]);
    let _consumer = Process::start(consumer);
    a.wait_until("SELECT count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'");
    a.takes("x");
    assert!(!warns_of_failover(&mut a));
}

#[test]
fn a_primary_that_can_do_without_a_synchronous_standby_warns() {
    let pair = Pair::start(Replication::Synchronous, "0");
    let warns_with = |names: &str| {
        pair.primary.configure("synchronous_standby_names", names);
        pair.primary.reload();
        warns_of_optional_standby(&mut pair.old.connect())
    };
    assert!(warns_with("ANY 1 (a, b)") && warns_with("FIRST 1 (a, b)"));
    assert!(!warns_with("2 (a, b)") && !warns_with("*"));

    let sandbox = pair.primary.sandbox();
    std::fs::create_dir(sandbox.dir().join("archive")).unwrap();
    let mut archiver = pair.primary.program("pg_receivewal");
    archiver
        .arg("--synchronous")
        .arg("--directory")
        .arg(sandbox.dir().join("archive"));
    let _archiver = Process::start(archiver);
    let mut monitor = pair.old.connect();
    monitor.wait_until("SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'");
    assert!(warns_of_optional_standby(&mut monitor));
}

//! Failovers that the usual rules do not cover.

use std::fs;

use beehive_tests::{
    APP, Conn, Database, Locks, Replication, Server, assert_taken_no_sooner, start,
};

fn warns_of_keep_alive(conn: &mut Conn) -> bool {
    conn.is(r#"SELECT beehive_report() -> 'warnings' @> '[{"code": "keep_alive_and_failover"}]'"#)
}

/// Such a holder may stay connected to the old primary, and never hears of the promotion.
#[test]
fn the_report_warns_while_there_are_both_keep_alive_holds_and_a_standby() {
    for replication in [Replication::Synchronous, Replication::Asynchronous] {
        let (primary, db) = start(Server::builder());
        let (mut a, mut monitor) = (db.node("a"), db.connect());
        a.run("SELECT beehive_acquire('leased'), beehive_acquire('x', keep_alive => true)");
        assert!(!warns_of_keep_alive(&mut monitor));
        let _standby = primary.standby(replication);
        assert!(warns_of_keep_alive(&mut monitor), "{replication:?}");
        a.run("SELECT beehive_unlock('x')");
        assert!(!warns_of_keep_alive(&mut monitor));
    }
}

/// Opens a standby for writes by deleting `standby.signal`, which begins no new timeline.
fn open_without_promotion(quiet: &str, settings: &[(&str, &str)]) -> (Server, Database) {
    let (primary, _) = start(Server::builder().set("beehive.failover_quiet", quiet));
    let mut standby = primary.standby(Replication::Asynchronous);
    standby.stop();
    fs::remove_file(standby.data_dir().join("standby.signal")).unwrap();
    for (name, value) in settings {
        standby.configure(name, value);
    }
    standby.start();
    let db = standby.database(APP);
    (standby, db)
}

#[test]
fn a_standby_opened_by_deleting_its_signal_file_is_quiet() {
    for settings in [
        &[][..],
        &[("primary_conninfo", ""), ("restore_command", "false")],
    ] {
        let (_server, db) = open_without_promotion("1 hour", settings);
        let mut a = db.node("a");
        assert!(!a.tries("x"), "{settings:?}");
        a.fails("SELECT beehive_heartbeat()", "57P03");
    }
}

#[test]
fn that_quiet_counts_from_the_start_of_the_server() {
    let (_server, db) = open_without_promotion("2 s", &[]);
    let started = db.connect().text("SELECT pg_postmaster_start_time()");
    assert_taken_no_sooner(&db, &format!("timestamptz '{started}' + '2 s'"));
}

#[test]
fn a_copy_that_is_not_configured_to_follow_another_server_is_not_quiet() {
    let (_server, db) = open_without_promotion("1 hour", &[("primary_conninfo", "")]);
    db.node("a").takes("x");
}

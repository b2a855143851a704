//! A version away from the connection that got it: through a pooler, on a standby, after a crash.

use beehive_tests::{Database, Inspect, Locks, PgBouncer, Replication, Server, race};

use crate::{follow_sql, follower, version};

#[test]
fn a_version_stays_good_on_a_standby_and_after_a_crash() {
    let mut primary = Server::new();
    let db = primary.create_database("app");
    let mut a = db.node("a");
    a.run("SELECT beehive_try_acquire('m/1', lease => '1 hour', metadata => '[1]')");
    let seen = version(&mut a, "m/");

    let standby = primary.standby(Replication::Asynchronous);
    standby.catch_up_with(&primary);
    let copy = standby.database("app");
    let (call, on_standby) = follower(&copy, "m/");
    assert_eq!(on_standby, seen);
    a.run("SELECT beehive_try_acquire('m/2', lease => '1 hour')");
    let seen = version(&mut a, "m/");
    assert_eq!(call.text(), seen);
    copy.connect()
        .gives("SELECT name FROM beehive_list('m/', 'a')", "m/1\nm/2");

    primary.kill();
    primary.start();
    assert_eq!(db.connect().text(&follow_sql("m/", &seen, "0")), seen);
}

#[test]
fn it_works_through_a_transaction_pooler() {
    let db = Database::new();
    let pooler = PgBouncer::start(&db, 2);
    let mut pooled = pooler.database().connect();
    let seen = version(&mut pooled, "m/");
    let call = pooled.spawn(&follow_sql("m/", &seen, "1 hour"));
    let mut a = db.node("a");
    a.wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity
         WHERE datname = current_database() AND wait_event_type = 'Extension'",
    );
    a.takes("m/1");
    assert_eq!(call.text(), version(&mut a, "m/"));
}

/// The commit may come before the follower is known to the server, during its first read, or after.
#[test]
fn a_change_that_races_the_start_of_the_call_is_heard() {
    let db = Database::new();
    let mut conns = db.nodes(2);
    let mut slow = 0;
    for number in 0..200 {
        let (seen, began) = (version(&mut conns[0], "m/"), conns[0].now());
        let calls = [
            follow_sql("m/", &seen, "1 hour"),
            format!("SELECT beehive_try_acquire('m/{number}')"),
        ];
        let replies = race(&mut conns, |at, conn| conn.text(&calls[at]));
        assert_ne!(replies[0], seen);
        slow += conns[0].int(&format!(
            "SELECT (clock_timestamp() - '{began}' > '1.5 s')::int"
        ));
    }
    assert!(
        slow < 5,
        "{slow} changes were found only by the periodic read"
    );
}

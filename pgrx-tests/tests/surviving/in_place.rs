//! A plain renewal or heartbeat overwrites its row's stamp, with no transaction id and no new row
//! version. Nobody may be able to tell that from an update.

use beehive_tests::{Conn, Database, Inspect, Locks, Replication, Server, ServerBuilder};

use crate::{APP, HEARTBEAT, RENEW, TRY, UNLOCK, acquire, assert_taken_no_sooner, start};

const RENEWALS: [&str; 3] = [RENEW, TRY, HEARTBEAT];

/// A row gets a new version a few times in each length of the grace. With this one, no test meets that.
fn never_due() -> ServerBuilder {
    Server::builder().set("beehive.restart_grace", "50 years")
}

/// Node `a`, which holds `x` and has sent a heartbeat.
fn holder(db: &Database, lease: &str) -> Conn {
    let mut a = db.node("a");
    a.run(&format!(
        "SET beehive.default_lease = '{lease}'; {}; {HEARTBEAT}",
        acquire(lease)
    ));
    a
}

fn renewed_at(conn: &mut Conn) -> String {
    conn.status("x", "renewed_at")
}

/// Begins a transaction with this renewal, and checks that it has taken no transaction id.
#[track_caller]
fn begin_with(a: &mut Conn, renewal: &str) {
    let sql = format!("BEGIN; {renewal}; SELECT pg_current_xact_id_if_assigned()");
    a.gives(&sql, "NULL");
}

#[test]
fn it_lasts_exactly_if_the_part_of_the_transaction_that_made_it_commits() {
    let (_server, db) = start(never_due());
    let (mut a, mut observer) = (holder(&db, "1 min"), db.connect());
    a.run("CREATE TABLE work ()");
    for renewal in RENEWALS {
        for (transaction, lasts) in [
            ("?; COMMIT", true),
            ("?; ROLLBACK", false),
            ("?; ?; ROLLBACK", false),
            ("SAVEPOINT s; ?; ROLLBACK TO s; COMMIT", false),
            ("SAVEPOINT s; ?; RELEASE s; COMMIT", true),
            (
                "SAVEPOINT s; SAVEPOINT t; ?; RELEASE t; ROLLBACK TO s; COMMIT",
                false,
            ),
            ("?; SAVEPOINT s; ROLLBACK TO s; COMMIT", true),
            ("?; SAVEPOINT s; ?; ROLLBACK TO s; COMMIT", true),
            (
                "?; SAVEPOINT s; SELECT beehive_unlock('x'); ROLLBACK TO s; COMMIT",
                true,
            ),
            ("?; INSERT INTO work DEFAULT VALUES; COMMIT", true),
            ("?; INSERT INTO work DEFAULT VALUES; ROLLBACK", false),
        ] {
            let sql = format!("BEGIN; {}", transaction.replace('?', renewal));
            let before = renewed_at(&mut observer);
            a.run(&sql);
            assert_eq!(renewed_at(&mut observer) != before, lasts, "{sql}");
        }
    }
}

#[test]
fn a_trigger_on_truncate_leaves_it_in_place_and_a_row_trigger_does_not() {
    const VERSIONS: &str = "SELECT xmin FROM beehive_private.entries ORDER BY name";
    let (_server, db) = start(never_due());
    let mut a = holder(&db, "1 min");
    a.run("CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'");
    for (event, scope, is_in_place) in [("TRUNCATE", "STATEMENT", true), ("UPDATE", "ROW", false)] {
        a.run(&format!(
            "CREATE OR REPLACE TRIGGER note AFTER {event} ON beehive_private.entries
             FOR EACH {scope} EXECUTE FUNCTION note()"
        ));
        for renewal in RENEWALS {
            let before = a.rows(VERSIONS);
            a.run(renewal);
            assert_eq!(
                a.rows(VERSIONS) == before,
                is_in_place,
                "{event}: {renewal}"
            );
        }
    }
}

#[test]
fn a_rollback_to_a_savepoint_brings_back_the_renewal_before_it() {
    let (_server, db) = start(never_due());
    let mut a = holder(&db, "1 min");
    let first = a.text(&format!("BEGIN; {RENEW}"));
    a.run(&format!("SAVEPOINT s; {RENEW}; ROLLBACK TO s"));
    a.sees("x", "expires_at", &first);
    a.run("COMMIT");
    db.connect().sees("x", "expires_at", &first);
}

#[test]
fn a_commit_that_fails_undoes_it() {
    let (_server, db) = start(never_due().set("max_prepared_transactions", "1"));
    let (mut a, mut admin) = (holder(&db, "1 min"), db.connect());
    let before = renewed_at(&mut admin);
    for renewal in RENEWALS {
        a.takes("guarded");
        begin_with(
            &mut a,
            &format!("{renewal}; SELECT beehive_guard('guarded')"),
        );
        admin.run("SELECT beehive_force_unlock('guarded')");
        a.fails("COMMIT", "55000");

        begin_with(&mut a, renewal);
        a.fails("PREPARE TRANSACTION 'p'", "0A000");
        assert_eq!(renewed_at(&mut admin), before, "{renewal}");
    }
}

#[test]
fn it_does_not_bring_back_a_hold_that_its_transaction_then_gave_up() {
    let (_server, db) = start(never_due());
    for renewal in RENEWALS {
        let mut a = holder(&db, "1 min");
        begin_with(&mut a, renewal);
        a.run(&format!("{UNLOCK}; COMMIT"));
        a.sees("x", "state", "free");
    }
}

#[test]
fn while_it_is_open_the_hold_counts_as_live_and_a_rollback_serves_the_waiter() {
    let (_server, db) = start(never_due().set("beehive.evict_stalled", "off"));
    for renewal in RENEWALS {
        let (mut a, mut b) = (holder(&db, "1 ms"), db.node("b"));
        begin_with(&mut a, renewal);
        b.outlast("10 ms");
        assert!(!b.is(TRY), "{renewal}");
        b.run("SET beehive.retention = '1 ms'; SELECT beehive_cleanup()");
        let waiter = b.block(&format!("{}; {UNLOCK}; SELECT 'served'", acquire("1 min")));
        a.run("ROLLBACK");
        assert_eq!(waiter.text(), "served");
    }
}

#[test]
fn a_client_that_freezes_with_it_open_is_evicted() {
    let (_server, db) = start(never_due());
    for renewal in RENEWALS {
        let (mut a, mut b) = (holder(&db, "100 ms"), db.node("b"));
        begin_with(&mut a, renewal);
        b.run(&format!("{}; {UNLOCK}", acquire("1 min")));
        assert!(a.try_rows("COMMIT").is_err(), "{renewal}");
    }
    let evictions = "SELECT count(*) FROM beehive_events WHERE event = 'eviction' AND node = 'a'";
    db.connect().gives(evictions, "3");
}

#[test]
fn a_client_that_freezes_with_it_open_in_the_way_of_vacuum_full_is_evicted() {
    let (_server, db) = start(never_due().set("deadlock_timeout", "10 min"));
    let mut a = holder(&db, "100 ms");
    begin_with(&mut a, RENEW);
    let vacuum = db.connect().block("VACUUM FULL beehive_private.entries");
    assert!(db.node("b").spawn("SELECT beehive_try_acquire('y')").text() == "t");
    vacuum.outcome().1.unwrap();
    assert!(a.try_rows("COMMIT").is_err());
}

#[test]
fn the_holders_other_connection_waits_for_its_turn() {
    let (_server, db) = start(never_due());
    let mut a = holder(&db, "1 min");
    begin_with(&mut a, RENEW);
    let unlock = db.node("a").block("SELECT beehive_release('x')");
    a.run("COMMIT");
    assert_eq!(unlock.text(), "t");
    a.sees("x", "state", "free");
}

#[test]
fn a_standby_sees_it_and_keeps_it_through_a_promotion() {
    let (primary, db) = start(never_due());
    let standby = primary.standby(Replication::Asynchronous);
    let (mut a, mut reader) = (holder(&db, "1 min"), standby.database(APP).connect());
    let mut is_seen = String::new();
    for renewal in RENEWALS {
        let sent = a.now();
        a.run(renewal);
        is_seen = format!("SELECT renewed_at >= '{sent}' FROM beehive_status('x')");
        reader.wait_until(&is_seen);
    }
    standby.promote();
    assert!(reader.is(&is_seen));
}

#[test]
fn it_waits_for_a_synchronous_standby_and_is_not_reported_as_held_until_then() {
    let (primary, db) = start(never_due());
    let mut standby = primary.standby(Replication::Synchronous);
    for renewal in RENEWALS {
        let (mut a, mut twin) = (holder(&db, "1 s"), db.node("a"));
        a.wait_for_expiry("x");
        standby.stop();
        begin_with(&mut a, renewal);
        let commit = a.block("COMMIT");
        twin.gives(
            &format!(
                "SELECT wait_event, beehive_is_held('x') FROM pg_stat_activity WHERE pid = {}",
                commit.pid()
            ),
            "SyncRep|f",
        );
        standby.start();
        commit.outcome().1.unwrap();
    }
}

#[test]
fn one_whose_wait_for_the_standby_was_ended_is_not_reported_as_held() {
    for end in ["pg_cancel_backend", "pg_terminate_backend"] {
        let (primary, db) = start(never_due());
        let mut standby = primary.standby(Replication::Synchronous);
        let (mut a, mut twin) = (holder(&db, "1 s"), db.node("a"));
        a.wait_for_expiry("x");
        standby.stop();
        begin_with(&mut a, RENEW);
        let commit = a.block("COMMIT");
        let pid = commit.pid();
        twin.run(&format!("SELECT {end}({pid})"));
        assert!(commit.outcome().1.is_err(), "{end}");
        twin.wait_for_exit(pid);
        assert!(!twin.is("SELECT beehive_is_held('x')"), "{end}");
    }
}

#[test]
fn a_checkpoint_or_the_wal_carries_it_through_a_crash() {
    let (mut server, db) = start(never_due().set("wal_consistency_checking", "all"));
    for renewal in RENEWALS {
        for flush in [
            "CHECKPOINT",
            "CREATE TABLE flushing (); DROP TABLE flushing",
        ] {
            let mut a = holder(&db, "1 min");
            a.run("CHECKPOINT");
            let sent = a.now();
            begin_with(&mut a, renewal);
            a.run("COMMIT");
            a.run(flush);
            server.stop_immediately();
            server.start();
            db.connect()
                .sees("x", &format!("renewed_at >= '{sent}'"), "t");
        }
    }
}

/// Logical decoding does not see it, so the subscriber's stamp lags. The grace must cover that.
#[test]
fn a_subscriber_does_not_give_the_lock_away_earlier_than_its_holder_was_told() {
    let builder = Server::builder().set("beehive.restart_grace", "3 s");
    let (publisher, source) = start(builder.clone().set("wal_level", "logical"));
    let (_subscriber, target) = start(builder);
    let (mut a, mut replica) = (holder(&source, "1 s"), target.connect());
    a.run("CREATE PUBLICATION everything FOR ALL TABLES");
    replica.run(&format!(
        "CREATE SUBSCRIPTION everything CONNECTION 'host=127.0.0.1 port={} dbname={APP} user=postgres'
         PUBLICATION everything",
        publisher.port()
    ));
    replica.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    // It is in use long before it takes over.
    assert_eq!(replica.status("x", "node"), "a");
    let copied = a.now();
    a.wait_until(&format!("{RENEW} > '{copied}'::timestamptz + '3.5 s'"));
    let promised = a.text(RENEW);
    a.takes("last");
    replica.wait_until("SELECT count(*) = 1 FROM beehive_status('last')");
    assert_taken_no_sooner(&target, &format!("'{promised}'"));
}

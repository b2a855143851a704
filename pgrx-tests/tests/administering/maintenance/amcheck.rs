//! The library removes entries from its private indexes while snapshots can still see their rows.
//! To pg_amcheck that must never look like corruption.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use beehive_tests::{APP, Conn, Database, Inspect, Locks, Replication, Server, output_of, start};

const OLD_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";

const CHECK_INDEXES: &str = "
    SELECT count(bt_index_check(indexrelid, heapallindexed => true))
    FROM pg_index WHERE indrelid = 'beehive_private.entries'::regclass";

/// Leaves dead rows of an exclusive and of a shared lock, also within one transaction.
fn churn(conn: &mut Conn, rounds: u32) {
    conn.run(&format!(
        "DO $$ BEGIN FOR n IN 1..{rounds} LOOP
             PERFORM beehive_acquire('shared', shared => true); COMMIT;
             PERFORM beehive_status('shared'); COMMIT;
             PERFORM beehive_release_node(); COMMIT;
             PERFORM beehive_acquire(beehive_node_id()), beehive_unlock(beehive_node_id())
             FROM generate_series(1, 10); COMMIT;
         END LOOP; END $$"
    ));
}

fn with_locks(db: &Database, count: u32) -> Conn {
    let mut conn = db.connect();
    conn.run(&format!(
        "CREATE EXTENSION amcheck;
         SELECT count(beehive_create('other ' || n)) FROM generate_series(1, {count}) n;
         SELECT beehive_acquire('shared', 'standing', '1 day', shared => true)"
    ));
    conn
}

#[test]
fn an_old_snapshot_finds_each_of_its_rows_in_each_index_that_should_have_it() {
    let (mut server, db) = start(Server::builder());
    let mut reader = with_locks(&db, 0);
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('shared', shared => true), beehive_acquire('a')");
    let dump = "SELECT name, node, token, free FROM beehive_private.entries ORDER BY 1, 2";
    reader.run(OLD_SNAPSHOT);
    let before = reader.rows(dump);
    churn(&mut a, 100);
    reader.gives(CHECK_INDEXES, "3");
    assert_eq!(reader.rows(dump), before);

    // The server's own rebuilds keep the dead rows, and index them or not by the condition.
    reader.run("COMMIT");
    let mut elsewhere = db.connect();
    elsewhere.run(OLD_SNAPSHOT);
    for command in ["REINDEX TABLE", "VACUUM FULL"] {
        churn(&mut a, 30);
        a.run(&format!("{command} beehive_private.entries"));
        reader.gives(CHECK_INDEXES, "3");
        assert_eq!(reader.holders("shared"), "standing");
    }

    churn(&mut a, 30);
    server.stop_immediately();
    server.start();
    db.connect().gives(CHECK_INDEXES, "3");
}

#[test]
fn so_does_an_old_snapshot_on_a_standby() {
    let (primary, db) = start(Server::builder().set("hot_standby_feedback", "on"));
    with_locks(&db, 0);
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('shared', shared => true)");
    let standby = primary.standby(Replication::Asynchronous);
    standby.catch_up_with(&primary);
    let mut reader = standby.database(APP).connect();
    reader.run(OLD_SNAPSHOT);
    a.wait_until("SELECT backend_xmin IS NOT NULL FROM pg_stat_replication");
    churn(&mut a, 100);
    standby.catch_up_with(&primary);
    reader.gives(CHECK_INDEXES, "3");
}

#[test]
fn pg_amcheck_is_clean_with_every_option_under_load() {
    const ROUNDS: u32 = 15;
    let (_server, db) = start(Server::builder());
    let mut reader = with_locks(&db, 10_000);
    let mut online = vec!["--heapallindexed", "--schema=beehive_private"];
    if reader.int("SHOW server_version_num") >= 170_000 {
        online.push("--checkunique");
    }
    let strictest = [&online[..], &["--parent-check", "--rootdescend"]].concat();
    reader.run(OLD_SNAPSHOT);

    let is_done = &AtomicBool::new(false);
    thread::scope(|scope| {
        for mut conn in db.nodes(4) {
            scope.spawn(move || {
                while !is_done.load(Relaxed) {
                    churn(&mut conn, 10);
                }
            });
        }
        let checks = scope.spawn(|| {
            for round in 1..=ROUNDS {
                let options = if round % 5 == 0 { &strictest } else { &online };
                assert_eq!(output_of(db.program("pg_amcheck").args(options)), "");
                db.connect().run("VACUUM beehive_private.entries");
            }
        });
        let outcome = checks.join();
        is_done.store(true, Relaxed);
        outcome.expect("pg_amcheck finds nothing");
    });
}

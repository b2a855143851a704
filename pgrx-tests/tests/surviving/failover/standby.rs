//! What a standby answers.

use beehive_tests::{Inspect, Locks, Replication, Server};

use crate::{APP, HEARTBEAT, RENEW, TRY, UNLOCK, start};

#[test]
fn a_standby_shows_the_status_and_refuses_writes() {
    let (primary, db) = start(Server::builder());
    let standby = primary.standby(Replication::Asynchronous);
    let mut a = db.node("a");
    let token = a.int("SELECT beehive_acquire('x')");
    a.run(&format!(
        "{HEARTBEAT}; SELECT beehive_request('x', 'b'), beehive_job_start('job')"
    ));
    standby.catch_up_with(&primary);

    let mut reader = standby.database(APP).node("a");
    assert_eq!(
        reader.status("x", "state, node, token"),
        format!("held|a|{token}")
    );
    assert_eq!(reader.queue("x"), "b");
    assert_eq!(
        reader.text("SELECT job, state FROM beehive_jobs"),
        "job|running"
    );
    assert_eq!(reader.text("SELECT node FROM beehive_nodes"), "a");
    assert_eq!(reader.text("SELECT count(*) FROM beehive_events"), "0");
    assert_eq!(reader.text("SELECT count(*) FROM beehive_stats"), "1");
    assert!(reader.is("SELECT beehive_describe('x') <> '' AND beehive_report() ? 'warnings'"));
    for write in [
        TRY,
        RENEW,
        UNLOCK,
        HEARTBEAT,
        "CALL beehive_lock('y')",
        "SELECT beehive_cleanup()",
    ] {
        reader.fails(write, "25006");
    }
}

/// A primary would search its index by node for both.
#[test]
fn a_standby_finds_one_sharer_among_many_and_the_locks_of_one_node() {
    let (primary, db) = start(Server::builder());
    let standby = primary.standby(Replication::Asynchronous);
    db.connect()
        .run("SELECT beehive_acquire('x', 'n' || n, shared => true) FROM generate_series(1, 40) n");
    standby.catch_up_with(&primary);
    let mut reader = standby.database(APP).connect();
    assert!(reader.is("SELECT beehive_is_held('x', 'n1') AND NOT beehive_is_held('x', 'n41')"));
    reader.gives("SELECT name FROM beehive_list(node => 'n1')", "x");
}

#[test]
fn a_standby_sees_holds_expire_and_a_watch_there_sees_the_next() {
    let (primary, db) = start(Server::builder());
    let standby = primary.standby(Replication::Asynchronous);
    db.node("a").run(&crate::acquire("200 ms"));
    standby.catch_up_with(&primary);
    let mut reader = standby.database(APP).connect();
    reader.wait_for_expiry("x");
    let watcher = reader.block("SELECT node FROM beehive_watch('x', NULL)");
    db.node("b").run(&crate::acquire("1 min"));
    assert_eq!(watcher.text(), "b");
}

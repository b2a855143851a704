//! PgBouncer in transaction mode.

use std::collections::BTreeSet;

use beehive_tests::{Database, Inspect, PgBouncer, together};

use crate::TRY;

/// A pooler whose server connections are all open, so that it takes them in turn.
fn pooler(db: &Database, pool_size: usize) -> PgBouncer {
    let pooler = PgBouncer::start(db, pool_size);
    let mut clients: Vec<_> = (0..pool_size)
        .map(|_| pooler.database().connect())
        .collect();
    for step in ["BEGIN", "COMMIT"] {
        clients.iter_mut().for_each(|client| client.run(step));
    }
    pooler
}

#[test]
fn every_call_works_although_each_meets_another_backend() {
    let pooler = pooler(&Database::new(), 3);
    let mut client = pooler.database().connect();
    let mut backends = BTreeSet::new();
    for claim in [
        "beehive_try_acquire('x', 'a')",
        "NOT beehive_try_acquire('x', 'b')",
        "beehive_renew('x', 'a') > now()",
        "beehive_acquire('x', 'a', if_held => 'reenter') = beehive_token('x', 'a')",
        "beehive_request('x', 'b') IS NOT NULL",
        "beehive_heartbeat('a') = '{}'",
        "beehive_guard('x', 'a') IS NOT NULL",
        "beehive_unlock('x', 'a') IS NOT NULL",
        "beehive_await('x', 'b', wait => '10 ms') IS NULL",
        "beehive_release('x', 'a')",
        "beehive_await('x', 'b') > 0",
        "beehive_acquire_all('{y,z}', 'b')",
        "beehive_release_node('b') = 3",
        "beehive_job_start('job', 'a') = 'job'",
        "beehive_job_finish('job', 'a')",
    ] {
        let row = client.text(&format!("SELECT {claim}, pg_backend_pid()"));
        let backend = row
            .strip_prefix("t|")
            .unwrap_or_else(|| panic!("{claim} gave {row}"));
        backends.insert(backend.to_owned());
    }
    assert_eq!(backends.len(), 3);
}

#[test]
fn a_hold_outlives_the_pooler_and_its_server_connections() {
    let db = Database::new();
    let pooler = pooler(&db, 1);
    let mut client = pooler.database().connect();
    client.run("SELECT beehive_acquire('x', 'a')");
    drop(pooler);
    let mut b = db.node("b");
    b.wait_for_exit(client.pid());
    assert!(!b.is(TRY));
}

#[test]
fn a_guard_does_not_leak_to_the_next_client_of_the_backend() {
    let db = Database::new();
    let pooler = pooler(&db, 1);
    let (mut a, mut next) = (pooler.database().connect(), pooler.database().connect());
    a.run("SELECT beehive_acquire('x', 'a')");
    a.run("BEGIN; SELECT beehive_guard('x', 'a')");
    db.connect().run("SELECT beehive_force_unlock('x')");
    a.fails("COMMIT", "55000");
    next.run("CREATE TABLE work ()");
}

#[test]
fn blocked_clients_take_turns_and_lose_no_update() {
    const CLIENTS: usize = 4;
    let db = Database::new();
    let pooler = pooler(&db, CLIENTS + 1);
    db.connect().run("CREATE TABLE counter AS SELECT 0 AS n");
    together(CLIENTS, |node| {
        let mut client = pooler.database().connect();
        for round in 0..50 {
            let call = ["SELECT beehive_acquire", "CALL beehive_lock"][round % 2];
            client.run(&format!("{call}('x', '{node}')"));
            let n = client.int("SELECT n FROM counter");
            client.run(&format!("UPDATE counter SET n = {n} + 1"));
            client.run(&format!("SELECT beehive_unlock('x', '{node}')"));
        }
    });
    assert_eq!(db.connect().int("SELECT n FROM counter"), 200);
}

#[test]
fn require_node_refuses_the_id_that_clients_would_share() {
    let db = Database::new();
    let pooler = pooler(&db, 1);
    let (mut first, mut second) = (pooler.database().connect(), pooler.database().connect());
    assert!(
        first.is(TRY) && second.is(TRY),
        "both are the backend's node"
    );
    first.run("SET beehive.require_node = on");
    assert!(second.fails(TRY, "22023").hint().is_some());
    assert!(second.is("SELECT beehive_try_acquire('y', 'b')"));
}

//! Learning of a loss, and keeping a stale holder from writing.

use beehive_tests::{Database, Inspect, Psql, together};

use super::page;

const BALANCE: &str = "SELECT balance FROM accounts";

fn bank() -> Database {
    let db = Database::new();
    db.connect()
        .run("CREATE TABLE accounts AS SELECT 1 AS id, 1000 AS balance");
    db
}

#[test]
fn a_lost_name_is_reported_once_and_the_rest_are_renewed() {
    let [heartbeat] = page::staying_alive();
    let db = Database::new();
    let (mut a, mut admin) = (Psql::node(&db, "a"), db.connect());
    admin.run("SELECT beehive_acquire_all('{kept,lost}', 'a')");
    let expiry = admin.status("kept", "expires_at");
    assert_eq!(a.run(heartbeat), "");
    assert_eq!(
        admin.status("kept", &format!("expires_at > '{expiry}'")),
        "t"
    );
    admin.run("SELECT beehive_force_unlock('lost')");
    assert_eq!(a.run(heartbeat), "lost|f");
    assert_eq!(a.run(heartbeat), "");
}

#[test]
fn guarded_writers_lose_no_update() {
    let [deposit] = page::guarded_writes();
    let db = bank();
    together(4, |node| {
        Psql::node(&db, &node.to_string()).run(&deposit.repeat(10))
    });
    assert_eq!(db.connect().int(BALANCE), 1400);
}

#[test]
fn a_writer_that_was_replaced_during_a_pause_writes_nothing() {
    let [deposit] = page::guarded_writes();
    let (before_pause, after_pause) = deposit.split_at(deposit.find("UPDATE").unwrap());
    let db = bank();
    let (mut paused, mut admin) = (Psql::node(&db, "a"), db.connect());
    paused.run(before_pause);
    admin.run("SELECT beehive_renew('ledger', 'a', lease => '1 ms')");
    Psql::node(&db, "b").run(&deposit.repeat(2));
    paused.send(after_pause);
    assert!(paused.try_reply().unwrap_err().contains("55000"));
    assert_eq!(admin.int(BALANCE), 1020);
}

#[test]
fn another_database_refuses_the_token_of_a_predecessor() {
    let [write] = page::fencing();
    let (locks, resource) = (Database::new(), Database::without_extension(""));
    let mut documents = resource.connect();
    documents.run("CREATE TABLE documents AS SELECT 1 AS id, '' AS body, 0::bigint AS fence");
    let [old, new] = ["a", "b"].map(|node| {
        locks
            .node(node)
            .text("SELECT beehive_acquire('x', lease => '1 ms')")
    });
    let put = |token, body| {
        Psql::start(&resource)
            .with("token", token)
            .with("body", body)
            .run(write)
    };
    assert_eq!(put(&old, "first"), old);
    assert_eq!(put(&new, "second"), new);
    assert_eq!(put(&new, "third"), new);
    assert_eq!(put(&old, "stale"), "");
    assert_eq!(
        documents.text("SELECT body, fence < 2 ^ 53 FROM documents"),
        "third|t"
    );
}

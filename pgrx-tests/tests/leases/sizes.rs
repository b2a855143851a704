//! The largest values that the contract allows, made so that they cannot be compressed.

use beehive_tests::{Conn, Database, Locks};

/// Connects, and makes a one-row table `big` of the largest values.
fn with_the_largest_values(db: &Database) -> Conn {
    let mut conn = db.connect();
    conn.run(
        "SELECT setseed(0.5);
         CREATE FUNCTION noise(characters int) RETURNS text VOLATILE RETURN (
             SELECT string_agg(chr(65536 + (random() * 900000)::int), '')
             FROM generate_series(1, characters));
         CREATE TABLE big AS
         SELECT noise(255) AS name, noise(255) AS node, noise(255) AS thread,
                noise(4096) AS description, to_jsonb(noise(15900)) AS metadata",
    );
    conn
}

const TAKE: &str = "SELECT beehive_try_acquire(name, node, thread => thread,
                        description => description, metadata => metadata) FROM big";

const INTACT: &str = "SELECT count(*) FROM big
                      JOIN beehive_held_locks USING (name, node, thread, description, metadata)";

#[test]
fn the_largest_hold_can_be_taken_renewed_and_unlocked() {
    let mut conn = with_the_largest_values(&Database::new());
    conn.gives(
        "SELECT octet_length(name || node || thread) FROM big",
        "3060",
    );
    assert!(conn.is(TAKE));
    conn.gives(INTACT, "1");
    for _ in 0..20 {
        conn.run(
            "SELECT beehive_renew(name, node, thread => thread), beehive_heartbeat(node),
                    beehive_try_acquire(name, node, thread => thread) FROM big",
        );
    }
    conn.run("VACUUM");
    conn.gives(INTACT, "1");
    conn.gives("SELECT beehive_try_acquire(name, node) FROM big", "f");
    conn.run("SELECT beehive_unlock(name, node, thread) FROM big");
    conn.gives("SELECT state FROM beehive_locks", "free");
}

#[test]
fn the_largest_hold_can_be_taken_over_and_forced() {
    let mut conn = with_the_largest_values(&Database::new());
    conn.run(TAKE);
    conn.run("SELECT beehive_renew(name, node, '1 ms', thread) FROM big");
    conn.wait_until("SELECT beehive_try_acquire(name, reverse(node), thread => thread) FROM big");
    conn.gives("SELECT beehive_heartbeat(node) = ARRAY[name] FROM big", "t");
    conn.gives(
        "SELECT beehive_recall(name, reason => description) FROM big",
        "1",
    );
    conn.gives(
        "SELECT beehive_force_unlock(name, reason => description) FROM big",
        "1",
    );
    conn.gives(
        "SELECT count(*) FROM big JOIN beehive_events USING (name)",
        "3",
    );
}

#[test]
fn the_largest_request_becomes_the_largest_hold() {
    let mut conn = with_the_largest_values(&Database::new());
    conn.run(
        "SELECT beehive_try_acquire(name),
                beehive_request(name, node, thread => thread, description => description,
                                metadata => metadata) FROM big",
    );
    conn.run("SELECT beehive_unlock(name) FROM big");
    conn.run("SELECT beehive_await(name, node, thread => thread) FROM big");
    conn.run("VACUUM");
    conn.gives(INTACT, "1");
}

#[test]
fn large_values_do_not_depend_on_the_table_that_they_came_from() {
    let mut conn = with_the_largest_values(&Database::new());
    conn.run(TAKE);
    let digest = "SELECT md5(description || metadata::text) FROM";
    let before = conn.text(&format!("{digest} big"));
    conn.run("DROP TABLE big");
    conn.gives(&format!("{digest} beehive_locks"), &before);
}

#[test]
fn large_values_survive_a_replacement_that_is_rolled_back() {
    let mut conn = with_the_largest_values(&Database::new());
    conn.run(TAKE);
    conn.run(
        "BEGIN; SELECT beehive_try_acquire(name, node, thread => thread,
                    description => reverse(description), metadata => '1') FROM big; ROLLBACK",
    );
    conn.run("VACUUM");
    conn.gives(INTACT, "1");
}

#[test]
fn another_transactions_large_uncommitted_grant_can_be_looked_at() {
    let db = Database::new();
    let (mut conn, mut other) = (with_the_largest_values(&db), db.connect());
    other.run(&format!("BEGIN; {TAKE}"));
    conn.gives("SELECT beehive_try_acquire(name) FROM big", "f");
    conn.gives(
        "SELECT state, length(beehive_locks::text) > 765 FROM beehive_locks",
        "pending|t",
    );
}

#[test]
fn metadata_keeps_its_exact_numbers_and_its_depth() {
    let mut a = Database::new().node("a");
    let deep = format!("{}{}", "[".repeat(1000), "]".repeat(1000));
    let exact = "[123456789012345678901234567890.10, 0.1000000000000000000001]";
    for metadata in [&deep, exact, "null", "\"text\"", "{}"] {
        a.run(&format!(
            "SELECT beehive_try_acquire('x', metadata => '{metadata}')"
        ));
        a.sees("x", "metadata", metadata);
    }
}

//! `beehive_report`.

use beehive_tests::{Conn, Database, Locks, Server};

/// A query for whether the report has a warning, with a message, under this code.
fn warns(code: &str) -> String {
    format!(
        "SELECT beehive_report() @? '$.warnings[*] ? (@.code == \"{code}\" && @.message != \"\")'"
    )
}

fn size(conn: &mut Conn) -> i64 {
    conn.int("SELECT octet_length(beehive_report()::text)")
}

#[test]
fn its_size_does_not_follow_the_number_of_locks_nodes_or_events() {
    let mut conn = Database::new().connect();
    let mut grow = |from: u32, to: u32| {
        conn.run(&format!(
            "SELECT beehive_try_acquire(name, name, description => repeat(name, 16)),
                    beehive_heartbeat(name), beehive_request(name, 'waiter'),
                    beehive_job_start('j' || name), beehive_force_unlock('j' || name)
             FROM (SELECT lpad(generate_series({from}, {to})::text, 250)) names (name)"
        ));
        size(&mut conn)
    };
    let (small, large) = (grow(1, 200), grow(201, 2000));
    assert!(large < small + 2000, "{small} bytes grew to {large}");
}

#[test]
fn it_warns_of_a_stalled_transaction_until_that_ends() {
    let db = Database::new();
    let (mut frozen, mut monitor) = (db.node("a"), db.connect());
    let stalled = warns("stalled_transaction");
    assert!(!monitor.is(&stalled));
    frozen.run("BEGIN; SELECT beehive_try_acquire('x', lease => '50 ms')");
    monitor.wait_until(&stalled);
    frozen.run("COMMIT");
    assert!(!monitor.is(&stalled));
}

#[test]
fn it_warns_of_an_old_snapshot_once_that_bloats_the_table() {
    let server = Server::builder().set("fsync", "off").start();
    let db = server.create_database("report");
    let (mut a, mut reader) = (db.node("a"), db.connect());
    let bloating = warns("old_snapshot");
    a.takes("x");
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    assert!(!a.is(&bloating));
    a.run(
        "DO $$ BEGIN FOR n IN 1..1500 LOOP
             PERFORM beehive_acquire('x', if_held => 'replace'); COMMIT;
         END LOOP; END $$",
    );
    assert!(a.is(&bloating));
    reader.run("COMMIT");
    a.wait_until(&format!("SELECT NOT ({bloating})"));
}

#[test]
fn it_counts_the_locks_in_each_state_and_ranks_the_queues() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_and_outlives("expired");
    a.run(
        "SELECT beehive_create('free'), beehive_try_acquire('x'), beehive_try_acquire('y'),
                beehive_request('x', 'c'), beehive_request('y', 'c'), beehive_request('y', 'd')",
    );
    a.run("BEGIN; SELECT beehive_try_acquire('pending')");
    b.gives(
        "SELECT report -> 'locks', report -> 'requests',
                jsonb_path_query_array(report, '$.longest_queues[*].name')
         FROM beehive_report() report",
        r#"{"free": 1, "held": 2, "expired": 1, "pending": 1}|3|["y", "x"]"#,
    );
}

#[test]
fn a_healthy_server_has_no_warning() {
    let server = Server::new();
    let mut conn = server.create_database("report").connect();
    conn.takes("x");
    conn.gives("SELECT beehive_report() -> 'warnings'", "[]");
}

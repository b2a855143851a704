//! A `keep_alive` hold lasts as long as its client's session: no longer, and no shorter.

use beehive_tests::{
    Conn, Database, FakeClock, Inspect, Locks, PgBouncer, Server, assert_mentions, enqueue, start,
};

const KEEP: &str = "SELECT beehive_acquire('x', lease => '1 hour', keep_alive => true)";
const HELD: &str = "SELECT name FROM beehive_held_locks ORDER BY name";

#[test]
fn discard_all_frees_the_connections_kept_holds_and_no_others() {
    let db = Database::new();
    let (mut a, mut twin) = (db.node("a"), db.node("a"));
    a.run(&format!(
        "{KEEP}, beehive_acquire('shared', 'other', shared => true, keep_alive => true),
                 beehive_acquire('leased')"
    ));
    twin.run("SELECT beehive_acquire('twin', keep_alive => true)");
    a.run("DISCARD ALL");
    twin.gives(HELD, "leased\ntwin");
    twin.fails("SELECT beehive_renew('x')", "55000");
}

#[test]
fn discard_all_passes_the_lock_to_a_waiter_and_the_connection_can_keep_others() {
    let db = Database::new();
    let mut a = db.connect();
    a.run(KEEP);
    let waiter = enqueue(
        &db,
        "b",
        "SELECT beehive_acquire('x', wait => '30 s') IS NOT NULL",
    );
    a.run("DISCARD ALL");
    assert_eq!(waiter.text(), "t");

    a.run("SELECT beehive_acquire('y', lease => '1 ms', keep_alive => true)");
    a.outlast("10 ms");
    assert_eq!(a.holders("y"), a.text("SELECT beehive_node_id()"));
}

#[test]
fn lesser_resets_and_a_refused_discard_all_free_nothing() {
    let db = Database::new();
    let mut a = db.connect();
    a.run(KEEP);
    a.run("SELECT pg_advisory_unlock_all(); RESET ALL; DISCARD PLANS; DISCARD TEMP; DISCARD SEQUENCES");
    a.fails("BEGIN; DISCARD ALL", "25001");
    a.run("ROLLBACK");
    assert!(!db.node("b").tries("x"));
}

#[test]
fn a_client_that_leaves_a_session_pooler_frees_its_hold() {
    let db = Database::new();
    let pooler = PgBouncer::start_in_session_mode(&db, 1);
    let (mut client, mut b) = (pooler.database().node("a"), db.node("b"));
    client.run(KEEP);
    assert!(!b.tries("x"));
    let backend = client.pid();
    drop(client);
    assert!(b.is("SELECT beehive_acquire('x', wait => '30 s') IS NOT NULL"));
    assert_eq!(pooler.database().connect().pid(), backend);
}

#[test]
fn the_next_client_of_a_session_pooler_is_another_node() {
    let db = Database::new();
    let pooler = PgBouncer::start_in_session_mode(&db, 1);
    let mut first = pooler.database().connect();
    assert!(first.tries("x"));
    let backend = first.pid();
    drop(first);
    let mut next = pooler.database().connect();
    assert_eq!(next.pid(), backend);
    assert!(!next.tries("x"));
    assert_mentions(
        next.fails("SELECT beehive_renew('x')", "55000").hint(),
        &["pooler"],
    );
}

/// Checks that `keeper` still has `x` once the server has dropped a connection that became idle later.
#[track_caller]
fn assert_outlasts_an_idle_connection(db: &Database, keeper: &mut Conn) {
    let (mut idle, mut b) = (db.connect(), db.node("b"));
    idle.run("SET idle_session_timeout = '1500 ms'");
    b.wait_for_exit(idle.pid());
    assert!(!b.tries("x"));
    assert!(keeper.is("SELECT beehive_is_held('x')"));
}

#[test]
fn idle_session_timeout_spares_a_connection_that_keeps_a_hold() {
    let db = Database::new();
    let mut a = db.connect();
    a.run(&format!("SET idle_session_timeout = '200 ms'; {KEEP}"));
    assert_outlasts_an_idle_connection(&db, &mut a);
}

#[test]
fn idle_session_timeout_spares_it_when_the_server_is_configured_later() {
    let (server, db) = start(Server::builder());
    let (mut a, mut b) = (db.connect(), db.node("b"));
    b.run("SET idle_session_timeout = 0");
    a.run(KEEP);
    server.configure("idle_session_timeout", "1 s");
    server.reload();
    // A backend reads the new configuration with its next statement, and starts the timer after it.
    a.run("RESET ALL");
    assert!(b.is("SELECT beehive_acquire('x', wait => '1500 ms') IS NULL"));
    assert!(a.is("SELECT beehive_is_held('x')"));
}

#[test]
fn a_restart_loop_keeps_a_dead_holders_lock_for_no_longer_than_the_grace() {
    let clock = FakeClock::new();
    let builder = Server::builder().set("beehive.restart_grace", "3 min");
    let (mut server, db) = start(builder.clock(&clock));
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('x', lease => '2 min', keep_alive => true)");
    let minutes_until_taken = (1..=10).find(|_| {
        server.kill();
        clock.step(60);
        server.start();
        db.node("b").tries("x")
    });
    // It has a lease from the first restart, and then at most the grace.
    assert!(
        matches!(minutes_until_taken, Some(3..=7)),
        "{minutes_until_taken:?}"
    );
}

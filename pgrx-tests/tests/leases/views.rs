//! `beehive_locks`, `beehive_held_locks` and `beehive_status`.

use beehive_tests::{Database, Locks};

use crate::{TERM, rivals};

#[test]
fn a_hold_shows_who_took_it_from_where_and_what_for() {
    let (mut a, mut b) = rivals();
    a.run("SET application_name = 'indexer'");
    a.run("SELECT beehive_try_acquire('x', 'a', '90 s', 'worker', 'reindexing', '[8080]')");
    b.sees(
        "x",
        "name, state, node, thread, mode, hold_count, lease, description, metadata",
        "x|held|a|worker|exclusive|1|00:01:30|reindexing|[8080]",
    );
    b.sees(
        "x",
        &format!("role, client_addr, application_name, pid, acquired_at = renewed_at, {TERM}"),
        "postgres|127.0.0.1|indexer|NULL|t|90",
    );
}

#[test]
fn times_and_durations_have_their_types() {
    let mut a = Database::new().node("a");
    a.takes("x");
    a.gives(
        "SELECT pg_typeof(token), pg_typeof(expires_at), pg_typeof(lease), pg_typeof(metadata)
         FROM beehive_locks",
        "bigint|timestamp with time zone|interval|jsonb",
    );
}

#[test]
fn a_free_lock_shows_nothing_of_its_last_hold() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_try_acquire('x', 'a', '1 h', 't', 'd', '1'), beehive_release_node()");
    a.sees(
        "x",
        "state, hold_count, num_nonnulls(node, thread, mode, expires_at, description, metadata,
                                         role, client_addr, application_name, pid)",
        "free|0|0",
    );
}

#[test]
fn the_views_and_status_agree_in_every_state() {
    let (mut a, mut b) = rivals();
    a.takes("held");
    a.takes_and_outlives("expired");
    a.run("SELECT beehive_create('free')");
    a.run("BEGIN; SELECT beehive_try_acquire('pending')");
    b.gives(
        "SELECT name, state FROM beehive_locks ORDER BY name",
        "expired|expired\nfree|free\nheld|held\npending|pending",
    );
    assert_eq!(
        b.rows("SELECT * FROM beehive_locks ORDER BY name"),
        b.rows(
            "SELECT s.* FROM unnest('{expired,free,held,pending}'::text[]) n, beehive_status(n) s"
        )
    );
    assert_eq!(
        b.rows("TABLE beehive_held_locks"),
        b.rows("SELECT * FROM beehive_status('held')")
    );
}

#[test]
fn an_uncommitted_grant_is_pending_to_others_and_held_to_its_transaction() {
    let (mut a, mut b) = rivals();
    a.run("SELECT beehive_create('free')");
    for name in ["new", "free"] {
        a.run("BEGIN; SAVEPOINT s");
        a.takes(name);
        a.takes(name);
        a.sees(name, "state", "held");
        b.sees(name, "state, node, pid", &format!("pending|a|{}", a.pid()));
        a.run("COMMIT");
        b.sees(name, "state, node, pid", "held|a|NULL");
    }
}

#[test]
fn a_hold_stays_held_to_others_while_its_renewal_or_unlock_is_uncommitted() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    for call in ["beehive_renew", "beehive_unlock"] {
        a.run(&format!("BEGIN; SELECT {call}('x')"));
        b.sees("x", "state, node", "held|a");
        a.run("ROLLBACK");
    }
}

#[test]
fn each_shared_hold_has_a_row_and_a_request_has_none() {
    let (mut a, mut b) = rivals();
    a.run("SELECT beehive_acquire('x', shared => true)");
    b.run("SELECT beehive_acquire('x', shared => true), beehive_request('x', 'c')");
    a.sees("x", "node, mode", "a|shared\nb|shared");
}

#[test]
fn a_statement_may_change_the_locks_that_it_is_listing() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_try_acquire(n::text) FROM generate_series(1, 1000) n");
    a.gives(
        "SELECT count(beehive_renew(name)) FROM beehive_held_locks",
        "1000",
    );
    a.gives(
        "SELECT count(*) FROM beehive_held_locks WHERE beehive_release(name, node)",
        "1000",
    );
}

#[test]
fn a_listing_that_is_left_half_read_blocks_nobody() {
    let (mut a, mut b) = rivals();
    a.run("SELECT beehive_create(n::text) FROM generate_series(1, 1000) n");
    b.run("BEGIN; DECLARE listing CURSOR FOR TABLE beehive_locks; FETCH 1 FROM listing");
    a.gives(
        "SELECT bool_and(beehive_try_acquire(n::text)) FROM generate_series(1, 1000) n",
        "t",
    );
    assert_eq!(b.rows("FETCH ALL FROM listing").len(), 999);
}

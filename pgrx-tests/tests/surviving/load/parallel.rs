//! Calls that reach a parallel query through a user's function that is wrongly marked as fit for one.
//! A worker is another process, so a guard that it took would be lost with it.

use beehive_tests::{Conn, Database, Locks, Server, for_each, start};

const WRITES_AND_GUARDS: &[&str] = &[
    "beehive_guard('x', 'a')",
    "beehive_try_acquire('new', 'a')",
    "beehive_acquire('new', 'a', keep_alive => true)",
    "beehive_acquire_all('{one,two}', 'a')",
    "beehive_renew('x', 'a')",
    "beehive_heartbeat('a')",
    "beehive_unlock('x', 'a')",
    "beehive_job_start('job', 'a')",
];

/// A connection on which `SELECT wrapper()` evaluates `expression` in a parallel query: in a worker
/// if the marking is `SAFE`, and in the leader if it is `RESTRICTED`.
fn wrapping(db: &Database, expression: &str, marking: &str) -> Conn {
    let mut conn = db.connect();
    conn.run(&format!(
        "SELECT beehive_acquire('x', 'a');
         CREATE OR REPLACE FUNCTION wrapper() RETURNS text LANGUAGE plpgsql PARALLEL {marking}
             AS $$ BEGIN RETURN ({expression})::text; END $$;
         SELECT set_config(name, 'on', false) FROM pg_settings
         WHERE name IN ('force_parallel_mode', 'debug_parallel_query')"
    ));
    conn
}

#[test]
fn writes_and_guards_are_refused_in_the_worker_and_in_the_leader() {
    let (_server, db) = start(Server::builder());
    for_each(WRITES_AND_GUARDS, |call| {
        for marking in ["SAFE", "RESTRICTED"] {
            let mut conn = wrapping(&db, call, marking);
            conn.fails("SELECT wrapper()", "25000");
            conn.gives("SELECT name FROM beehive_held_locks", "x");
        }
    });
}

#[test]
fn a_worker_does_not_make_up_a_node_id_of_its_own() {
    let (_server, db) = start(Server::builder());
    let mut conn = wrapping(&db, "beehive_node_id()", "SAFE");
    conn.fails("SELECT wrapper()", "25000");
    conn.gives("SET beehive.node_id = 'web-1'; SELECT wrapper()", "web-1");
}

//! Read-only transactions may look, and may not write.

use beehive_tests::{Database, Locks};

#[test]
fn every_write_is_25006() {
    let mut a = Database::new().node("a");
    a.takes("x");
    let before = a.all_locks();
    a.run("SET default_transaction_read_only = on");
    for call in [
        "try_acquire('x')",
        "try_acquire('new')",
        "renew('x')",
        "unlock('x')",
        "release('x')",
        "release_node()",
        "create('new')",
        "heartbeat()",
        "acquire('new')",
        "acquire_all('{new}')",
        "acquire_any('{new}')",
        "request('new')",
        "await('x')",
        "job_start('new')",
        "job_finish('x')",
        "force_unlock('x')",
        "recall('x')",
        "cleanup()",
        "grant('pg_monitor')",
        "revoke('pg_monitor')",
    ] {
        a.fails(&format!("SELECT beehive_{call}"), "25006");
    }
    a.fails("CALL beehive_lock('new')", "25006");
    assert_eq!(a.all_locks(), before);
}

#[test]
fn every_read_works_and_takes_no_transaction_id() {
    let db = Database::new();
    let token = db.node("a").takes("x");
    db.node("b").run("SELECT beehive_request('x')");
    let mut a = db.node("a");
    a.run("BEGIN READ ONLY");
    a.gives(
        "SELECT beehive_is_held('x'), beehive_token('x')",
        &format!("t|{token}"),
    );
    a.sees("x", "state, node", "held|a");
    a.gives("SELECT node FROM beehive_held_locks", "a");
    a.gives("SELECT node FROM beehive_requests", "b");
    a.gives("SELECT node FROM beehive_watch('x', NULL)", "a");
    a.run(
        "SELECT beehive_describe('x'), beehive_report();
         TABLE beehive_jobs; TABLE beehive_nodes; TABLE beehive_events; TABLE beehive_stats",
    );
    a.gives("SELECT pg_current_xact_id_if_assigned()", "NULL");
}

#[test]
fn a_transaction_may_turn_read_only_after_its_grant() {
    let mut a = Database::new().node("a");
    a.run("BEGIN; SELECT beehive_try_acquire('x'); SET TRANSACTION READ ONLY; COMMIT");
    a.sees("x", "state", "held");
}

//! `beehive_force_unlock`, and the incident that calls for it.

use beehive_tests::{Conn, Database, Locks, assert_mentions, output_of, role_with};

fn holder_and_admin() -> (Conn, Conn) {
    let db = Database::new();
    (db.node("a"), db.node("console"))
}

#[test]
fn from_psql_alone_an_admin_finds_the_holder_forces_it_and_sees_the_record() {
    let db = Database::new();
    let (app, dba) = (
        role_with(&db, "app", "user"),
        role_with(&db, "dba", "admin"),
    );
    db.connect_as(&app).run(
        "SET application_name = billing; SELECT beehive_try_acquire('invoices', 'web-1', '1 day')",
    );
    let waiter = db.connect_as(&app);
    let waiter = waiter.block("SELECT beehive_acquire('invoices', 'web-2') > 0");

    let psql = |sql: &str| output_of(db.psql().args(["--username", &dba, "--command", sql]));
    assert_eq!(
        psql("SELECT node, role, client_addr, application_name FROM beehive_held_locks"),
        format!("web-1|{app}|127.0.0.1|billing")
    );
    assert_eq!(
        psql("SELECT position, node FROM beehive_requests"),
        "1|web-2"
    );
    assert_eq!(
        psql("SELECT beehive_force_unlock('invoices', reason => 'hung')"),
        "1"
    );
    assert_eq!(waiter.text(), "t");
    assert_eq!(
        psql("SELECT event, name, node, by_role, reason FROM beehive_events"),
        format!("force_unlock|invoices|web-1|{dba}|hung")
    );
}

#[test]
fn the_loser_finds_out_from_every_call() {
    let (mut a, mut admin) = holder_and_admin();
    a.run("SELECT beehive_acquire('x', if_held => 'reenter') FROM generate_series(1, 3)");
    admin.gives("SELECT beehive_force_unlock('x')", "1");
    admin.sees("x", "state", "free");
    a.gives("SELECT beehive_is_held('x'), beehive_heartbeat()", "f|{x}");
    for call in ["renew", "unlock", "guard"] {
        a.fails(&format!("SELECT beehive_{call}('x')"), "55000");
    }
}

#[test]
fn it_ends_all_holds_or_those_that_match() {
    let (mut a, mut admin) = holder_and_admin();
    let token = a.int(
        "SELECT beehive_acquire('x', node, thread => thread, shared => true)
         FROM (VALUES ('a', '1'), ('a', '2'), ('c', NULL), ('d', NULL)) holders (node, thread);
         SELECT beehive_acquire('x', 'b', shared => true)",
    );
    for (filter, ended, left) in [
        ("node => 'nobody'", "0", "a,a,b,c,d"),
        (&format!("node => 'a', token => {token}"), "0", "a,a,b,c,d"),
        ("token => NULL", "0", "a,a,b,c,d"),
        (&format!("token => {token}"), "1", "a,a,c,d"),
        ("node => 'a'", "2", "c,d"),
        ("reason => 'all'", "2", "NULL"),
    ] {
        admin.gives(
            &format!("SELECT beehive_force_unlock('x', {filter})"),
            ended,
        );
        admin.gives(
            "SELECT string_agg(node, ',' ORDER BY node) FROM beehive_held_locks",
            left,
        );
    }
    admin.gives("SELECT count(*) FROM beehive_events", "5");
}

#[test]
fn with_nothing_to_end_it_changes_nothing() {
    let mut admin = Database::new().connect();
    admin.run("SELECT beehive_create('free'), beehive_request('free', 'b')");
    admin.gives(
        "SELECT beehive_force_unlock('free'), beehive_force_unlock('missing')",
        "0|0",
    );
    admin.gives("SELECT name FROM beehive_locks", "free");
    admin.gives("SELECT node FROM beehive_requests", "b");
    admin.gives("SELECT event FROM beehive_events", "");
}

#[test]
fn it_ends_expired_and_kept_alive_holds_too() {
    let (mut a, mut admin) = holder_and_admin();
    a.takes_and_outlives("expired");
    a.run("SELECT beehive_acquire('kept', keep_alive => true)");
    for name in ["expired", "kept"] {
        admin.gives(&format!("SELECT beehive_force_unlock('{name}')"), "1");
        a.fails(&format!("SELECT beehive_renew('{name}')"), "55000");
    }
}

#[test]
fn a_rollback_undoes_it() {
    let (mut a, mut admin) = holder_and_admin();
    a.takes("x");
    admin.gives("BEGIN; SELECT beehive_force_unlock('x')", "1");
    assert!(!a.is("SELECT beehive_try_acquire('x', 'b')"));
    admin.run("ROLLBACK");
    a.gives("SELECT beehive_is_held('x'), beehive_heartbeat()", "t|{}");
    a.gives("SELECT event FROM beehive_events", "");
}

#[test]
fn behind_an_open_transaction_it_gives_the_pid_to_terminate() {
    let (mut a, mut admin) = holder_and_admin();
    a.run("BEGIN; SELECT beehive_try_acquire('x')");
    let pid = admin.text("SELECT pid FROM beehive_status('x')");
    let error = admin.fails("SELECT beehive_force_unlock('x')", "55P03");
    assert_mentions(error.to_string().as_str(), &[&pid]);
    assert!(admin.is(&format!("SELECT pg_terminate_backend({pid}, 60000)")));
    assert!(admin.tries("x"));
}

#[test]
fn it_outwaits_a_short_transaction() {
    let (mut a, admin) = holder_and_admin();
    a.takes("x");
    a.run("BEGIN; SELECT beehive_renew('x')");
    let force = admin.block("SELECT beehive_force_unlock('x')");
    a.run("COMMIT");
    assert_eq!(force.text(), "1");
}

#[test]
fn a_reason_has_the_limit_of_a_description() {
    let (mut a, mut admin) = holder_and_admin();
    a.takes("x");
    let force =
        |length| format!("SELECT beehive_force_unlock('x', reason => repeat('é', {length}))");
    admin.fails(&force(4097), "22023");
    admin.gives(&force(4096), "1");
}

//! An argument is measured, and the caller's level checked, before anything is copied.

use beehive_tests::{Database, POSTGRES, Server, for_each, start};

use super::{MEGABYTE, cap_memory, connect_when_up};

const SIZE: u64 = 16 * MEGABYTE;

/// Enough for PostgreSQL to decompress a value, and not for a copy of it.
const HEADROOM: u64 = SIZE * 3 / 2;

/// Calls with a column of the table `huge` as one argument.
const CALLS: &[&str] = &[
    "beehive_try_acquire(text)",
    "beehive_try_acquire('x', text)",
    "beehive_try_acquire('x', thread => text)",
    "beehive_try_acquire('x', description => text)",
    "beehive_try_acquire('x', metadata => json)",
    "beehive_acquire('x', if_held => text)",
    "beehive_request('x', description => text)",
    "beehive_renew(text)",
    "beehive_guard(text)",
    "beehive_heartbeat(text)",
    "beehive_release_node(text)",
    "beehive_status(text)",
    "beehive_describe(text)",
    "beehive_acquire_all(long_element)",
    "beehive_acquire_any(long_element)",
    "beehive_acquire_all(many_elements)",
    "beehive_job_start(text)",
    "beehive_job_start('job', date_format => text)",
    "beehive_job_start('job', every => '1 day', time_zone => text)",
    "beehive_recall('x', reason => text)",
    "beehive_force_unlock('x', reason => text)",
    "beehive_grant(text)",
    "beehive_grant('postgres', text)",
    "beehive_revoke(text)",
];

fn with_huge_values() -> (Server, Database) {
    let (server, db) = start(Server::builder());
    db.connect().run(&format!(
        "CREATE TABLE huge AS
         SELECT text, to_jsonb(text) AS json, ARRAY[text] AS long_element,
                array_fill('x'::text, ARRAY[{SIZE} / 8]) AS many_elements
         FROM repeat('x', {SIZE}) text;
         GRANT SELECT ON huge TO PUBLIC"
    ));
    (server, db)
}

#[track_caller]
fn assert_all_refused(server: &Server, db: &Database, role: &str, sqlstate: &str) {
    for_each(CALLS, |call| {
        let mut conn = connect_when_up(db, role);
        cap_memory(server, &mut conn, HEADROOM);
        let error = conn.fails(&format!("SELECT {call} FROM huge"), sqlstate);
        assert!(error.to_string().len() < 2000, "it quotes the argument");
    });
}

#[test]
fn each_is_a_bad_argument() {
    let (server, db) = with_huge_values();
    assert_all_refused(&server, &db, POSTGRES, "22023");
}

#[test]
fn a_role_with_no_level_is_refused_first() {
    let (server, db) = with_huge_values();
    assert_all_refused(&server, &db, &db.create_role("stranger"), "42501");
}

#[test]
fn a_huge_node_id_setting_is_a_bad_argument() {
    let (server, db) = start(Server::builder());
    let mut conn = db.connect();
    conn.run("SELECT beehive_node_id()");
    conn.run(&format!(
        "SELECT length(set_config('beehive.node_id', repeat('x', {SIZE} * 4), false))"
    ));
    cap_memory(&server, &mut conn, SIZE);
    conn.fails("SELECT beehive_try_acquire('x')", "22023");
}

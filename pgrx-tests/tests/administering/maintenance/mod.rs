//! Backups, copies, rebuilds and checks of beehive's tables. None silently weakens a promise.

mod amcheck;
mod backups;
mod binary_copy;
mod index_swap;
mod publication;
mod rebuilt_indexes;
mod rewrites;
mod schema_changes;
mod table_locks;
mod wal;

use beehive_tests::{Conn, Database, Locks};

/// The table of holds and requests.
const ENTRIES: &str = "beehive_private.entries";

/// The qualified names of beehive's tables.
fn private_tables(conn: &mut Conn) -> Vec<String> {
    let tables = conn.rows(
        "SELECT oid::regclass FROM pg_class
         WHERE relkind = 'r' AND relnamespace = 'beehive_private'::regnamespace",
    );
    assert!(tables.iter().any(|table| table == ENTRIES));
    tables
}

/// Inserts, updates and deletes rows of every kind, each call in a transaction of its own. The
/// names of its locks, nodes and roles begin with `tag`, so it can be repeated under another.
pub fn write_in_every_way(db: &Database, tag: &str) {
    let mut conn = db.node(tag);
    let [promoted, revoked] =
        ["promoted", "revoked"].map(|role| db.create_role(&format!("{tag}_{role}")));
    let incompressible = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 128) n)";
    for call in [
        &format!("beehive_grant('{promoted}'), beehive_grant('{revoked}')"),
        &format!("beehive_grant('{promoted}', 'admin'), beehive_revoke('{revoked}')"),
        "beehive_create('# free')",
        "beehive_acquire('# renewed', lease => '1 hour')",
        "beehive_renew('# renewed', lease => '2 hours')",
        "beehive_renew('# renewed'), beehive_heartbeat()",
        "beehive_renew('# renewed')",
        "beehive_heartbeat()",
        "beehive_acquire('# renewed', if_held => 'reenter')",
        &format!("beehive_acquire('# long', description => {incompressible})"),
        &format!("beehive_acquire('# long', metadata => to_jsonb({incompressible}))"),
        "beehive_acquire('# unlocked')",
        "beehive_unlock('# unlocked')",
        "beehive_acquire('# shared', '# ' || n, shared => true) FROM generate_series(1, 3) n",
        "beehive_release_node('# 2')",
        "beehive_request('# shared', '# writer')",
        "beehive_acquire('# taken', '# loser', lease => '1 ms')",
        "beehive_acquire('# taken')",
        "beehive_request('# passed', '# absent', lease => '1 ms')",
        "beehive_acquire('# passed')",
        "beehive_request('# awaited')",
        "beehive_await('# awaited')",
        "beehive_acquire_all(ARRAY['# one', '# two'])",
        "beehive_force_unlock('# one', reason => 'a test')",
        "beehive_release('# one')",
        "beehive_job_finish(beehive_job_start('# temporary'))",
        "beehive_job_finish(beehive_job_start('# permanent', permanent => true))",
    ] {
        conn.run(&format!("SELECT {}", call.replace('#', tag)));
    }
}

/// What the views say, less the columns that time and the grace after an outage change.
fn contents(conn: &mut Conn) -> Vec<String> {
    let queries = [
        "SELECT name, node, thread, mode, token, hold_count, acquired_at, lease, md5(description),
                md5(metadata::text), role FROM beehive_locks ORDER BY name, token",
        "SELECT name, position, node, mode FROM beehive_requests ORDER BY 1, 2",
        "SELECT name, node, attempt, started_at, finished_at FROM beehive_jobs ORDER BY 1",
        "SELECT at, event, name, node, by_node, reason FROM beehive_events ORDER BY 1, 3, 4",
        "SELECT role, level FROM beehive_grants ORDER BY 1",
    ];
    queries.iter().flat_map(|sql| conn.rows(sql)).collect()
}

/// Checks that a new connection can take a new lock, and that the hold then excludes another.
#[track_caller]
pub fn assert_calls_go_on(db: &Database) {
    let mut conn = db.connect();
    let name = conn.text("SELECT gen_random_uuid()");
    conn.takes(&name);
    assert!(!db.connect().tries(&name));
    conn.run(&format!("SELECT beehive_unlock('{name}')"));
}

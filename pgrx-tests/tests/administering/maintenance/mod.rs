//! What several of the suite's files need.

use std::panic::{AssertUnwindSafe, catch_unwind};

use beehive_tests::{
    Conn, Database, Inspect, Locks, Server, ServerBuilder, output_of, process_status,
};

/// The name of the database that has the extension.
pub const APP: &str = "app";

/// The table of holds and requests.
pub const ENTRIES: &str = "beehive_private.entries";

pub const MEGABYTE: u64 = 1 << 20;

/// Starts a server, and creates [`APP`] in it. The tests end processes, never the machine, so what
/// a server has written survives without fsync.
pub fn start(builder: ServerBuilder) -> (Server, Database) {
    let server = builder.set("fsync", "off").start();
    let db = server.create_database(APP);
    (server, db)
}

/// Runs `check` on every case, and then fails with the list of those that failed.
#[track_caller]
pub fn for_each<T: Copy + std::fmt::Debug>(cases: &[T], mut check: impl FnMut(T)) {
    let fails = |case: &&T| catch_unwind(AssertUnwindSafe(|| check(**case))).is_err();
    let failed: Vec<_> = cases.iter().filter(fails).collect();
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}

/// The qualified names of beehive's tables.
pub fn private_tables(conn: &mut Conn) -> Vec<String> {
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
pub fn contents(conn: &mut Conn) -> Vec<String> {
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

/// Has a rival wait for `x`, and checks that it got it no sooner than `interval` after `moment`.
#[track_caller]
pub fn assert_taken_no_sooner(db: &Database, moment: &str, interval: &str) {
    let mut rival = db.node("rival");
    rival.run("SELECT beehive_acquire('x', wait => '1 min')");
    let columns = format!("node, acquired_at - '{moment}' >= '{interval}'");
    assert_eq!(rival.status("x", &columns), "rival|t");
}

/// Lets the connection's backend have only this many bytes more of address space than it has now.
/// A hold comes first, so that the library, the shared memory and the caches are there already.
pub fn cap_memory(server: &Server, conn: &mut Conn, headroom: u64) {
    // A role with no level is refused, but only after the library has been loaded.
    let _ = conn.try_rows("SELECT beehive_acquire('warm-up', 'a'), beehive_unlock('warm-up', 'a')");
    // The kernel kills a process whose stack cannot grow, whatever it runs, so grow that first.
    conn.fails("SELECT repeat('[', 100000)::jsonb", "54001");
    let kilobytes: u64 = process_status(conn.pid(), "VmSize").parse().unwrap();
    output_of(server.sandbox().command("prlimit").args([
        format!("--pid={}", conn.pid()),
        format!("--as={}", kilobytes * 1024 + headroom),
        "--core=0".to_owned(),
    ]));
}

/// Connects as `role`, once the server has recovered from any crash that an earlier case caused.
pub fn connect_when_up(db: &Database, role: &str) -> Conn {
    beehive_tests::eventually_some("the server is up", || Conn::open(db.config(role)).ok())
}

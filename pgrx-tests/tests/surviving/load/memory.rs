//! Calls on very many rows, in a backend that is short of memory. A failed allocation in Rust
//! would abort the process, and PostgreSQL would then end every connection.
//!
//! `BEEHIVE_TEST_ROWS=1000000` runs them at the size that the manual promises.

use std::env;
use std::time::Instant;

use beehive_tests::{
    Conn, Database, Inspect, Locks, PATIENCE, POSTGRES, Server, for_each, process_status, start,
};

use super::{MEGABYTE, cap_memory, connect_when_up};

const DEFAULT_ROWS: u32 = 15_000;

/// Less than one copy of the rows' names.
const SCARCE: u64 = 2 * MEGABYTE;
/// Enough for any call on the default number of rows.
const AMPLE: u64 = 256 * MEGABYTE;

fn row_count() -> u32 {
    env::var("BEEHIVE_TEST_ROWS")
        .map_or(DEFAULT_ROWS, |rows| rows.parse().expect("a number of rows"))
}

/// Fills in `$count`, and `$each`, a FROM item with that many long texts in the column `long`.
fn expand(sql: &str) -> String {
    let each = "(SELECT lpad(generate_series(1, $count)::text, 250, '-')) each (long)";
    (sql.replace("$each", each)).replace("$count", &row_count().to_string())
}

/// Runs a query that must give true or fail with 53200. Answers whether it gave true.
fn has_enough_memory(conn: &mut Conn, query: &str) -> bool {
    let outcome = conn.try_rows(&expand(query));
    match &outcome {
        Ok(rows) => assert_eq!(rows, &["t"], "{query}"),
        Err(error) => {
            let code = error.code().map(|code| code.code());
            assert_eq!(code, Some("53200"), "{query}\n{error:?}");
        }
    }
    outcome.is_ok()
}

/// [`has_enough_memory`] in a new backend that has only this much to spare. The query must leave
/// its own connection and every other working.
fn succeeds_within(headroom: u64, server: &Server, db: &Database, query: &str) -> bool {
    let mut bystander = connect_when_up(db, POSTGRES);
    let mut conn = db.connect();
    cap_memory(server, &mut conn, headroom);
    let has_succeeded = has_enough_memory(&mut conn, query);
    if !has_succeeded {
        eprintln!("out of memory within {} MB: {query}", headroom / MEGABYTE);
        conn.run("ROLLBACK");
    }
    conn.takes("afterwards");
    conn.run("SELECT beehive_unlock('afterwards')");
    // A backend frees its keep_alive holds as it exits, still short of memory.
    let pid = conn.pid();
    drop(conn);
    let deadline = Instant::now() + PATIENCE * row_count().div_ceil(100_000);
    while bystander.int(&format!(
        "SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}"
    )) > 0
    {
        assert!(Instant::now() < deadline, "the backend does not exit");
        bystander.outlast("10 ms");
    }
    has_succeeded
}

/// Runs `setup`, and then each query with too little memory. One that runs out is repeated with
/// more, so that its result shows that the failure changed nothing.
#[track_caller]
fn assert_result_or_out_of_memory(setup: &[&str], queries: &[&str]) {
    let (server, db) = start(Server::builder().set("jit", "off").set("work_mem", "64kB"));
    for sql in setup {
        db.connect().run(&expand(sql));
    }
    for_each(queries, |query| {
        let succeeds = |headroom| succeeds_within(headroom, &server, &db, query);
        let has_result = succeeds(SCARCE) || succeeds(AMPLE);
        assert!(has_result || row_count() > DEFAULT_ROWS, "{query}");
    });
}

/// The memory that counts against the limit under strict overcommit.
fn private_writable(pid: i32) -> u64 {
    1024 * process_status(pid, "VmData").parse::<u64>().unwrap()
}

#[test]
fn a_backends_first_call_adds_at_most_three_megabytes() {
    let mut conn = Database::new().connect();
    let before = private_writable(conn.pid());
    conn.takes("x");
    let added = private_writable(conn.pid()) - before;
    assert!(added <= 3_000_000, "{added} bytes");
}

#[test]
fn preloading_sets_no_memory_aside_in_a_process_that_makes_no_call() {
    let [plain, preloading] = ["", "beehive"].map(|libraries| {
        let (server, db) = start(Server::builder().set("shared_preload_libraries", libraries));
        let mut conn = db.connect();
        conn.run("CREATE TABLE own ()");
        [server.pid(), conn.pid()].map(private_writable)
    });
    for (plain, preloading) in plain.into_iter().zip(preloading) {
        assert!(
            preloading < plain + MEGABYTE / 2,
            "{preloading} bytes against {plain}"
        );
    }
}

#[test]
fn a_node_with_very_many_holds() {
    assert_result_or_out_of_memory(
        &["SELECT count(beehive_acquire(long, 'a', lease => '1 day')) FROM $each"],
        &[
            "SELECT count(*) = $count FROM beehive_held_locks",
            "SELECT holds = $count FROM beehive_nodes WHERE node = 'a'",
            "SELECT (beehive_report() #> '{locks,held}')::int = $count",
            "SELECT beehive_heartbeat('a') = '{}'",
            "SELECT count(beehive_guard(long, 'a')) = $count FROM $each",
            "SELECT beehive_release_node('a') = $count",
        ],
    );
}

/// Ballast that shrinks by small steps lets the call get a little further each time. If what fails
/// is the growth of the current memory context, that has no room for a copy of the error either.
#[test]
fn memory_may_run_out_anywhere_in_a_call() {
    const STEP: u64 = 4096;
    let (server, db) = start(Server::builder().set("jit", "off"));
    let description = "description => repeat('d', 4000)";
    let calls = [
        &format!("beehive_acquire('x', 'a', {description}) > 0"),
        "beehive_acquire_all(ARRAY['x', 'y', 'z'], 'a')",
        "beehive_job_start('job', 'a') IS NOT NULL",
    ];
    for_each(&calls, |call| {
        let mut bystander = connect_when_up(&db, POSTGRES);
        let mut conn = db.connect();
        cap_memory(&server, &mut conn, MEGABYTE);
        let succeeds = |bytes: u64| {
            // `random` keeps the planner from making the ballast, and copying it.
            let ballast = format!("length(repeat('x', {bytes} + 0 * random()::int)) >= 0");
            let query = format!("BEGIN; SELECT {ballast} AND {call}");
            let has_succeeded = has_enough_memory(&mut conn, &query);
            conn.run("ROLLBACK");
            has_succeeded
        };
        let sizes = (0..2 * MEGABYTE / STEP).rev().map(|steps| steps * STEP);
        let outcomes: Vec<_> = sizes.map(succeeds).collect();
        assert!(outcomes.contains(&false) && outcomes.contains(&true));
        bystander.run("SELECT 1");
    });
}

#[test]
fn very_many_calls_in_one_statement() {
    assert_result_or_out_of_memory(
        &[],
        &[
            "SELECT bool_and(beehive_try_acquire(long, 'a')) FROM $each",
            "SELECT count(beehive_heartbeat(long)) = $count FROM $each",
            "SELECT count(beehive_job_start('job' || long, 'a')) = $count FROM $each",
        ],
    );
}

#[test]
fn a_connection_that_keeps_holds_for_very_many_nodes() {
    assert_result_or_out_of_memory(
        &[],
        &["SELECT count(beehive_acquire(long, long, keep_alive => true)) = $count FROM $each"],
    );
}

#[test]
fn very_many_names_in_one_call() {
    assert_result_or_out_of_memory(
        &[
            "CREATE TABLE lists AS
           SELECT array_agg(n::text) AS names FROM generate_series(1, least($count * 2, 100000)) n",
        ],
        &[
            "SELECT beehive_acquire_all(names, 'a') FROM lists",
            "SELECT count(*) = max(cardinality(names))
             FROM lists, beehive_acquire_any(names, 'a', max_count => 100000)",
        ],
    );
}

#[test]
fn a_node_with_very_many_losses() {
    assert_result_or_out_of_memory(
        &[
            "SELECT count(beehive_acquire(long, 'a', lease => '1 us')) FROM $each",
            "SELECT count(beehive_acquire(long, 'b', lease => '1 day')) FROM $each",
        ],
        &[
            "BEGIN; SELECT cardinality(beehive_heartbeat('a')) = $count; ROLLBACK",
            "SELECT count(*) = $count FROM beehive_events",
            "SELECT beehive_release_node('a') = 0",
        ],
    );
}

#[test]
fn very_many_rows_to_clean_up() {
    assert_result_or_out_of_memory(
        &["SET beehive.default_lease = '1 ms';
           SELECT count(beehive_create(long)), count(beehive_heartbeat(long)) FROM $each"],
        &["SET LOCAL beehive.retention = '1 ms'; SELECT beehive_cleanup() >= $count"],
    );
}

#[test]
fn a_lock_with_very_many_holders() {
    assert_result_or_out_of_memory(
        &[
            "SELECT count(beehive_acquire('x', 'a', '1 day', thread => long, shared => true))
           FROM $each",
        ],
        &[
            "SELECT count(*) = $count FROM beehive_status('x')",
            "SELECT count(*) = $count FROM beehive_watch('x')",
            "SELECT count(*) = $count FROM beehive_held_locks",
            "SELECT beehive_describe('x') LIKE '%shared%'",
            "SELECT (beehive_report() #> '{locks,held}')::int > 0",
            "SELECT beehive_acquire('x', 'b', wait => '0', permits => $count) IS NULL",
            "SET LOCAL deadlock_timeout = '1 ms';
             SELECT beehive_acquire('x', 'b', wait => '200 ms') IS NULL",
            "BEGIN; SELECT beehive_force_unlock('x') = $count; ROLLBACK",
            "SELECT beehive_release_node('a') = $count",
        ],
    );
}

#[test]
fn a_lock_with_very_many_expired_holders() {
    assert_result_or_out_of_memory(
        &["SELECT count(beehive_acquire('x', long, '1 us', shared => true)) FROM $each"],
        &["SELECT beehive_try_acquire('x', 'b')"],
    );
}

#[test]
fn a_lock_with_very_many_requests() {
    assert_result_or_out_of_memory(
        &["SELECT beehive_acquire('x', 'a', '1 day');
           SELECT count(beehive_request('x', long, '1 day')) FROM $each"],
        &[
            "SELECT max(position) = $count FROM beehive_requests",
            "SELECT beehive_describe('x') LIKE '%a%'",
            "SELECT (beehive_report() -> 'requests')::int = $count",
            "SET LOCAL deadlock_timeout = '1 ms';
             SELECT beehive_acquire('x', 'b', wait => '200 ms') IS NULL",
            "SELECT beehive_release('x', 'a')",
        ],
    );
}

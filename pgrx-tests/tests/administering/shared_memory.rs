//! Unless it is preloaded, beehive needs a few bytes of the server's spare shared memory at its
//! first call. PostgreSQL's lock table grows into the same spare memory, and never gives it back.

use beehive_tests::{Database, Locks, Server, assert_mentions, start};

use crate::maintenance::assert_calls_go_on;

/// The server hands out shared memory in multiples of this many bytes.
const SMALLEST_ALLOCATION: i64 = 128;

/// Starts a server, and overflows its lock table so that no spare shared memory is left.
///
/// The lock table grows by some kilobytes at a time, so it usually leaves a remainder. That is then
/// given to the buffer of `pg_stat_activity`, whose size can be set finely, for another attempt.
fn start_exhausted(preloaded: &str) -> (Server, Database) {
    let builder = Server::builder()
        .set("shared_preload_libraries", preloaded)
        .set("huge_pages", "off")
        .set("autovacuum", "off")
        .set("max_connections", "10");
    let (mut server, db) = start(builder);
    let mut query_size = 1024;
    for _ in 0..50 {
        server.configure("track_activity_query_size", &query_size.to_string());
        server.restart();
        let mut conn = db.connect();
        let overflow =
            "SELECT count(pg_advisory_xact_lock(generate_series)) FROM generate_series(1, 100000)";
        conn.fails(overflow, "53200");
        let size = "SELECT size FROM pg_shmem_allocations WHERE";
        let spare = conn.int(&format!("{size} name IS NULL AND off IS NOT NULL"));
        if spare < SMALLEST_ALLOCATION {
            return (server, db);
        }
        let processes = conn.int(&format!("{size} name = 'Backend Activity Buffer'")) / query_size;
        query_size += (spare / processes).max(1);
    }
    panic!("some spare shared memory is always left");
}

#[test]
fn the_error_says_that_preloading_cures_it() {
    let (_server, db) = start_exhausted("");
    let error = db
        .connect()
        .fails("SELECT beehive_try_acquire('x')", "53200");
    assert_mentions(error.hint(), &["shared_preload_libraries"]);
}

#[test]
fn a_preloaded_library_needs_none() {
    let (_server, db) = start_exhausted("beehive");
    db.connect().takes("x");
    assert_calls_go_on(&db);
}

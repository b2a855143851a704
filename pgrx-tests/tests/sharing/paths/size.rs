//! Trees with many paths.

use beehive_tests::{Conn, Database, Inspect, Locks};

use super::Paths;

fn take_many(conn: &mut Conn, tenant: &str, count: usize, lease: &str) {
    conn.run(&format!(
        "SELECT count(beehive_acquire_path('{tenant}/docs/' || n, lease => '{lease}'))
         FROM generate_series(1, {count}) n"
    ));
}

#[test]
fn a_call_reads_no_more_among_many_descendants_than_among_few() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    take_many(&mut a, "few", 50, "1 hour");
    take_many(&mut a, "many", 5_000, "1 hour");
    for (conn, call) in [
        (1, "beehive_acquire_path('%', wait => '0')"),
        (1, "beehive_acquire_path('%/docs', wait => '0')"),
        (
            1,
            "beehive_acquire_path('%/docs/b'), beehive_unlock('%/docs/b')",
        ),
        (
            0,
            "beehive_acquire_path('%/docs/a'), beehive_unlock('%/docs/a')",
        ),
        (
            0,
            "beehive_acquire('%', shared => true), beehive_unlock('%')",
        ),
    ] {
        let conn = if conn == 0 { &mut a } else { &mut b };
        // The least of several, since any one call may also take a step of the cleanup.
        let [few, many] = ["few", "many"].map(|tenant| {
            let sql = format!("SELECT {}", call.replace('%', tenant));
            (0..5).map(|_| conn.pages_touched(&sql)).min().unwrap()
        });
        assert!(many <= 2 * few, "{call}: {many} pages against {few}");
    }
}

#[test]
fn a_path_takes_over_an_expired_path_below_and_more_expired_sharers_than_one_batch() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(
        "SELECT count(beehive_acquire('t/1', thread => n::text, shared => true, lease => '1 ms'))
         FROM generate_series(1, 1200) n",
    );
    a.outlives_path("t/1/x");
    db.node("b").takes_path("t/1");
    a.gives("SELECT count(*) FROM beehive_events", "1201");
}

#[test]
fn an_ancestor_takes_over_more_expired_paths_than_one_batch() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    take_many(&mut a, "t", 2_500, "1 ms");
    a.wait_for_expiry("t/docs/2500");
    b.takes("t");
    b.gives("SELECT count(*) FROM beehive_events", "2500");
    assert_eq!(b.intents(), 0);
}

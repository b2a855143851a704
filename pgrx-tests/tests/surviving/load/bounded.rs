//! Work and space stay in proportion. Pages and bytes are counted, since times vary.

use beehive_tests::{Conn, Inspect, Server, eventually, process_status};

use crate::{RENEW, TRY, start};

fn try_all(prefix: &str, count: i64) -> String {
    format!(
        "SELECT count(*) FILTER (WHERE beehive_try_acquire('{prefix}' || n))
         FROM (SELECT generate_series(1, {count}) AS n) numbers"
    )
}

/// The size of beehive's tables and their indexes.
fn bytes_stored(conn: &mut Conn) -> i64 {
    conn.int(
        "SELECT sum(pg_total_relation_size(oid)) FROM pg_class
         WHERE relnamespace = 'beehive_private'::regnamespace AND relkind = 'r'",
    )
}

#[test]
fn one_statement_takes_a_million_locks_in_linear_work_and_bounded_memory() {
    const FEW: i64 = 20_000;
    const MILLION: i64 = 1_000_000;
    const LARGEST_GROWTH_KB: i64 = 32 * 1024;
    // On a busy machine the statement can outlast the default lease of its first locks.
    let (_server, db) = start(Server::builder().set("beehive.default_lease", "1 day"));
    let mut a = db.node("a");
    let pid = a.pid();
    let private_kb = || process_status(pid, "RssAnon").parse::<i64>().unwrap();
    let pages_for_few = a.pages_touched(&try_all("few ", FEW));

    let before = private_kb();
    let mut peak = before;
    let pages = std::thread::scope(|scope| {
        let statement = scope.spawn(|| a.pages_touched(&try_all("many ", MILLION)));
        while !statement.is_finished() {
            peak = peak.max(private_kb());
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        statement.join().unwrap()
    });
    assert!(
        peak - before < LARGEST_GROWTH_KB,
        "from {before} kB to {peak} kB"
    );
    // The indexes grow by a level or two.
    assert!(
        pages / MILLION <= 2 * pages_for_few / FEW,
        "{pages} against {pages_for_few}"
    );
    for name in ["many 1", "many 500000", "many 1000000"] {
        assert_eq!(db.connect().holders(name), "a");
    }
}

#[test]
fn renewals_go_on_beside_an_hour_of_writes_under_an_old_snapshot() {
    const NODES: i64 = 100;
    // Each node renews every ten seconds.
    const RENEWALS: i64 = 360;
    let (_server, db) = start(Server::builder());
    let (mut a, mut reader) = (db.node("a"), db.connect());
    a.run(&format!("{TRY}; {}", try_all("lock ", NODES)));
    let renew_all =
        format!("SELECT count(beehive_renew('lock ' || n)) FROM generate_series(1, {NODES}) n");
    let hour =
        |conn: &mut Conn| (0..RENEWALS).for_each(|_| assert_eq!(conn.int(&renew_all), NODES));
    let fresh = a.pages_touched(&renew_all);

    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    let empty = bytes_stored(&mut a);
    hour(&mut a);
    let bloated = bytes_stored(&mut a);
    assert!(
        bloated - empty < NODES * RENEWALS * 500,
        "one row a renewal: {bloated} bytes"
    );
    assert!(
        a.pages_touched(RENEW) <= fresh / 2,
        "a lock does not pay for the versions of others"
    );
    assert!(!db.node("b").is("SELECT beehive_try_acquire('lock 1')"));

    reader.run("COMMIT");
    eventually("renewals cost what they did", || {
        a.run("VACUUM");
        a.pages_touched(&renew_all) <= 2 * fresh
    });
    hour(&mut a);
    assert!(
        bytes_stored(&mut a) <= bloated + bloated / 10,
        "the space is used again"
    );
}

#[test]
fn old_rows_go_away_without_a_call_to_cleanup() {
    let (_server, db) = start(Server::builder().set("beehive.retention", "1 ms"));
    let mut a = db.node("a");
    a.run("SELECT beehive_create('old ' || n) FROM generate_series(1, 1000) n");
    a.run(TRY);
    let mut one_offs = 0;
    eventually("the old locks have gone", || {
        for _ in 0..50 {
            one_offs += 1;
            a.run(&format!(
                "SELECT beehive_try_acquire('new {one_offs}', lease => '1 ms')"
            ));
        }
        a.is("SELECT count(*) = 0 FROM beehive_locks WHERE name LIKE 'old %'")
    });
    assert_eq!(a.holders("x"), "a");
}

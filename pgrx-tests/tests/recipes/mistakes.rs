//! What the page warns of does happen.

use beehive_tests::{Database, Inspect};

#[test]
fn a_try_in_a_where_clause_takes_more_than_the_limit() {
    let mut conn = Database::new().connect();
    let shards = "SELECT n FROM generate_series(0, 9) n WHERE beehive_try_acquire('shard-' || n) ORDER BY n LIMIT 4";
    assert_eq!(conn.rows(shards).len(), 4);
    assert_eq!(conn.int("SELECT count(*) FROM beehive_held_locks"), 10);
}

#[test]
fn a_lease_without_a_unit_is_seconds_or_no_function() {
    let mut conn = Database::new().connect();
    conn.fails("SELECT beehive_try_acquire('x', lease => 30)", "42883");
    for (given, lease) in [("30", "00:00:30"), ("30000", "08:20:00")] {
        conn.run(&format!(
            "SELECT beehive_try_acquire('x', lease => '{given}')"
        ));
        assert_eq!(conn.status("x", "lease"), lease);
    }
}

#[test]
fn at_repeatable_read_a_wait_misses_what_the_previous_holder_wrote() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("CREATE TABLE work (); SELECT beehive_acquire('x')");
    let b = db.node("b").block(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT beehive_acquire('x'); SELECT count(*) FROM work",
    );
    a.run("INSERT INTO work DEFAULT VALUES; SELECT beehive_unlock('x')");
    assert_eq!(b.text(), "0");
}

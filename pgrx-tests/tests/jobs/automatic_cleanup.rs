//! Old rows go away by themselves, unnoticed by the callers that remove them.

use beehive_tests::{Conn, Database, ISOLATION_LEVELS, Locks, Server, eventually, race};

/// A database whose rows are old as soon as they are free, with this many free ones named `old-N`.
fn with_old_rows(count: u32) -> Database {
    let db = Database::new();
    db.connect().run(&format!(
        "SELECT beehive_create('old-' || n) FROM generate_series(1, {count}) n;
         ALTER DATABASE {} SET beehive.retention = '1 ms'; SELECT pg_sleep(0.005)",
        db.name()
    ));
    db
}

/// Takes and unlocks 200 names that were never used before.
const ONE_OFF_NAMES: &str = "SELECT bool_and(beehive_try_acquire(name) AND beehive_release(name))
     FROM (SELECT 'one-off-' || gen_random_uuid() FROM generate_series(1, 200)) names (name)";

fn old_rows(conn: &mut Conn) -> i64 {
    conn.int("SELECT count(*) FROM beehive_locks WHERE name LIKE 'old-%'")
}

#[test]
fn ordinary_calls_remove_old_rows() {
    with_old_rows(2000).connect().wait_until(&format!(
        "{ONE_OFF_NAMES}; SELECT count(*) = 0 FROM beehive_locks WHERE name LIKE 'old-%'"
    ));
}

#[test]
fn connections_that_make_one_call_each_remove_them_too() {
    let db = with_old_rows(500);
    let mut observer = db.connect();
    eventually("the old rows have gone", || {
        db.connect()
            .run("SELECT beehive_job_start(gen_random_uuid()::text)");
        old_rows(&mut observer) == 0
    });
}

#[test]
fn one_call_takes_only_a_small_step() {
    let mut conn = with_old_rows(20_000).connect();
    conn.takes("x");
    assert!(old_rows(&mut conn) > 18_000);
}

#[test]
fn a_flow_of_one_off_names_does_not_pile_up() {
    let mut conn = with_old_rows(0).connect();
    for _ in 0..100 {
        conn.gives(ONE_OFF_NAMES, "t");
    }
    let rows = conn.int("SELECT count(*) FROM beehive_private.entries");
    // Steps sample the table, so about 2,000 are left, and a few times in a hundred over 4,000.
    assert!(rows < 10_000, "{rows} of 20000 are left");
}

#[test]
fn a_refusal_or_a_read_cleans_nothing() {
    let db = with_old_rows(10);
    db.node("a")
        .run("SET beehive.retention = '0'; SELECT beehive_try_acquire('x')");
    db.node("b").gives(
        "SELECT beehive_try_acquire('x'), beehive_is_held('x'), pg_current_xact_id_if_assigned()",
        "f|f|NULL",
    );
    assert_eq!(old_rows(&mut db.connect()), 10);
}

#[test]
fn a_caller_that_cleaned_and_stays_in_its_transaction_refuses_nobody() {
    let db = with_old_rows(100);
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("BEGIN");
    a.gives(ONE_OFF_NAMES, "t");
    b.gives(
        "SELECT bool_and(beehive_try_acquire('old-' || n)) FROM generate_series(1, 100) n",
        "t",
    );
    a.run("ROLLBACK");
    b.gives(
        "SELECT state, count(*) FROM beehive_locks GROUP BY state",
        "held|100",
    );
}

#[test]
fn under_load_it_fails_no_caller_removes_no_live_hold_and_lets_no_token_fall() {
    let db = with_old_rows(1000);
    let mut keeper = db.node("keeper");
    keeper.run("SELECT beehive_try_acquire('live-' || n) FROM generate_series(1, 200) n");
    let live = "SELECT name, token FROM beehive_held_locks WHERE node = 'keeper' ORDER BY name";
    let before = keeper.rows(live);
    race(&mut db.nodes(6), |index, conn| {
        let level = ISOLATION_LEVELS[index % ISOLATION_LEVELS.len()];
        let mut last = 0;
        for _ in 0..20 {
            // This name is free, and so up for removal by the others, between the rounds.
            let token = conn.takes(&format!("own-{index}"));
            assert!(token > last);
            last = token;
            conn.run(&format!("SELECT beehive_unlock('own-{index}')"));
            conn.gives(
                &format!("BEGIN ISOLATION LEVEL {level}; {ONE_OFF_NAMES}; COMMIT"),
                "t",
            );
        }
    });
    assert_eq!(keeper.rows(live), before);
    assert!(old_rows(&mut keeper) < 1000);
    assert_eq!(db.log(), [""; 0]);
}

#[test]
fn full_pages_leave_room_for_a_holds_new_version_so_that_no_index_changes() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_try_acquire(n::text) FROM generate_series(1, 2000) n");
    a.run("BEGIN; SELECT beehive_renew(n::text, lease => '1 hour') FROM generate_series(1, 2000, 10) n");
    a.gives(
        "SELECT n_tup_upd, n_tup_hot_upd FROM pg_stat_xact_all_tables
         WHERE relid = 'beehive_private.entries'::regclass",
        "200|200",
    );
}

#[test]
fn autovacuum_comes_at_half_the_dead_rows_that_it_would_wait_for_by_default() {
    const STATISTICS: &str =
        "FROM pg_stat_all_tables WHERE relid = 'beehive_private.entries'::regclass";
    let server = Server::builder()
        .set("fsync", "off")
        .set("autovacuum", "off")
        .set("autovacuum_naptime", "1 s")
        .start();
    let db = server.create_database("app");
    let mut admin = db.connect();
    // A backend reports its counts as it exits, at the latest.
    db.connect().run(
        "SELECT beehive_try_acquire(n::text) FROM generate_series(1, 18000) n;
         SELECT beehive_create(n::text) FROM generate_series(18001, 20000) n",
    );
    admin.wait_until(&format!("SELECT n_tup_ins = 20000 {STATISTICS}"));
    admin.run("VACUUM ANALYZE");
    db.connect().gives(
        "SET beehive.retention = '1 ms'; SELECT beehive_cleanup()",
        "2000",
    );
    server.configure("autovacuum", "on");
    server.reload();
    admin.wait_until(&format!("SELECT autovacuum_count > 0 {STATISTICS}"));
}

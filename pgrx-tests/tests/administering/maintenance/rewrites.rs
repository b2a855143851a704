//! Tools that copy beehive's tables or indexes while calls go on, such as pg_repack.

use std::thread;

use beehive_tests::{
    Conn, Database, Inspect, Locks, Server, assert_taken_no_sooner, start, together,
};

use super::{ENTRIES, contents, private_tables, write_in_every_way};

fn has_pg_repack() -> bool {
    let is_installed = Database::new().has_pg_repack();
    if !is_installed {
        eprintln!("skipped: this PostgreSQL has no pg_repack");
    }
    is_installed
}

fn start_with_pg_repack() -> (Server, Database) {
    let (server, db) = start(Server::builder());
    db.connect().run("CREATE EXTENSION pg_repack");
    (server, db)
}

/// A query for whether pg_repack has made its copy of the table.
fn has_copied(table: &str) -> String {
    format!("SELECT to_regclass('repack.table_' || '{table}'::regclass::oid) IS NOT NULL")
}

fn file_of(conn: &mut Conn, relation: &str) -> i64 {
    conn.int(&format!("SELECT pg_relation_filenode('{relation}')"))
}

/// Writes in every way after `tool` has made its copy of `relation`, which `has_copied` tells, and
/// checks that nothing is lost when the copy takes the original's place. Such tools wait for older
/// transactions before that step, so an open one holds them there.
fn assert_nothing_lost(db: &Database, relation: &str, has_copied: &str, tool: impl Fn() + Sync) {
    write_in_every_way(db, "before");
    let mut admin = db.connect();
    let original = file_of(&mut admin, relation);
    let expected = thread::scope(|scope| {
        let mut older = db.connect();
        older.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        scope.spawn(&tool);
        admin.wait_until(has_copied);
        write_in_every_way(db, "during");
        admin.run("SELECT beehive_release_node('before')");
        assert_eq!(file_of(&mut admin, relation), original);
        contents(&mut admin)
    });
    assert_ne!(file_of(&mut admin, relation), original, "{relation}");
    assert_eq!(contents(&mut admin), expected, "{relation}");
    assert!(!admin.tries("during renewed"));
    admin.gives(
        "SELECT beehive_heartbeat('during loser')",
        "{\"during taken\"}",
    );
    admin.gives("SELECT beehive_release_node('during 1')", "1");
    write_in_every_way(db, "after");
}

#[test]
fn pg_repack_carries_every_write_to_every_table() {
    if !has_pg_repack() {
        return;
    }
    let tables = private_tables(&mut Database::new().connect());
    together(tables.len(), |index| {
        let ((_server, db), table) = (start_with_pg_repack(), &tables[index]);
        assert_nothing_lost(&db, table, &has_copied(table), || {
            db.repack(&["--table", table])
        });
    });
}

const HAS_BUILT_AN_INDEX: &str =
    "SELECT phase = 'waiting for old snapshots' FROM pg_stat_progress_create_index";

/// The index that pg_repack and REINDEX replace last.
const LAST_INDEX: &str = "beehive_private.entries_by_node";

#[test]
fn pg_repack_of_the_indexes_alone_loses_nothing() {
    if has_pg_repack() {
        let (_server, db) = start_with_pg_repack();
        assert_nothing_lost(&db, LAST_INDEX, HAS_BUILT_AN_INDEX, || {
            db.repack(&["--only-indexes", "--table", ENTRIES]);
        });
    }
}

#[test]
fn reindexing_concurrently_loses_nothing() {
    let (_server, db) = start(Server::builder());
    assert_nothing_lost(&db, LAST_INDEX, HAS_BUILT_AN_INDEX, || {
        (db.connect()).run(&format!("REINDEX TABLE CONCURRENTLY {ENTRIES}"));
    });
}

#[test]
fn no_lock_is_granted_twice_across_a_repack_of_the_whole_database() {
    if !has_pg_repack() {
        return;
    }
    let (_server, db) = start_with_pg_repack();
    let mut a = db.node("a");
    a.run("SELECT count(beehive_create('old-' || n)) FROM generate_series(1, 20000) n");
    let original = file_of(&mut a, ENTRIES);
    let mut granted = 0;
    thread::scope(|scope| {
        let repacking = scope.spawn(|| db.repack(&[]));
        while !repacking.is_finished() {
            granted += 1;
            assert!(a.tries(&format!("new-{granted}")));
            a.outlast("2 ms");
        }
    });
    assert_ne!(file_of(&mut a, ENTRIES), original);
    let granted_twice = db.node("b").int(&format!(
        "SELECT count(*) FROM generate_series(1, {granted}) n WHERE beehive_try_acquire('new-' || n)"
    ));
    assert_eq!(granted_twice, 0, "of {granted}");
}

#[test]
fn an_after_row_trigger_can_keep_a_copy_of_each_table() {
    let db = Database::new();
    let mut admin = db.connect();
    admin.run(
        "CREATE TABLE seen (source regclass, operation text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO seen VALUES (TG_RELID, TG_OP); RETURN NULL; END'",
    );
    let tables = private_tables(&mut admin);
    for table in &tables {
        admin.run(&format!(
            "CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON {table}
             FOR EACH ROW EXECUTE FUNCTION note()"
        ));
    }
    write_in_every_way(&db, "a");
    admin.run("SET beehive.retention = '1 ms'; SELECT beehive_cleanup()");
    admin.gives("SELECT count(DISTINCT operation) FROM seen", "3");
    for table in &tables {
        let inserted_less_deleted = admin.int(&format!(
            "SELECT count(*) FILTER (WHERE operation = 'INSERT')
                  - count(*) FILTER (WHERE operation = 'DELETE')
             FROM seen WHERE source = '{table}'::regclass"
        ));
        let rows = admin.int(&format!("SELECT count(*) FROM {table}"));
        assert_eq!(inserted_less_deleted, rows, "{table}");
    }
}

#[test]
fn pg_repack_carries_plain_renewals_and_heartbeats_which_are_otherwise_written_in_place() {
    if !has_pg_repack() {
        return;
    }
    let (_server, db) = start_with_pg_repack();
    let mut a = db.node("a");
    let renew_both = "SELECT beehive_renew('x'); COMMIT; SELECT beehive_heartbeat('b')";
    a.run(&format!(
        "SELECT beehive_acquire('x'), beehive_acquire('y', 'b'); {renew_both}"
    ));
    let sent = thread::scope(|scope| {
        let mut older = db.connect();
        older.run("BEGIN; SELECT 1");
        scope.spawn(|| db.repack(&["--table", ENTRIES]));
        a.wait_until(&has_copied(ENTRIES));
        let sent = a.now();
        a.run(renew_both);
        sent
    });
    a.gives(
        &format!("SELECT renewed_at >= '{sent}' FROM beehive_locks"),
        "t\nt",
    );
}

/// Checks that a hold that ran out before or during `rewrite` has a whole lease after it.
#[track_caller]
fn assert_grace_after(db: &Database, rewrite: impl FnOnce(&mut Conn)) {
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('x', lease => '700 ms')");
    a.wait_for_expiry("x");
    let began = a.now();
    rewrite(&mut db.connect());
    assert_taken_no_sooner(db, &format!("timestamptz '{began}' + '700 ms'"));
}

#[test]
fn holds_get_the_grace_of_an_outage_after_vacuum_full_or_cluster() {
    for command in ["VACUUM FULL {}", "CLUSTER {} USING entries_pkey"] {
        let command = command.replace("{}", ENTRIES);
        assert_grace_after(&Database::new(), |admin| admin.run(&command));
    }
}

#[test]
fn holds_get_the_grace_of_an_outage_after_pg_repack() {
    if has_pg_repack() {
        let (_server, db) = start_with_pg_repack();
        assert_grace_after(&db, |_| db.repack(&["--table", ENTRIES]));
    }
}

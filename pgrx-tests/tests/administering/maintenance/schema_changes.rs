//! The library writes its tables directly, so it cannot maintain every index, or any constraint. It
//! refuses calls while a table has such a change, and takes no part in the command that makes it.

use beehive_tests::{Conn, Database, Inspect, Locks, assert_taken_no_sooner, for_each};

use super::{ENTRIES, assert_calls_go_on, contents, write_in_every_way};

const SCHEMA: &str = "SET search_path = beehive_private, public";

const DROP_ADDED: &str = "DROP INDEX added";
const DROP_CONSTRAINT: &str = "ALTER TABLE entries DROP CONSTRAINT added";

fn administrator(db: &Database) -> Conn {
    let mut admin = db.connect();
    admin.run(SCHEMA);
    admin
}

#[track_caller]
fn assert_refuses(conn: &mut Conn, call: &str) {
    let error = conn.fails(&format!("SELECT {call}"), "42P16");
    assert!(error.message().contains("beehive_private."), "{error}");
    assert!(error.hint().is_some(), "no hint: {error}");
}

/// Checks that calls are refused after each change, even a renewal in place on a connection that
/// was at work before, and that they find everything as it was once the change is undone.
#[track_caller]
fn assert_refused_until_undone(changes: &[(&str, &str)]) {
    for_each(changes, |(change, undo)| {
        let db = Database::new();
        let mut admin = administrator(&db);
        let mut a = db.node("a");
        a.takes("x");
        a.run("SELECT beehive_renew('x')");
        let stamp = "SELECT renewed_at FROM entries";
        let before = (contents(&mut admin), admin.rows(stamp));
        admin.run(change);
        assert_refuses(&mut a, "beehive_renew('x')");
        assert_refuses(&mut db.node("b"), "beehive_try_acquire('y')");
        assert_eq!(admin.rows(stamp), before.1);
        if !undo.is_empty() {
            admin.run(undo);
            assert_eq!(contents(&mut admin), before.0);
            write_in_every_way(&db, "c");
            assert_calls_go_on(&db);
        }
    });
}

#[test]
fn an_index_that_would_go_stale_stops_calls() {
    assert_refused_until_undone(&[
        ("CREATE INDEX added ON entries (free)", DROP_ADDED),
        ("CREATE INDEX added ON entries (node_key)", DROP_ADDED),
        (
            "CREATE INDEX added ON entries (name) INCLUDE (steady)",
            DROP_ADDED,
        ),
        (
            "CREATE INDEX added ON entries (name) WHERE NOT free",
            DROP_ADDED,
        ),
        ("CREATE INDEX added ON entries (lower(name))", DROP_ADDED),
        (
            "CREATE INDEX added ON entries USING hash (name)",
            DROP_ADDED,
        ),
        (
            "CREATE INDEX CONCURRENTLY added ON entries (renewed_at)",
            DROP_ADDED,
        ),
    ]);
}

#[test]
fn a_constraint_that_would_not_be_enforced_stops_calls() {
    assert_refused_until_undone(&[
        ("CREATE UNIQUE INDEX added ON entries (node)", DROP_ADDED),
        (
            "CREATE UNIQUE INDEX added ON entries (name) INCLUDE (lane, place)",
            DROP_ADDED,
        ),
        (
            "ALTER TABLE entries ADD CONSTRAINT added UNIQUE (token)",
            DROP_CONSTRAINT,
        ),
        (
            "ALTER TABLE entries ADD CONSTRAINT added EXCLUDE (node WITH =)",
            DROP_CONSTRAINT,
        ),
        (
            "ALTER TABLE entries ADD CONSTRAINT added CHECK (token > 0)",
            DROP_CONSTRAINT,
        ),
    ]);
}

#[test]
fn a_change_of_columns_or_logging_stops_calls() {
    assert_refused_until_undone(&[
        (
            "ALTER TABLE entries ADD note text",
            "ALTER TABLE entries DROP note",
        ),
        ("ALTER TABLE entries DROP description", ""),
        (
            "ALTER TABLE entries ALTER token TYPE numeric",
            "ALTER TABLE entries ALTER token TYPE bigint",
        ),
        (
            "ALTER TABLE entries ALTER name SET STORAGE EXTERNAL",
            "ALTER TABLE entries ALTER name SET STORAGE PLAIN",
        ),
        ("ALTER TABLE entries ALTER node_key DROP EXPRESSION", ""),
        ("ALTER TABLE entries ALTER holder_key DROP EXPRESSION", ""),
        (
            "ALTER TABLE entries SET UNLOGGED",
            "ALTER TABLE entries SET LOGGED",
        ),
    ]);
}

#[test]
fn one_of_beehives_indexes_in_another_form_stops_calls() {
    let original = (Database::new().connect())
        .text("SELECT pg_get_indexdef('beehive_private.entries_by_name'::regclass)");
    let replace = |by: &str| format!("DROP INDEX entries_by_name; {by}");
    let undo = replace(&original);
    let changes = [
        ("(name, lane, place)", "(node, lane, place)"),
        ("(name, lane, place)", "(name, lane, token)"),
        ("(name, lane, place)", "(name, lane, place DESC)"),
        ("(name, lane, place)", "(name, lane) INCLUDE (place)"),
        ("(name, ", "(name COLLATE \"POSIX\", "),
        ("(name, ", "(name text_pattern_ops, "),
        ("int8eq", "int8ne"),
        ("(node_key, ", "(holder_key, "),
    ];
    let changes = changes.map(|(old, new)| replace(&original.replace(old, new)));
    assert_refused_until_undone(&changes.each_ref().map(|change| (&**change, &*undo)));
}

#[test]
fn no_null_is_written_to_a_column_that_has_been_made_not_null() {
    let db = Database::new();
    administrator(&db).run("ALTER TABLE entries ALTER description SET NOT NULL");
    assert_refuses(&mut db.node("a"), "beehive_try_acquire('x')");
}

#[test]
fn a_change_of_another_table_stops_the_calls_that_use_it() {
    let db = Database::new();
    let mut admin = administrator(&db);
    for (table, call) in [
        ("events", "count(*) FROM beehive_cleanup()"),
        ("grants", "beehive_grant('postgres')"),
        ("job_runs", "beehive_job_claim('job', '* * * * *')"),
    ] {
        admin.run(&format!("CREATE INDEX added ON {table} ((id + 1))"));
        assert_refuses(&mut admin, call);
        admin.run(&format!("{DROP_ADDED}; SELECT {call}"));
    }
}

#[test]
fn holders_that_were_refused_get_the_grace_once_the_change_is_undone() {
    for_each(&["entries", "grants"], |table| {
        let db = Database::new();
        let mut admin = administrator(&db);
        let role = db.create_role("app");
        admin.run(&format!("SELECT beehive_grant('{role}')"));
        let mut a = db.connect_as(&role);
        a.run("SELECT beehive_acquire('x', lease => '1 s')");
        admin.run(&format!(
            "ALTER TABLE {table} ADD CONSTRAINT added CHECK (true)"
        ));
        assert_refuses(&mut a, "beehive_renew('x')");
        admin.outlast("1 s");
        admin.run(&format!("ALTER TABLE {table} DROP CONSTRAINT added"));
        assert_taken_no_sooner(&db, &format!("timestamptz '{}' + '1 s'", admin.now()));
    });
}

#[test]
fn a_plain_index_on_a_column_that_is_never_overwritten_is_kept_up_to_date() {
    let db = Database::new();
    let mut admin = administrator(&db);
    admin.run("CREATE INDEX by_token ON entries (token DESC); CREATE INDEX by_time ON events (at)");
    write_in_every_way(&db, "a");
    admin.run(
        "CREATE EXTENSION amcheck SCHEMA public;
         SELECT bt_index_parent_check('by_token', true), bt_index_parent_check('by_time', true)",
    );
    assert_calls_go_on(&db);
}

#[test]
fn a_missing_library_stops_no_command_on_other_tables() {
    let db = Database::new();
    (db.connect()).run("UPDATE pg_proc SET probin = '$libdir/gone' WHERE probin ~ 'beehive'");
    let mut conn = db.connect();
    conn.fails("SELECT beehive_try_acquire('x')", "58P01");
    conn.run("CREATE TABLE own (); ALTER TABLE own ADD n int; CREATE INDEX ON own (n)");
    // So that a check of the tables at the test's end finds none.
    conn.run("DROP EXTENSION beehive");
}

#[test]
fn maintenance_is_allowed() {
    let db = Database::new();
    db.node("a").takes("x");
    let owner = db.create_role("owner");
    let commands = [
        "ALTER TABLE entries SET (fillfactor = 70, autovacuum_vacuum_threshold = 10)",
        "ALTER TABLE entries RESET (fillfactor)",
        "CREATE TRIGGER watch AFTER INSERT ON entries
         FOR EACH ROW WHEN (false) EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "ALTER TABLE entries DISABLE TRIGGER ALL",
        "ALTER TABLE entries ENABLE TRIGGER ALL",
        "DROP TRIGGER watch ON entries",
        "REINDEX TABLE entries",
        "REINDEX SCHEMA beehive_private",
        "VACUUM (ANALYZE, FREEZE) entries",
        &format!("ALTER TABLE entries OWNER TO {owner}"),
    ];
    for_each(&commands, |command| {
        let mut admin = db.connect();
        admin.run(SCHEMA);
        admin.run(command);
        assert!(!admin.tries("x"));
        assert_calls_go_on(&db);
    });
}

#[test]
fn a_copy_of_one_of_beehives_own_indexes_is_allowed() {
    let db = Database::new();
    let mut admin = db.connect();
    for copy in admin.rows(&format!(
        "SELECT regexp_replace(pg_get_indexdef(indexrelid), 'INDEX \\S+', 'INDEX')
         FROM pg_index WHERE indrelid = '{ENTRIES}'::regclass"
    )) {
        admin.run(&copy);
    }
    write_in_every_way(&db, "a");
    assert_calls_go_on(&db);
}

//! The library writes its tables directly, so it cannot maintain an index or a constraint that it
//! does not know of. Each command here comes from a connection that has not loaded the library.

use beehive_tests::{Database, Locks};

use crate::support::{ENTRIES, assert_calls_go_on, for_each, write_in_every_way};

const SCHEMA: &str = "SET search_path = beehive_private, public";

const INDEX_COUNT: &str = "SELECT count(*) FROM pg_class
                           WHERE relkind = 'i' AND relnamespace = 'beehive_private'::regnamespace";

/// Checks that each command is refused on a connection that has run `prelude`, and leaves no trace.
#[track_caller]
fn assert_refused(prelude: &str, commands: &[&str]) {
    let mut db = Database::new();
    let indexes = db.connect().text(INDEX_COUNT);
    for_each(commands, |command| {
        let mut admin = db.connect();
        admin.run(&format!("{SCHEMA}; {prelude}"));
        let Err(error) = admin.try_rows(command) else {
            db = Database::new();
            panic!("{command}\nwas allowed");
        };
        let error = error.as_db_error().unwrap();
        assert_eq!(error.code().code(), "0A000", "{command}\n{error}");
        assert!(
            error.detail().or(error.hint()).is_some(),
            "no reason: {error}"
        );
        admin.gives(INDEX_COUNT, &indexes);
        assert_calls_go_on(&db);
    });
}

#[test]
fn a_new_index_is_refused() {
    assert_refused(
        "",
        &[
            "CREATE INDEX ON entries (free)",
            "CREATE INDEX ON entries (name) WHERE NOT free",
            "CREATE INDEX ON entries (lower(name))",
            "CREATE UNIQUE INDEX ON entries (node)",
            "CREATE INDEX ON entries USING hash (name)",
            "CREATE INDEX CONCURRENTLY ON entries (free)",
            "CREATE INDEX ON events (at)",
            "CREATE INDEX ON grants (level)",
            "DO $$ BEGIN CREATE INDEX ON entries (token); END $$",
        ],
    );
}

#[test]
fn a_change_of_columns_constraints_or_logging_is_refused() {
    assert_refused(
        "",
        &[
            "ALTER TABLE entries ADD note text",
            "ALTER TABLE entries DROP description",
            "ALTER TABLE entries ALTER token TYPE numeric",
            "ALTER TABLE entries ALTER description SET NOT NULL",
            "ALTER TABLE entries ADD CHECK (token > 0)",
            "ALTER TABLE entries ADD UNIQUE (token)",
            "ALTER TABLE entries DROP CONSTRAINT entries_pkey",
            "ALTER TABLE entries SET UNLOGGED",
            "ALTER TABLE entries SET (fillfactor = 70), ADD note text",
            "ALTER TABLE events ADD note text",
            "ALTER TABLE grants SET UNLOGGED",
        ],
    );
}

#[test]
fn the_replica_role_that_turns_triggers_off_is_no_way_round() {
    assert_refused(
        "SET session_replication_role = replica",
        &[
            "CREATE INDEX ON entries (free)",
            "ALTER TABLE entries SET UNLOGGED",
        ],
    );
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

#[test]
fn the_users_own_tables_are_left_alone_whatever_their_names() {
    let db = Database::new();
    let role = db.create_role("app");
    (db.connect()).run(&format!("CREATE SCHEMA {role} AUTHORIZATION {role}"));
    let mut app = db.connect_as(&role);
    app.run("CREATE TABLE entries (free boolean)");
    app.run("CREATE INDEX CONCURRENTLY ON entries (free)");
    app.run("ALTER TABLE entries ADD name text UNIQUE, SET UNLOGGED");
    app.gives(
        "SELECT count(*) FROM pg_indexes WHERE schemaname = current_user",
        "2",
    );
}

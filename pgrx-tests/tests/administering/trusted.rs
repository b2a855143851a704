//! The database's owner creates the extension. Its script then runs as a superuser, among objects
//! that the owner controls, and must leave the owner with no more power than it had.

use beehive_tests::{Database, Inspect, Locks, Owner, Server};

use crate::support::{Level, assert_level};

const CREATE: &str = "CREATE EXTENSION beehive";

fn without_extension() -> (Database, Owner) {
    let db = Database::without_extension("");
    let owner = Owner::of(&db);
    (db, owner)
}

fn created_by_the_owner() -> (Database, Owner) {
    let (db, owner) = without_extension();
    owner.connect().run(CREATE);
    (db, owner)
}

#[test]
fn the_owner_creates_it_and_has_every_level_and_no_more() {
    let (_db, owner) = created_by_the_owner();
    assert_level(&mut owner.connect(), Level::Owner);
    owner.assert_confined("public");
}

#[test]
fn the_owner_creates_it_again_after_dropping_its_schema_whoever_created_it() {
    let db = Database::new();
    let owner = Owner::of(&db);
    let (mut conn, mut last) = (owner.connect(), 0);
    for _ in ["a superuser's", "the owner's"] {
        let token = conn.takes("x");
        assert!(token > last);
        last = token;
        conn.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        conn.run(CREATE);
        conn.gives("SELECT name FROM beehive_locks", "");
    }
    assert_level(&mut conn, Level::Owner);
    owner.assert_confined("public");
}

#[test]
fn another_role_needs_create_on_the_database_and_gets_no_level_by_it() {
    let (db, owner) = without_extension();
    let role = db.create_role("migrator");
    let mut migrator = db.connect_as(&role);
    migrator.fails(CREATE, "42501");
    (owner.connect()).run(&format!("GRANT CREATE ON DATABASE {} TO {role}", db.name()));
    migrator.run(CREATE);
    assert_level(&mut migrator, Level::None);
}

#[test]
fn the_script_uses_none_of_the_owners_functions_operators_or_temporary_tables() {
    let (db, owner) = without_extension();
    // These give the script's loop over privileges something to do.
    db.connect().run(&format!(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {};
         ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC",
        owner.role
    ));
    owner.connect().run("CREATE SCHEMA locks");
    owner.run_among_decoys("CREATE EXTENSION beehive SCHEMA locks");
    owner.assert_confined("locks");
}

#[test]
fn an_object_with_one_of_beehives_names_is_not_adopted() {
    let (_db, owner) = without_extension();
    let mut conn = owner.connect();
    for (object, sqlstate) in [
        ("SCHEMA beehive_private", "42P06"),
        ("VIEW beehive_locks AS SELECT", "42P07"),
        ("TABLE beehive_job_runs ()", "42P07"),
        ("DOMAIN beehive_locks AS text", "42710"),
        ("FUNCTION beehive_node_id() RETURNS text RETURN ''", "42723"),
        (
            "FUNCTION beehive_node_id(int = 0) RETURNS text RETURN ''",
            "42725",
        ),
        (
            "FUNCTION beehive_renew(text) RETURNS text RETURN ''",
            "42725",
        ),
    ] {
        conn.run(&format!("BEGIN; CREATE {object}"));
        conn.fails(CREATE, sqlstate);
        conn.run("ROLLBACK");
    }
}

#[test]
fn a_schema_that_is_the_catalog_or_has_quotes_in_its_name_is_refused() {
    let (_db, owner) = without_extension();
    let mut conn = owner.connect();
    conn.fails(&format!("{CREATE} SCHEMA pg_catalog"), "42501");
    for schema in [r#""a$$b""#, r#""a'b""#] {
        let create = format!("CREATE SCHEMA {schema}; {CREATE} SCHEMA {schema}");
        conn.fails(&create, "22P02");
    }
}

#[test]
fn nobodys_default_privileges_let_the_owner_write() {
    let (db, owner) = without_extension();
    for mut grantor in [db.connect(), owner.connect()] {
        for kind in ["TABLES", "SEQUENCES", "FUNCTIONS", "TYPES", "SCHEMAS"] {
            grantor.run(&format!(
                "ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {} WITH GRANT OPTION;
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC, pg_database_owner",
                owner.role
            ));
        }
    }
    let mut conn = owner.connect();
    conn.run(CREATE);
    owner.assert_confined("public");
    conn.fails("DELETE FROM beehive_job_runs", "55000");
    conn.fails("DELETE FROM beehive_history", "55000");
}

/// The library outlives the extension in a connection, and reads the tables again at the commit.
#[test]
fn tables_that_the_owner_puts_in_place_of_beehives_are_not_read() {
    let (_db, owner) = created_by_the_owner();
    let mut conn = owner.connect();
    let view = conn.text("SELECT viewname FROM pg_views WHERE schemaname = 'beehive_private'");
    conn.takes("x");
    conn.run(&format!(
        "BEGIN; SELECT beehive_guard('x'); DROP EXTENSION beehive;
         CREATE SCHEMA beehive_private;
         CREATE VIEW beehive_private.{view} AS SELECT;
         CREATE TABLE beehive_private.entries AS SELECT 1 AS free"
    ));
    conn.fails("COMMIT", "42704");
    assert!(conn.is("SELECT beehive_is_held('x')"));
}

/// A backend that crashed would end every connection of the server.
#[test]
fn the_private_functions_withstand_calls_that_they_were_not_made_for() {
    let server = Server::builder().set("fsync", "off").start();
    let (db, mut bystander) = (server.create_database("app"), server.connect());
    let mut conn = Owner::of(&db).connect();
    conn.run("SET search_path = beehive_private, public; CREATE TEMPORARY TABLE own (id role_id)");
    conn.run("SELECT num_nulls(save_levels(), restore_levels(), may_read())");
    conn.run(
        "CREATE TRIGGER save BEFORE INSERT ON own FOR EACH ROW EXECUTE FUNCTION save_levels();
         CREATE TRIGGER restore AFTER INSERT ON own EXECUTE FUNCTION restore_levels();
         INSERT INTO own VALUES ('postgres')",
    );
    conn.gives("SELECT role_in(repeat('x', 100000)::cstring)", "");
    conn.gives("SELECT role_send(NULL)", "NULL");
    for arguments in [
        "NULL, NULL, NULL, NULL",
        "'', '-1', -1, -1",
        "repeat('x', 100000), '32767', 9223372036854775807, 0",
    ] {
        let outcome = conn.try_rows(&format!("SELECT attempt_state({arguments})"));
        let code = outcome.as_ref().err().map(|error| error.code());
        let is_orderly = code.is_none_or(|code| code.is_some_and(|code| code.code() == "22023"));
        assert!(is_orderly, "{arguments}: {outcome:?}");
    }
    bystander.gives("SELECT 1", "1");
}

#[test]
fn a_transaction_that_is_in_the_way_without_calling_beehive_is_not_evicted() {
    let (db, owner) = created_by_the_owner();
    let (mut conn, mut bystander) = (owner.connect(), db.connect());
    conn.run("SET beehive.default_lease = '1 ms'");
    conn.takes_and_outlives("x");
    bystander.run("BEGIN; UPDATE beehive_private.entries SET description = 'by hand'");
    conn.outlast("50 ms");
    let contend = "SELECT beehive_acquire('x', 'rival', wait => '200 ms')";
    conn.gives(contend, "NULL");
    bystander.run("ROLLBACK");

    bystander.run("BEGIN; TABLE beehive_private.entries");
    let queued = db.connect().block("VACUUM FULL beehive_private.entries");
    conn.fails(&format!("SET lock_timeout = '200 ms'; {contend}"), "55P03");
    bystander.run("COMMIT");
    queued.outcome().1.unwrap();
    conn.gives(
        "SELECT name FROM beehive_events WHERE event = 'eviction'",
        "",
    );
}

#[test]
fn a_stalled_transaction_in_another_database_is_not_evicted() {
    let (db, owner) = created_by_the_owner();
    let (mut conn, mut elsewhere) = (owner.connect(), Database::new().node("a"));
    elsewhere.run("BEGIN; SELECT beehive_acquire('x', lease => '1 ms')");
    let mut reader = db.connect();
    reader.run("BEGIN; TABLE beehive_private.entries");
    let queued = db.connect().block("VACUUM FULL beehive_private.entries");
    let impatient = "SET lock_timeout = '200 ms'; SELECT beehive_try_acquire('x')";
    conn.fails(impatient, "55P03");
    reader.run("COMMIT");
    queued.outcome().1.unwrap();
    conn.takes("x");
    conn.run("SELECT beehive_force_unlock('x'), beehive_release_node('a')");
    elsewhere.run("COMMIT");
}

//! Ordinary GRANTs open neither the base tables nor a way round the levels.

use beehive_tests::{Database, Locks, connect_with};

use crate::support::{Level, assert_level, new_owner};

const BASE_TABLES: &str = "SELECT oid::regclass FROM pg_class
                           WHERE relkind = 'r' AND relnamespace = 'beehive_private'::regnamespace";

#[track_caller]
fn assert_tables_closed(db: &Database, role: &str, statements: &[&str]) {
    let tables = db.connect().rows(BASE_TABLES);
    assert!(!tables.is_empty());
    let mut conn = db.connect_as(role);
    for table in tables {
        for statement in statements {
            conn.fails(&statement.replace("{}", &table), "42501");
        }
    }
}

const WRITES: [&str; 3] = [
    "INSERT INTO {} DEFAULT VALUES",
    "DELETE FROM {}",
    "TRUNCATE {}",
];

#[test]
fn granting_everything_in_public_grants_nothing() {
    let db = Database::new();
    let role = db.create_role("app");
    db.connect().run(&format!(
        "GRANT ALL ON SCHEMA public TO {role};
         GRANT ALL ON ALL TABLES IN SCHEMA public TO {role};
         GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {role};
         GRANT ALL ON ALL ROUTINES IN SCHEMA public TO {role}"
    ));
    assert_level(&mut db.connect_as(&role), Level::None);
    assert_tables_closed(&db, &role, &WRITES);
    assert_tables_closed(&db, &role, &["TABLE {}"]);
}

#[test]
fn default_privileges_do_not_reach_the_base_tables() {
    let db = Database::without_extension("");
    let role = db.create_role("app");
    db.connect().run(&format!(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {role};
         ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {role};
         CREATE EXTENSION beehive"
    ));
    assert_tables_closed(&db, &role, &WRITES);
}

#[test]
fn no_level_writes_the_base_tables() {
    let db = Database::new();
    let admin = connect_with(&db, "admin", "admin", "a").text("SELECT current_user");
    assert_tables_closed(&db, &admin, &WRITES);
    assert_tables_closed(&db, &new_owner(&db, "owner"), &WRITES);
}

#[test]
fn no_view_can_be_written_through() {
    Database::new().connect().gives(
        "SELECT max(pg_relation_is_updatable(oid, true)) FROM pg_class
         WHERE relnamespace = 'public'::regnamespace",
        "0",
    );
}

#[test]
fn the_functions_behind_the_views_check_the_level_too() {
    let db = Database::new();
    let mut app = db.connect_as(&db.create_role("app"));
    let functions = db.connect().rows(
        "SELECT oid::regproc FROM pg_proc
         WHERE pronamespace = 'beehive_private'::regnamespace AND proretset AND pronargs = 0",
    );
    assert!(!functions.is_empty());
    for function in functions {
        app.fails(&format!("SELECT {function}()"), "42501");
    }
}

#[test]
fn a_private_schema_that_someone_else_made_is_not_adopted() {
    let db = Database::without_extension("");
    let role = db.create_role("app");
    let mut postgres = db.connect();
    postgres.run(&format!(
        "CREATE SCHEMA beehive_private AUTHORIZATION {role}"
    ));
    postgres.fails("CREATE EXTENSION beehive", "42P06");
}

//! Nothing that beehive uses resolves through the caller's `search_path`.

use beehive_tests::{Database, Locks, connect_with};

use crate::support::{Level, assert_level};

/// Shadows every relation of the private schema, and some catalogs, with an empty temporary table.
const SHADOW_TABLES: &str = "DO $$ DECLARE shadowed name; BEGIN
         FOR shadowed IN SELECT relname FROM pg_catalog.pg_class
                         WHERE relnamespace = 'beehive_private'::regnamespace
                            OR relname IN ('pg_roles', 'pg_authid', 'pg_database', 'pg_extension',
                                           'pg_stat_activity', 'pg_timezone_names')
         LOOP EXECUTE format('CREATE TEMPORARY TABLE %I ()', shadowed); END LOOP;
     END $$";

/// Makes a schema `decoys` with failing twins of the comparisons and of a few common functions.
const DECOYS: &str = "CREATE SCHEMA decoys; GRANT USAGE ON SCHEMA decoys TO PUBLIC;
     DO $$ DECLARE type text; operator text; function text; BEGIN
         FOREACH type IN ARRAY '{text,name,oid,int4,int8,timestamptz}'::text[] LOOP
             EXECUTE format('CREATE FUNCTION decoys.fail(%1$s, %1$s) RETURNS boolean
                             LANGUAGE plpgsql AS ''BEGIN RAISE division_by_zero; END''', type);
             FOREACH operator IN ARRAY '{=,<>,<,>}'::text[] LOOP
                 EXECUTE format('CREATE OPERATOR decoys.%1$s
                     (LEFTARG = %2$s, RIGHTARG = %2$s, FUNCTION = decoys.fail)', operator, type);
             END LOOP;
         END LOOP;
         FOREACH function IN ARRAY '{now,clock_timestamp,beehive_node_id}'::text[] LOOP
             EXECUTE format('CREATE FUNCTION decoys.%s() RETURNS text
                             LANGUAGE plpgsql AS ''BEGIN RAISE division_by_zero; END''', function);
         END LOOP;
     END $$";

#[test]
fn temporary_tables_shadow_nothing() {
    let db = Database::new();
    db.node("b").takes("taken");
    let mut admin = connect_with(&db, "admin", "admin", "a");
    admin.run(SHADOW_TABLES);
    assert!(!admin.tries("taken"));
    assert_level(&mut admin, Level::Admin);
    admin.gives("SELECT count(*) FROM pg_temp.entries", "0");
    let forced = "SELECT name FROM beehive_events WHERE event = 'force_unlock'";
    db.connect().gives(forced, "x");
}

#[test]
fn a_temporary_table_of_grants_grants_nothing() {
    let db = Database::new();
    let mut conn = db.connect();
    let role = db.create_role("app");
    conn.run(&format!(
        "SELECT beehive_grant('{role}', 'admin');
         CREATE TEMPORARY TABLE grants AS TABLE beehive_private.grants;
         GRANT ALL ON pg_temp.grants TO {role};
         SELECT beehive_revoke('{role}'); SET ROLE {role}"
    ));
    conn.gives("SELECT count(*) FROM grants", "1");
    assert_level(&mut conn, Level::None);
}

#[test]
fn operators_and_functions_ahead_of_the_catalog_are_not_used() {
    let mut conn = Database::new().node("a");
    conn.run(DECOYS);
    conn.run("SET search_path = public, decoys, pg_catalog");
    conn.fails("SELECT text 'a' = text 'a'", "22012");
    assert_level(&mut conn, Level::Owner);
}

#[test]
fn the_default_node_is_not_looked_up_by_the_caller() {
    let mut conn = Database::new().node("a");
    conn.run(DECOYS);
    conn.run("SET search_path = decoys, public");
    conn.fails("SELECT beehive_node_id()", "22012");
    conn.takes("x");
    conn.sees("x", "node", "a");
}

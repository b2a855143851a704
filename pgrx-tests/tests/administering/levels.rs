//! Every function and view at every level.

use beehive_tests::{Database, Locks, assert_mentions, connect_with};

use crate::support::{Level, USES, assert_level, new_owner};

/// The extension's functions and views in the schema `public`, with their comments.
const SURFACE: &str = "SELECT * FROM (
         SELECT proname, obj_description(oid, 'pg_proc'), pronamespace FROM pg_proc UNION ALL
         SELECT relname, obj_description(oid, 'pg_class'), relnamespace FROM pg_class
     ) objects (name, comment, schema) WHERE schema = 'public'::regnamespace";

#[test]
fn these_tests_leave_out_no_function_or_view() {
    let mut conn = Database::new().connect();
    let mut names = conn.rows(&format!("SELECT name FROM ({SURFACE}) surface"));
    let mut used: Vec<_> = USES
        .iter()
        .filter_map(|(_, sql)| sql.split([' ', '(']).nth(1))
        .collect();
    names.sort();
    used.sort_unstable();
    assert_eq!(names, used);
}

#[test]
fn every_function_and_view_has_a_comment() {
    Database::new().connect().gives(
        &format!("SELECT count(*) > 0, string_agg(name, ' ') FILTER (WHERE comment IS NULL) FROM ({SURFACE}) surface"),
        "t|NULL",
    );
}

#[test]
fn a_role_has_no_level_until_it_is_granted_one() {
    let db = Database::new();
    assert_level(&mut db.connect_as(&db.create_role("app")), Level::None);
    db.connect().gives("SELECT name FROM beehive_locks", "");
}

#[test]
fn a_monitor_reads() {
    let db = Database::new();
    db.node("a").takes("seen");
    let mut monitor = connect_with(&db, "app", "monitor", "b");
    assert_level(&mut monitor, Level::Monitor);
    monitor.gives("SELECT name, node FROM beehive_locks", "seen|a");
}

#[test]
fn a_user_also_locks() {
    let mut user = connect_with(&Database::new(), "app", "user", "a");
    assert_level(&mut user, Level::User);
}

#[test]
fn an_admin_also_forces_and_cleans_up() {
    let mut admin = connect_with(&Database::new(), "app", "admin", "a");
    assert_level(&mut admin, Level::Admin);
}

#[test]
fn the_databases_owner_also_grants_for_as_long_as_it_is_the_owner() {
    let db = Database::new();
    let mut owner = db.connect_as(&new_owner(&db, "first"));
    assert_level(&mut owner, Level::Owner);
    new_owner(&db, "second");
    assert_level(&mut owner, Level::None);
}

#[test]
fn a_superuser_has_every_level_for_as_long_as_it_is_one() {
    let db = Database::new();
    let (role, mut postgres) = (db.create_role("boss"), db.connect());
    let mut boss = db.connect_as(&role);
    postgres.run(&format!("ALTER ROLE {role} SUPERUSER"));
    assert_level(&mut boss, Level::Owner);
    postgres.run(&format!("ALTER ROLE {role} NOSUPERUSER"));
    assert_level(&mut boss, Level::None);
}

#[test]
fn a_refused_role_is_told_the_command_that_fixes_it() {
    let db = Database::new();
    let role = format!("Web's App {}", db.name());
    let mut postgres = db.connect();
    postgres.run(&format!("CREATE ROLE \"{role}\" LOGIN"));
    let mut app = db.connect_as(&role);
    for sql in [
        "TABLE beehive_locks",
        "SELECT beehive_try_acquire('x')",
        "SELECT beehive_force_unlock('x')",
    ] {
        let error = app.fails(sql, "42501");
        assert_mentions(error.hint(), &["beehive_grant("]);
        let hint = error.hint().unwrap_or_default();
        let call = &hint[hint.find("beehive_grant(").expect("a call")..];
        let call = &call[..=call.rfind(')').expect("a whole call")];
        postgres.run(&format!("SELECT {call}"));
        app.run(sql);
    }
}

#[test]
fn levels_work_where_new_functions_are_closed_to_public() {
    let db = Database::without_extension("");
    db.connect().run(
        "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC; CREATE EXTENSION beehive",
    );
    assert_level(&mut connect_with(&db, "app", "user", "a"), Level::User);
}

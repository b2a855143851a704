//! `beehive_grant` and `beehive_revoke`, and how a level reaches a connection.

use beehive_tests::{Database, Locks, TRY, assert_mentions, connect_with, role_with};

use crate::support::{Level, assert_level};

#[test]
fn the_default_level_is_user() {
    let db = Database::new();
    let role = db.create_role("app");
    db.connect().run(&format!("SELECT beehive_grant('{role}')"));
    assert_level(&mut db.connect_as(&role), Level::User);
}

#[test]
fn a_live_connection_follows_each_grant_and_revoke() {
    let db = Database::new();
    let (role, mut postgres) = (db.create_role("app"), db.connect());
    let mut app = db.connect_as(&role);
    for (name, level) in [
        ("admin", Level::Admin),
        ("monitor", Level::Monitor),
        ("user", Level::User),
        ("user", Level::User),
    ] {
        postgres.run(&format!("SELECT beehive_grant('{role}', '{name}')"));
        assert_level(&mut app, level);
    }
    for _twice in 0..2 {
        postgres.run(&format!("SELECT beehive_revoke('{role}')"));
        assert_level(&mut app, Level::None);
    }
}

#[test]
fn a_grant_or_revoke_counts_only_once_it_is_committed() {
    let db = Database::new();
    let (role, mut postgres) = (db.create_role("app"), db.connect());
    let mut app = db.connect_as(&role);
    for end in ["ROLLBACK", "COMMIT"] {
        postgres.run(&format!("BEGIN; SELECT beehive_grant('{role}')"));
        app.fails(TRY, "42501");
        postgres.run(end);
    }
    for end in ["ROLLBACK", "COMMIT"] {
        postgres.run(&format!("BEGIN; SELECT beehive_revoke('{role}')"));
        assert!(app.is(TRY));
        postgres.run(end);
    }
    app.fails(TRY, "42501");
}

#[test]
fn a_grant_that_was_used_and_rolled_back_is_forgotten() {
    let db = Database::new();
    let (role, mut conn) = (db.create_role("app"), db.connect());
    conn.gives(
        &format!("BEGIN; SELECT beehive_grant('{role}'); SET ROLE {role}; {TRY}; ROLLBACK"),
        "t",
    );
    conn.fails(&format!("SET ROLE {role}; {TRY}"), "42501");
}

#[test]
fn a_level_is_inherited_through_any_depth_and_the_highest_counts() {
    let db = Database::new();
    let admins = role_with(&db, "admins", "admin");
    let (team, person) = (db.create_role("team"), role_with(&db, "person", "monitor"));
    let (mut postgres, mut conn) = (db.connect(), db.connect_as(&person));
    assert_level(&mut conn, Level::Monitor);
    postgres.run(&format!(
        "GRANT {admins} TO {team}; GRANT {team} TO {person}"
    ));
    assert_level(&mut conn, Level::Admin);
    postgres.run(&format!("REVOKE {admins} FROM {team}"));
    assert_level(&mut conn, Level::Monitor);
}

#[test]
fn a_member_that_does_not_inherit_needs_set_role() {
    let db = Database::new();
    let (users, login) = (role_with(&db, "users", "user"), db.create_role("login"));
    db.connect().run(&format!(
        "ALTER ROLE {login} NOINHERIT; GRANT {users} TO {login}"
    ));
    let mut conn = db.connect_as(&login);
    assert_level(&mut conn, Level::None);
    conn.run(&format!("SET ROLE {users}"));
    assert_level(&mut conn, Level::User);
    conn.run("RESET ROLE");
    assert_level(&mut conn, Level::None);
}

#[test]
fn a_security_definer_function_lends_its_owners_level_only_while_it_runs() {
    let db = Database::new();
    let (owner, caller) = (role_with(&db, "lender", "user"), db.create_role("caller"));
    let mut postgres = db.connect();
    postgres.run(&format!(
        "CREATE FUNCTION lead() RETURNS boolean SECURITY DEFINER RETURN beehive_try_acquire('x');
         ALTER FUNCTION lead() OWNER TO {owner}"
    ));
    let mut conn = db.connect_as(&caller);
    assert!(conn.is("SELECT lead()"));
    conn.fails("SELECT lead(), beehive_renew('x')", "42501");
    postgres.sees("x", "role", &owner);
}

#[test]
fn a_level_holds_in_its_own_database_only() {
    let (here, there) = (Database::new(), Database::new());
    let role = role_with(&here, "app", "admin");
    assert!(here.connect_as(&role).is(TRY));
    there.connect_as(&role).fails(TRY, "42501");
}

#[test]
fn levels_go_with_the_extension() {
    let db = Database::new();
    let mut app = connect_with(&db, "app", "user", "a");
    assert!(app.is(TRY));
    db.connect()
        .run("DROP EXTENSION beehive; CREATE EXTENSION beehive");
    app.fails(TRY, "42501");
}

#[test]
fn a_revoke_leaves_the_roles_holds_to_run_out() {
    let db = Database::new();
    let (role, mut postgres) = (role_with(&db, "app", "user"), db.connect());
    let mut app = db.connect_as(&role);
    app.takes("x");
    postgres.run(&format!("SELECT beehive_revoke('{role}')"));
    app.fails("SELECT beehive_renew('x')", "42501");
    assert!(!postgres.tries("x"));
}

#[test]
fn a_bad_role_or_level_is_refused() {
    let db = Database::new();
    let (role, mut postgres) = (db.create_role("app"), db.connect());
    let error = postgres.fails(&format!("SELECT beehive_grant('{role}', 'owner')"), "22023");
    assert_mentions(error.to_string().as_str(), &["monitor", "user", "admin"]);
    for arguments in [format!("'{role}', NULL"), format!("'{role}', ''")] {
        postgres.fails(&format!("SELECT beehive_grant({arguments})"), "22023");
    }
    postgres.fails("SELECT beehive_grant(NULL)", "22023");
    postgres.fails("SELECT beehive_revoke(NULL)", "22023");
    postgres.fails("SELECT beehive_grant('nobody_at_all')", "22023");
    assert_level(&mut db.connect_as(&role), Level::None);
}

//! `TRUNCATE` of every table, as a test suite runs it between tests, keeps the levels.

use beehive_tests::{Database, Locks, role_with};

use crate::support::{Level, assert_level};

const TRUNCATE_ALL: &str = "DO $$ BEGIN
    EXECUTE (SELECT format('TRUNCATE %s RESTART IDENTITY CASCADE', string_agg(relid::regclass::text, ', '))
             FROM pg_stat_user_tables);
    END $$";
const LEVELS: &str = "SELECT * FROM beehive_grants ORDER BY role";

#[test]
fn the_locks_go_and_the_levels_stay() {
    let db = Database::new();
    let [monitor, user] = ["monitor", "user"].map(|level| role_with(&db, level, level));
    let (mut postgres, mut app) = (db.connect(), db.connect_as(&user));
    let levels = postgres.rows(LEVELS);
    let mut last = 0;
    for _ in 0..2 {
        let token = app.takes("x");
        assert!(token > last);
        last = token;
        postgres.run(TRUNCATE_ALL);
        assert_eq!(postgres.rows(LEVELS), levels);
        app.fails("SELECT beehive_renew('x')", "55000");
    }
    assert_level(&mut app, Level::User);
    assert_level(&mut db.connect_as(&monitor), Level::Monitor);
}

#[test]
fn an_old_snapshot_does_not_bring_back_a_revoked_level() {
    let db = Database::new();
    let (revoked, mut postgres) = (role_with(&db, "revoked", "user"), db.connect());
    postgres.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    (db.connect()).run(&format!("SELECT beehive_revoke('{revoked}')"));
    let granted = role_with(&db, "granted", "admin");
    postgres.run(&format!("{TRUNCATE_ALL}; COMMIT"));
    postgres.gives(LEVELS, &format!("{granted}|admin"));
}

/// Otherwise a role could save its level with a trigger of its own, and restore it once revoked.
#[test]
fn only_a_role_that_may_grant_can_save_and_restore_the_levels() {
    let db = Database::new();
    let role = role_with(&db, "admin", "admin");
    (db.connect()).run(&format!("GRANT USAGE ON SCHEMA beehive_private TO {role}"));
    for function in ["save_levels", "restore_levels"] {
        let call = format!("SELECT beehive_private.{function}() IS NULL");
        db.connect_as(&role).fails(&call, "42501");
    }
}

//! Roles that are renamed or dropped while they have a level and holds.

use beehive_tests::{Database, Locks, role_with};

use crate::support::{Level, assert_level};

const HOLD: &str = "SELECT beehive_try_acquire('kept', 'a')";

#[test]
fn a_renamed_role_keeps_its_level_and_its_holds() {
    let db = Database::new();
    let (role, mut postgres) = (role_with(&db, "app", "user"), db.connect());
    assert!(db.connect_as(&role).is(HOLD));
    let renamed = format!("{role}_renamed");
    postgres.run(&format!("ALTER ROLE {role} RENAME TO {renamed}"));
    postgres.sees("kept", "role", &renamed);
    db.connect_as(&renamed)
        .run("SELECT beehive_renew('kept', 'a')");

    assert_eq!(db.create_role("app"), role);
    assert_level(&mut db.connect_as(&role), Level::None);
}

/// Drops a role `app` that had a level, a hold `kept` and an event to its name.
fn after_a_drop() -> Database {
    let db = Database::new();
    let role = role_with(&db, "app", "admin");
    db.connect_as(&role).run(&format!(
        "{HOLD}; SELECT beehive_force_unlock('kept'); {HOLD}; SELECT beehive_heartbeat('a')"
    ));
    db.connect().run(&format!("DROP ROLE {role}"));
    db
}

#[test]
fn everything_works_after_a_role_is_dropped() {
    let db = after_a_drop();
    assert_level(&mut db.connect(), Level::Owner);
    let other = role_with(&db, "other", "user");
    db.connect_as(&other)
        .gives("SELECT count(*) > 0 FROM beehive_locks", "t");
}

#[test]
fn a_dropped_roles_hold_lasts_until_it_is_ended() {
    let mut postgres = after_a_drop().node("a");
    assert!(!postgres.tries("kept"));
    postgres.sees("kept", "state, node", "held|a");
    postgres.fails("SELECT beehive_unlock('kept')", "42501");
    postgres.gives("SELECT beehive_force_unlock('kept')", "1");
    assert!(postgres.tries("kept"));
}

#[test]
fn a_new_role_of_the_same_name_gets_neither_level_nor_holds() {
    let db = after_a_drop();
    let role = db.create_role("app");
    let mut app = db.connect_as(&role);
    assert_level(&mut app, Level::None);
    db.connect().run(&format!("SELECT beehive_grant('{role}')"));
    assert!(!app.is(HOLD));
}

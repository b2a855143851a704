//! The role that created the extension owns its tables, and need not stay a superuser.

use beehive_tests::{Database, Locks};

use crate::maintenance::{assert_calls_go_on, write_in_every_way};

/// A database whose extension a new superuser has created, and that role.
fn installed_by_another_superuser() -> (Database, String) {
    let db = Database::without_extension("");
    let installer = db.create_role("installer");
    db.connect()
        .run(&format!("ALTER ROLE {installer} SUPERUSER"));
    db.connect_as(&installer).run("CREATE EXTENSION beehive");
    (db, installer)
}

#[test]
fn calls_go_on_after_the_installer_stops_being_a_superuser() {
    let (db, installer) = installed_by_another_superuser();
    let mut a = db.node("a");
    a.takes("x");
    a.run(&format!("ALTER ROLE {installer} NOSUPERUSER"));
    assert!(!db.node("b").tries("x"));
    a.run("SELECT beehive_renew('x')");
    write_in_every_way(&db, "later");
}

#[test]
fn calls_go_on_after_an_ordinary_role_inherits_what_the_installer_owned() {
    let (db, installer) = installed_by_another_superuser();
    let heir = db.create_role("heir");
    db.connect().run(&format!(
        "REASSIGN OWNED BY {installer} TO {heir}; DROP OWNED BY {installer}; DROP ROLE {installer}"
    ));
    assert_calls_go_on(&db);
}

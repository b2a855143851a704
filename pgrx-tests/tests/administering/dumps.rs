//! Levels and the ownership of holds through `pg_dump`, into a cluster with other role OIDs.

use beehive_tests::{Database, Locks, Server, assert_mentions, output_of, role_with};

use crate::support::{Level, assert_level, new_owner};

/// Dumps as `dumper`, and restores without any error into a new cluster that has these roles.
fn restored(db: &Database, dumper: &str, roles: &[&str]) -> Server {
    let server = Server::builder().set("fsync", "off").start();
    for role in roles.iter().rev() {
        server.connect().run(&format!("CREATE ROLE {role} LOGIN"));
    }
    let dump = output_of(db.program("pg_dump").args(["--username", dumper]));
    let file = server.sandbox().write("dump.sql", &dump);
    output_of(server.database("postgres").psql().arg("--file").arg(file));
    server
}

#[test]
fn each_role_gets_its_own_level_and_holds_back() {
    let db = Database::new();
    let [monitor, user, admin] = ["monitor", "user", "admin"].map(|own| role_with(&db, own, own));
    let owner = new_owner(&db, "owner");
    let token = db
        .connect_as(&user)
        .int("SELECT beehive_acquire('kept', 'a')");

    let server = restored(&db, &owner, &[&monitor, &user, &admin, &owner]);
    let copy = server.database("postgres");
    copy.connect_as(&admin)
        .fails("SELECT beehive_renew('kept', 'a')", "42501");
    copy.connect_as(&user).run(&format!(
        "SELECT beehive_renew('kept', 'a', token => {token})"
    ));
    for (role, level) in [
        (owner, Level::None),
        (monitor, Level::Monitor),
        (user, Level::User),
        (admin, Level::Admin),
    ] {
        assert_level(&mut copy.connect_as(&role), level);
    }
}

#[test]
fn renamed_and_dropped_roles_do_not_spoil_a_dump() {
    let db = Database::new();
    let [kept, dropped] = ["kept", "dropped"].map(|stem| role_with(&db, stem, "user"));
    for role in [&kept, &dropped] {
        db.connect_as(role).takes(role);
    }
    let renamed = format!("{kept}_renamed");
    db.connect().run(&format!(
        "ALTER ROLE {kept} RENAME TO {renamed}; DROP ROLE {dropped}"
    ));

    let server = restored(&db, "postgres", &[&renamed, &kept, &dropped]);
    let copy = server.database("postgres");
    copy.connect().sees(&kept, "role", &renamed);
    assert!(!copy.connect().tries(&dropped));
    assert_level(&mut copy.connect_as(&renamed), Level::User);
    assert_level(&mut copy.connect_as(&kept), Level::None);
    assert_level(&mut copy.connect_as(&dropped), Level::None);
}

#[test]
fn a_superuser_restores_the_rows_into_an_extension_that_stays_the_owners() {
    let (db, copy) = (Database::new(), Database::without_extension(""));
    db.node("a").takes("x");
    let dump = tempfile::NamedTempFile::new().expect("a temporary file");
    output_of(db.program("pg_dump").arg("--file").arg(dump.path()));
    let owner = new_owner(&copy, "owner");
    copy.connect_as(&owner).run("CREATE EXTENSION beehive");
    let restore_as = |role: &str| {
        let mut psql = copy.psql();
        psql.args(["--username", role, "--file"]).arg(dump.path());
        psql
    };
    let refused = restore_as(&owner).output().expect("psql runs").stderr;
    assert_mentions(
        &*String::from_utf8_lossy(&refused),
        &["permission denied for table"],
    );

    output_of(&mut restore_as("postgres"));
    let mut conn = copy.connect_as(&owner);
    conn.sees("x", "node", "a");
    conn.run("ALTER EXTENSION beehive UPDATE; DROP EXTENSION beehive");
}

//! The update runs as a superuser, even when the database's owner asks for it.

use beehive_tests::{Build, Database, Inspect, Locks, Owner, assert_mentions};

use crate::{Site, UPDATE, VERSION, version};

/// A database whose owner has created 0.2.0 in its schema `locks`, on a server that has the new files.
fn owned(site: &Site) -> (Database, Owner) {
    let db = site.db.clone();
    let owner = Owner::of(&db);
    db.connect().run(&format!(
        "DROP EXTENSION beehive; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {}",
        owner.role
    ));
    owner.connect().run(
        "CREATE SCHEMA locks; CREATE EXTENSION beehive SCHEMA locks; SELECT locks.beehive_acquire('x', 'a')",
    );
    site.files.install(Build::Current);
    (db, owner)
}

#[test]
#[ignore = "make test-upgrade"]
fn the_owner_updates_and_the_script_uses_nothing_of_the_owners() {
    let site = Site::start(Build::V0_2);
    let (db, owner) = owned(&site);
    let (mut conn, mut keeper, mut postgres) = (owner.connect(), owner.connect(), db.connect());
    keeper.run("SELECT locks.beehive_acquire('kept', 'a', keep_alive => true)");
    owner.run_among_decoys(&format!(
        "SET beehive_update.keepers = '{{{}}}'; {UPDATE}",
        postgres.pid()
    ));
    conn.wait_for_exit(keeper.pid());
    assert_eq!(version(&mut postgres), VERSION);
    conn.run("SELECT locks.beehive_renew('x', 'a'), locks.beehive_renew('kept', 'a')");
    owner.assert_confined("locks");
}

/// Only a superuser could create 0.1.0, but the schema may be another role's.
#[test]
#[ignore = "make test-upgrade"]
fn the_script_from_0_1_uses_nothing_of_the_owners_either() {
    let mut site = Site::start(Build::V0_1);
    let owner = Owner::of(&site.db);
    site.db.connect().run(&format!(
        "DROP EXTENSION beehive;
         CREATE SCHEMA locks AUTHORIZATION {0};
         CREATE EXTENSION beehive SCHEMA locks;
         UPDATE pg_extension SET extowner = '{0}'::regrole WHERE extname = 'beehive'",
        owner.role
    ));
    site.install_current();
    owner.run_among_decoys(UPDATE);
    owner.assert_confined("locks");
}

#[test]
#[ignore = "make test-upgrade"]
fn the_owner_cannot_update_an_extension_that_a_superuser_created() {
    let site = Site::start(Build::V0_2);
    site.files.install(Build::Current);
    Owner::of(&site.db).connect().fails(UPDATE, "42501");
}

#[test]
#[ignore = "make test-upgrade"]
fn the_owner_may_still_create_0_2_but_not_0_1() {
    let site = Site::start(Build::V0_1);
    site.files.install(Build::V0_2);
    site.files.install(Build::Current);
    site.db.connect().run("DROP EXTENSION beehive");
    let mut conn = Owner::of(&site.db).connect();
    conn.fails("CREATE EXTENSION beehive VERSION '0.1.0'", "42501");
    conn.run("CREATE EXTENSION beehive VERSION '0.2.0'");
    let token = conn.takes("x");
    conn.run(UPDATE);
    assert_eq!(conn.int("SELECT beehive_token('x')"), token);
}

#[test]
#[ignore = "make test-upgrade"]
fn a_trigger_on_the_lock_table_is_not_fired() {
    let site = Site::start(Build::V0_2);
    let (db, owner) = owned(&site);
    let grant = format!("GRANT TRIGGER ON beehive_private.entries TO {}", owner.role);
    db.connect().run(&grant);
    let mut conn = owner.connect();
    conn.run(
        "CREATE FUNCTION own() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN RAISE ''fired as %'', current_user; END';
         CREATE TRIGGER before BEFORE UPDATE ON beehive_private.entries EXECUTE FUNCTION own();
         CREATE TRIGGER after AFTER INSERT ON beehive_private.entries FOR EACH ROW EXECUTE FUNCTION own()",
    );
    conn.run(&format!("BEGIN; {UPDATE}"));
    let error = conn.fails("SELECT locks.beehive_acquire('y')", "P0001");
    assert_eq!(error.message(), format!("fired as {}", owner.role));
}

#[test]
#[ignore = "make test-upgrade"]
fn the_update_is_refused_while_an_ordinary_role_owns_a_part() {
    let site = Site::start(Build::V0_2);
    let (db, owner) = owned(&site);
    let (mut postgres, mut conn) = (db.connect(), owner.connect());
    for part in [
        "SCHEMA beehive_private",
        "TABLE beehive_private.entries",
        "SEQUENCE beehive_private.token_ceiling",
        "TYPE beehive_private.role_id",
        "FUNCTION beehive_private.role_out",
        "FUNCTION locks.beehive_renew",
    ] {
        for role in [&owner.role, "pg_database_owner"] {
            postgres.run(&format!("ALTER {part} OWNER TO {role}"));
            assert_mentions(conn.fails(UPDATE, "0A000").hint(), &[role]);
        }
        postgres.run(&format!("ALTER {part} OWNER TO postgres"));
    }
    conn.run(UPDATE);
}

#[test]
#[ignore = "make test-upgrade"]
fn an_installer_that_is_no_longer_a_superuser_has_to_be_one_for_the_update() {
    let site = Site::start(Build::V0_2);
    let (owner, mut postgres) = (Owner::of(&site.db), site.db.connect());
    let [promote, demote] =
        ["SUPERUSER", "NOSUPERUSER"].map(|kind| format!("ALTER ROLE {} {kind}", owner.role));
    postgres.run(&format!("DROP EXTENSION beehive; {promote}"));
    (owner.connect()).run("CREATE EXTENSION beehive; SELECT beehive_acquire('x', 'a')");
    postgres.run(&demote);
    site.files.install(Build::Current);
    for mut conn in [owner.connect(), site.db.connect()] {
        assert_mentions(conn.fails(UPDATE, "0A000").hint(), &["SUPERUSER"]);
    }
    postgres.run(&format!("{promote}; {UPDATE}; {demote}"));
    owner.connect().run("SELECT beehive_renew('x', 'a')");
}

//! The update runs as a superuser, even when the database's owner asks for it.

use beehive_tests::{Build, Database, Locks, OldLibrary, Owner, assert_mentions};

use crate::{Site, UPDATE, VERSION, kept_and_replaced, version};

/// A database at 0.1.0, in its owner's schema `locks`, on a server that has the new files. The owner
/// has the extension and a superuser has its members, as after a trusted `CREATE EXTENSION`.
fn owned(site: &Site) -> (Database, Owner) {
    let db = site.db.clone();
    let owner = Owner::of(&db);
    db.connect().run(&format!(
        "DROP EXTENSION beehive;
         CREATE SCHEMA locks AUTHORIZATION {0};
         ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {0};
         CREATE EXTENSION beehive SCHEMA locks;
         UPDATE pg_extension SET extowner = '{0}'::regrole WHERE extname = 'beehive'",
        owner.role
    ));
    (owner.connect()).run("SELECT locks.beehive_acquire('x', 'a')");
    site.files.upgrade(OldLibrary::Kept);
    (db, owner)
}

#[test]
#[ignore = "make test-upgrade"]
fn the_owner_updates_and_the_script_uses_nothing_of_the_owners() {
    let site = Site::start(Build::Released);
    let (_, owner) = owned(&site);
    let (mut conn, mut keeper) = (owner.connect(), owner.connect());
    // These take the script through its branches for kept holds and for functions that views use.
    keeper.run("SELECT locks.beehive_acquire('kept', 'a', keep_alive => true)");
    conn.run(
        "CREATE VIEW own AS SELECT locks.beehive_acquire('y'), locks.beehive_job_finish('y'),
                                   locks.beehive_request('y')::text",
    );
    owner.run_among_decoys(UPDATE);
    assert_eq!(version(&mut conn), VERSION);
    conn.run("SELECT locks.beehive_renew('x', 'a'), locks.beehive_renew('kept', 'a')");
    owner.assert_confined("locks");
}

#[test]
#[ignore = "make test-upgrade"]
fn the_owner_cannot_update_an_extension_that_a_superuser_created() {
    let site = Site::start(Build::Released);
    site.files.upgrade(OldLibrary::Kept);
    Owner::of(&site.db).connect().fails(UPDATE, "42501");
}

#[test]
#[ignore = "make test-upgrade"]
fn only_a_superuser_creates_the_earlier_version() {
    const CREATE: &str = "CREATE EXTENSION beehive VERSION '0.1.0'";
    kept_and_replaced(|old_library| {
        let site = Site::start(Build::Released);
        site.files.upgrade(old_library);
        let mut postgres = site.db.connect();
        postgres.run("DROP EXTENSION beehive");
        Owner::of(&site.db).connect().fails(CREATE, "42501");
        postgres.run(CREATE);
        postgres.run(UPDATE);
        postgres.takes("x");
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn a_trigger_on_the_lock_table_is_not_fired() {
    let site = Site::start(Build::Released);
    let (db, owner) = owned(&site);
    let grant = format!("GRANT TRIGGER ON beehive_private.entries TO {}", owner.role);
    db.connect().run(&grant);
    let mut conn = owner.connect();
    conn.run(
        "CREATE FUNCTION own() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN RAISE ''fired as %'', current_user; END';
         CREATE TRIGGER own BEFORE UPDATE ON beehive_private.entries EXECUTE FUNCTION own()",
    );
    let error = conn.fails(UPDATE, "0A000");
    let cure = "DROP TRIGGER own ON beehive_private.entries";
    assert_mentions(error.hint(), &[cure]);
    db.connect().run(cure);
    conn.run(UPDATE);
}

#[test]
#[ignore = "make test-upgrade"]
fn the_update_is_refused_while_an_ordinary_role_owns_a_part() {
    let site = Site::start(Build::Released);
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
    let site = Site::start(Build::Released);
    let (owner, mut postgres) = (Owner::of(&site.db), site.db.connect());
    let [promote, demote] =
        ["SUPERUSER", "NOSUPERUSER"].map(|kind| format!("ALTER ROLE {} {kind}", owner.role));
    postgres.run(&format!("DROP EXTENSION beehive; {promote}"));
    (owner.connect()).run("CREATE EXTENSION beehive; SELECT beehive_acquire('x', 'a')");
    postgres.run(&demote);
    site.files.upgrade(OldLibrary::Kept);
    for mut conn in [owner.connect(), site.db.connect()] {
        assert_mentions(conn.fails(UPDATE, "0A000").hint(), &["SUPERUSER"]);
    }
    postgres.run(&format!("{promote}; {UPDATE}; {demote}"));
    owner.connect().run("SELECT beehive_renew('x', 'a')");
}

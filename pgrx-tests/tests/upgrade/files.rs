//! The time between installing the new files and the update.

use std::fs;
use std::os::unix::fs::MetadataExt;

use beehive_tests::{Build, Inspect, Installation, Locks, assert_mentions, enqueue};

use crate::{MISMATCH, Site, UPDATE, VERSION, assert_asks_for_update, version};

#[test]
#[ignore = "make test-upgrade"]
fn the_name_without_a_version_is_a_link_and_installing_again_changes_no_file() {
    let files = Installation::of(Build::Current);
    let link = files.lib_dir().join("beehive.so");
    let inode = || fs::metadata(&link).expect("the library").ino();
    let before = inode();
    files.install(Build::Current);
    assert_eq!(inode(), before);
    let target = fs::read_link(&link).expect("a link");
    assert_eq!(target.to_str(), Some(&*format!("beehive-{VERSION}.so")));
}

#[test]
#[ignore = "make test-upgrade"]
fn installing_the_files_disturbs_nobody() {
    let site = Site::start(Build::V0_2);
    let mut old = site.db.node("old");
    old.run("SELECT beehive_acquire('x', lease => '1 ms', keep_alive => true)");
    site.files.install(Build::Current);

    let mut new = site.db.node("new");
    assert_eq!(version(&mut new), "0.2.0");
    assert!(!new.tries("x"));
    new.takes("y");
    assert!(!old.tries("y"));
    let waiter = enqueue(&site.db, "waiter", "SELECT beehive_acquire('x') > 0");
    drop(old);
    assert_eq!(waiter.text(), "t");

    let mut fresh = site.server.create_database("fresh").connect();
    assert_eq!(version(&mut fresh), VERSION);
    fresh.takes("y");
}

#[test]
#[ignore = "make test-upgrade"]
fn at_0_1_new_connections_are_refused_until_a_restart_and_the_update() {
    let mut site = Site::start(Build::V0_1);
    let mut old = site.db.node("old");
    old.run("SELECT beehive_acquire('x', lease => '1 h')");
    site.files.install(Build::Current);

    let mut new = site.db.node("new");
    for call in [
        "SELECT beehive_try_acquire('x')",
        "SELECT beehive_acquire('y', 'new')",
        "CALL beehive_lock('y', 'new')",
        "SELECT beehive_heartbeat('new')",
        "SELECT beehive_guard('x', 'old')",
        "SELECT beehive_job_finish('x', 'old')",
        "SELECT beehive_force_unlock('x')",
        "SELECT beehive_status('x')",
        "SELECT * FROM beehive_locks",
        "SELECT * FROM beehive_events",
        "SELECT * FROM beehive_stats",
    ] {
        assert_asks_for_update(&new.fails(call, MISMATCH));
    }
    old.run("SELECT beehive_renew('x')");
    old.takes("y");

    assert_mentions(new.fails(UPDATE, "55000").hint(), &["Restart the server"]);
    old.run("SELECT beehive_renew('x')");
    site.server.restart();
    let mut new = site.db.node("new");
    new.run(UPDATE);
    assert_eq!([new.holders("x"), new.holders("y")], ["old", "old"]);
    new.takes("z");
}

#[test]
#[ignore = "make test-upgrade"]
fn with_only_the_new_files_0_2_stops_calls_dumps_and_other_tables_ddl_until_the_update() {
    const COMMANDS: [&str; 3] = [
        "SELECT beehive_try_acquire('y')",
        "ALTER TABLE work ADD COLUMN more text",
        "CREATE INDEX ON work (id)",
    ];
    let mut site = Site::start(Build::V0_2);
    site.db.connect().run("CREATE TABLE work (id integer)");
    site.db.connect().takes("x");
    site.files.install_alone(Build::Current);
    site.server.restart();
    let dumps = || {
        let output = site.db.program("pg_dump").output();
        output.expect("pg_dump runs").status.success()
    };

    let mut admin = site.db.connect();
    for command in COMMANDS {
        admin.fails(command, "58P01");
    }
    assert!(!dumps());
    admin.run(UPDATE);
    for command in COMMANDS {
        admin.run(command);
    }
    assert!(dumps());
}

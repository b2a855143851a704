//! `pg_upgrade` to a later PostgreSQL, with locks in use.

use std::env;

use beehive_tests::{Build, Conn, Server, output_of};

use crate::contents::{Contents, ROLES};
use crate::{Site, catalog};

/// The new server has only the checkout's beehive.
fn upgrade(old: &mut Server) -> Server {
    let bin = env::var_os("BEEHIVE_NEW_PG_BIN").expect("use `make test-upgrade`");
    let builder = Server::builder_for(bin).own_initdb(&["--data-checksums"]);
    let mut new = builder.create();
    old.stop();
    output_of(
        new.sandbox()
            .command(new.bin().join("pg_upgrade"))
            .args(["--username=postgres", "--no-sync", "--old-bindir"])
            .arg(old.bin())
            .arg("--old-datadir")
            .arg(old.data_dir())
            .arg("--new-datadir")
            .arg(new.data_dir()),
    );
    new.start();
    new
}

fn major(conn: &mut Conn) -> i64 {
    conn.int("SELECT current_setting('server_version_num')::int / 10000")
}

#[test]
#[ignore = "make test-upgrade"]
fn an_updated_database_and_a_fresh_one_arrive_whole() {
    // Both servers must agree on checksums, which PostgreSQL 18 turned on by default.
    let mut old = Site::start_with(Build::V0_2, |server| {
        server.own_initdb(&["--data-checksums"])
    });
    old.server.connect().run(ROLES);
    let updated = Contents::store(&old.db);
    old.update();
    let current = Contents::store(&old.server.create_database("current"));
    old.server.create_database("empty");
    let old_major = major(&mut old.server.connect());

    let new = upgrade(&mut old.server);
    assert!(major(&mut new.connect()) > old_major);
    current.assert_whole_in(&new.database("current"));
    catalog::assert_same(&new.database("empty"), &new.create_database("fresh"));
    updated.assert_whole_in(&new.database("app"));
}

//! Copying beehive's tables in binary form to a server where the same roles have other OIDs.

use std::io::{Read, Write};

use beehive_tests::{APP, Database, Locks, Server, start, user};

use super::{contents, private_tables, write_in_every_way};

/// A server that has the roles of `source`, created in another order.
fn with_the_roles_of(source: &Database) -> (Server, Database) {
    let (server, target) = start(Server::builder());
    let roles = "SELECT rolname FROM pg_roles WHERE rolname LIKE '%\\_app' ORDER BY oid DESC";
    for role in source.connect().rows(roles) {
        target.connect().run(&format!("CREATE ROLE {role} LOGIN"));
    }
    (server, target)
}

#[test]
fn binary_copy_carries_every_row_with_its_role() {
    let (_server, source) = start(Server::builder());
    user(&source, "worker", "w").takes("x");
    write_in_every_way(&source, "a");
    let (_server, target) = with_the_roles_of(&source);
    let (mut from, mut to) = (source.connect(), target.connect());
    for table in private_tables(&mut from) {
        let mut bytes = Vec::new();
        let reader = from.copy_out(&format!("COPY {table} TO STDOUT (FORMAT binary)"));
        reader.unwrap().read_to_end(&mut bytes).unwrap();
        let mut writer = to
            .copy_in(&format!("COPY {table} FROM STDIN (FORMAT binary)"))
            .unwrap();
        writer.write_all(&bytes).unwrap();
        writer.finish().unwrap();
    }
    assert_eq!(contents(&mut to), contents(&mut from));
    target
        .connect_as("worker_app")
        .run("SELECT beehive_renew('x', 'w')");
}

#[test]
fn a_binary_subscription_carries_holds_and_levels_with_their_roles() {
    let (publisher, source) = start(Server::builder().set("wal_level", "logical"));
    let mut worker = user(&source, "worker", "w");
    let monitor = source.create_role("monitor");
    worker.takes("copied");
    let (_server, target) = with_the_roles_of(&source);
    let (mut from, mut to) = (source.connect(), target.connect());
    from.run("CREATE PUBLICATION everything FOR ALL TABLES");
    to.run(&format!(
        "CREATE SUBSCRIPTION everything CONNECTION 'host=127.0.0.1 port={} dbname={APP} user=postgres'
         PUBLICATION everything WITH (binary)",
        publisher.port()
    ));
    to.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    from.run(&format!("SELECT beehive_grant('{monitor}', 'monitor')"));
    worker.takes("streamed");
    to.wait_until("SELECT count(*) = 2 FROM beehive_held_locks");
    assert_eq!(contents(&mut to), contents(&mut from));
}

//! A publication of all tables, which includes beehive's.

use beehive_tests::{APP, Inspect, Server, start};

#[test]
fn every_kind_of_write_works_and_replication_goes_on() {
    let builder = Server::builder().set("beehive.retention", "1 ms");
    let (publisher, source) = start(builder.set("wal_level", "logical"));
    let (_subscriber, target) = start(Server::builder());
    let (mut a, mut replica) = (source.node("a"), target.node("b"));
    a.run("CREATE TABLE work (); CREATE PUBLICATION everything FOR ALL TABLES");
    a.run("SELECT beehive_acquire('copied')");
    replica.run("CREATE TABLE work ()");
    replica.run(&format!(
        "CREATE SUBSCRIPTION everything CONNECTION 'host=127.0.0.1 port={} dbname={APP} user=postgres'
         PUBLICATION everything",
        publisher.port()
    ));
    replica.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");

    let role = source.create_role("worker");
    for call in [
        &format!("beehive_grant('{role}')"),
        &format!("beehive_grant('{role}', 'admin')"),
        &format!("beehive_revoke('{role}')"),
        "beehive_acquire('x')",
        "beehive_renew('x', lease => '1 ms')",
        "beehive_heartbeat()",
        "beehive_heartbeat()",
        "beehive_request('x', 'b')",
        "beehive_await('x', 'b')",
        "beehive_force_unlock('x')",
        "beehive_release('x')",
        "beehive_job_finish(beehive_job_start('job'))",
        "beehive_unlock('copied')",
        "pg_sleep(0.01), beehive_cleanup()",
        "beehive_acquire('x', 'last')",
    ] {
        a.run(&format!("SELECT {call}"));
    }
    a.run("INSERT INTO work DEFAULT VALUES");
    replica.wait_until("SELECT count(*) = 1 FROM work");
    assert_eq!(replica.holders("copied"), "");
    assert_eq!(
        replica.status("x", "node, token"),
        a.status("x", "node, token")
    );
}

//! What clients that wait cost the server, and those that hold.

use std::iter;

use beehive_tests::{Client, Conn, Inspect, Server};

use crate::{LEASE, X, for_each_client, wait_for_queue};

const WAITERS: usize = 3;

fn outlast_a_lease(admin: &mut Conn) {
    admin.outlast(&format!("{} ms", LEASE.as_millis()));
}

#[test]
fn a_holder_and_each_waiter_need_one_connection_and_few_calls() {
    for_each_client(|kind| {
        let server = (Server::builder().set("fsync", "off"))
            .set("max_connections", "10")
            .start();
        let database = server.create_database("app");
        let mut admin = database.connect();
        let mut clients = Vec::from_iter((0..=WAITERS).map(|_| Client::start(kind, &database)));
        clients[0].lock(1, X);
        let token = clients[0].held(1);
        for (place, client) in clients.iter_mut().enumerate().skip(1) {
            client.lock(1, X);
            wait_for_queue(&mut admin, place);
        }
        admin.wait_until(&format!(
            "SELECT count(*) = {WAITERS} + 2 FROM pg_stat_activity WHERE backend_type = 'client backend'"
        ));
        let _all_others = Vec::from_iter(iter::from_fn(|| database.try_connect().ok()));

        let calls = "SELECT heartbeats + refusals + renewals + timeouts FROM beehive_stats";
        let (before, began) = (admin.int(calls), admin.now());
        outlast_a_lease(&mut admin);
        let made = admin.int(calls) - before;
        let seconds = admin.int(&format!(
            "SELECT extract(epoch FROM clock_timestamp() - '{began}')::bigint"
        ));
        assert!(
            made < seconds * (WAITERS as i64 + 1),
            "{made} calls in {seconds} s"
        );
        assert_eq!(admin.int("SELECT token FROM beehive_held_locks"), token);

        clients[0].leave(1);
        for client in &mut clients[1..] {
            client.held(1);
            client.leave(1);
        }
    });
}

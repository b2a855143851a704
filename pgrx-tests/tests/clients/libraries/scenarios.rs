//! What the libraries do and the command does not: guards, leader election and many holds.

use beehive_tests::{Ask, Client, Database};

use crate::{LEASE, LONG_X, X, assert_nothing_left, for_each_library, wait_for_queue};

#[test]
fn a_guard_fails_once_the_lock_is_lost_although_no_renewal_has_noticed() {
    for_each_library(|kind| {
        let database = Database::new();
        let mut client = Client::start(kind, &database);
        client.lock(1, LONG_X);
        client.held(1);
        client.process(1).send("guard 1");
        assert_eq!(client.process(1).expect("guarded 1"), "ok");

        database.connect().run("SELECT beehive_force_unlock('x')");
        client.process(1).send("guard 1");
        assert_eq!(client.process(1).expect("guarded 1"), "lost");
    });
}

#[test]
fn a_deposed_leader_waits_and_leads_again_when_its_successor_resigns() {
    for_each_library(|kind| {
        let database = Database::new();
        let mut admin = database.connect();
        let [mut first, mut second] = [(); 2].map(|()| Client::start(kind, &database));
        let lead = format!("lead 1 leader {}", LEASE.as_millis());
        first.process(1).send(&lead);
        let first_term = first.held(1);
        second.process(1).send(&lead);
        wait_for_queue(&mut admin, 1);

        admin.run("SELECT beehive_force_unlock('leader')");
        let second_term = second.held(1);
        first.told_to_stop(1);
        wait_for_queue(&mut admin, 1);
        assert!(!first.has_begun(1));
        second.leave(1);
        assert!(first_term < second_term && second_term < first.held(1));
        first.leave(1);
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn a_hold_whose_release_failed_is_not_renewed_for_ever_beside_the_others() {
    for_each_library(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        client.lock(1, X);
        client.lock(2, Ask { name: "y", ..X });
        let (_, kept) = (client.held(1), client.held(2));
        admin.run("ALTER FUNCTION beehive_release RENAME TO out_of_order");
        client.leave(1);
        admin.run("ALTER FUNCTION out_of_order RENAME TO beehive_release");
        admin.wait_until(&format!(
            "SELECT array_agg(token) = '{{{kept}}}' FROM beehive_held_locks"
        ));
        client.leave(2);
    });
}

#[test]
fn a_request_whose_release_failed_is_not_renewed_for_ever_beside_the_holds() {
    for_each_library(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        admin.run("SELECT beehive_acquire('x', lease => '1 hour')");
        client.lock(1, X);
        client.lock(2, Ask { name: "y", ..X });
        client.held(2);
        wait_for_queue(&mut admin, 1);
        admin.run("ALTER FUNCTION beehive_release RENAME TO out_of_order");
        client.cancel(1);
        admin.run("ALTER FUNCTION out_of_order RENAME TO beehive_release");
        wait_for_queue(&mut admin, 0);
        client.leave(2);
    });
}

#[test]
fn a_thousand_holds_are_renewed_by_one_thread_and_at_most_two_connections() {
    for_each_library(|kind| {
        let database = Database::new();
        let (mut driver, mut admin) = (kind.driver(&database), database.connect());
        driver.send(&format!("many 1 lock- 1000 {}", LEASE.as_millis() * 2));
        let threads: u32 = driver.expect("holding 1").parse().unwrap();
        assert!(threads <= 1, "{threads} threads");
        admin.wait_until(
            "SELECT count(*) = 1000 FROM beehive_held_locks WHERE renewed_at > acquired_at",
        );
        let rewritten = "SELECT count(*) FROM beehive_private.entries WHERE name LIKE 'lock-%'
                         AND renewed_at > since";
        // A call that overlaps a try reports that hold as gained, and renews it.
        assert!(admin.int(rewritten) < 100, "holds were renewed one by one");
        // A connection that was replaced may still be closing.
        admin.wait_until(
            "SELECT count(*) <= 2 FROM pg_stat_activity WHERE datname = current_database()
             AND backend_type = 'client backend' AND pid <> pg_backend_pid()",
        );
        driver.send("leave 1");
        driver.expect("left 1 ok");
        assert_nothing_left(&mut admin);
    });
}

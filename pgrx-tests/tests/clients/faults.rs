//! Losing the lock, the server, the network or the processor.

use std::collections::BTreeSet;

use beehive_tests::{
    Ask, Client, ClientKind, Conn, Database, Replication, Server, Signal, eventually,
};

use crate::relay::Relay;
use crate::{LEASE, LONG_X, X};
use crate::{assert_nothing_left, for_each_client, wait_for_queue, wait_for_renewal};

#[test]
fn a_forced_unlock_stops_the_work_at_the_next_renewal_and_spares_other_holds() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.node("rival"));
        client.lock(1, X);
        client.lock(2, Ask { name: "y", ..X });
        let (_, spared) = (client.held(1), client.held(2));

        let forced = "SELECT beehive_force_unlock('x'); SELECT beehive_acquire('x')";
        let successor = admin.int(forced);
        client.told_to_stop(1);
        client.reports_loss(1);
        assert_eq!(admin.int("SELECT beehive_token('x')"), successor);
        let refusals = database.log().concat().matches("ERROR").count();
        assert!(refusals <= 2, "it renewed {refusals} times after the loss");

        wait_for_renewal(&mut admin, spared);
        client.leave(2);
    });
}

/// As after a restore, or the promotion of a standby that missed the grant: there is no notice.
#[test]
fn a_hold_that_the_server_lacks_is_reported_as_lost() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        client.lock(1, X);
        client.held(1);
        admin.run("DELETE FROM beehive_private.entries WHERE name = 'x'");
        client.told_to_stop(1);
        client.reports_loss(1);
    });
}

/// A backend that waits for the standby outlasts its socket.
#[test]
fn calls_that_wait_for_an_absent_synchronous_standby_leave_no_backends_behind() {
    for_each_client(|kind| {
        let server = Server::builder().set("fsync", "off").start();
        let database = server.create_database("app");
        let mut admin = database.connect();
        server.configure("synchronous_standby_names", "absent");
        server.reload();
        let mut client = Client::start(kind, &database);
        client.lock(
            1,
            Ask {
                lease: LEASE / 5,
                ..X
            },
        );
        let mut seen = BTreeSet::new();
        eventually("the client has given up on several calls", || {
            let waiting =
                admin.rows("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
            assert!(waiting.len() <= 2, "{waiting:?}");
            seen.extend(waiting);
            seen.len() > 3
        });
        assert!(!client.has_begun(1));
        server.configure("synchronous_standby_names", "");
        server.reload();
        client.held(1);
    });
}

#[test]
fn a_client_that_was_frozen_past_its_lease_stops_and_leaves_its_successor_alone() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut rival) = (Client::start(kind, &database), database.node("rival"));
        client.lock(1, X);
        let token = client.held(1);

        client.signal(1, Signal::SIGSTOP);
        let successor = rival.int("SELECT beehive_acquire('x')");
        assert!(successor > token);
        if kind == ClientKind::Command {
            assert!(client.process(1).has_said("lost"), "the warden slept too");
        }
        client.signal(1, Signal::SIGCONT);
        client.told_to_stop(1);
        client.reports_loss(1);
        assert_eq!(rival.int("SELECT beehive_token('x')"), successor);
    });
}

#[test]
fn the_work_stops_before_the_lease_ends_when_the_server_hangs() {
    for_each_client(|kind| {
        let database = Database::new();
        let (relay, mut admin) = (Relay::to(&database), database.connect());
        let mut client = Client::start(kind, &relay.database);
        client.lock(1, X);
        let token = client.held(1);
        wait_for_renewal(&mut admin, token);

        relay.hang();
        client.told_to_stop(1);
        let hold = admin.text("SELECT state, token FROM beehive_status('x')");
        assert_eq!(hold, format!("held|{token}"), "it worked past its lease");
        client.reports_loss(1);
    });
}

#[test]
fn a_connection_that_hangs_is_replaced_in_time_to_keep_the_hold() {
    for_each_client(|kind| {
        let database = Database::new();
        let (relay, mut admin) = (Relay::to(&database), database.connect());
        let mut client = Client::start(kind, &relay.database);
        client.lock(1, X);
        let token = client.held(1);
        wait_for_renewal(&mut admin, token);

        relay.hang_open_connections();
        wait_for_renewal(&mut admin, token);
        client.leave(1);
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn a_grant_or_a_release_whose_reply_is_lost_is_repeated_by_the_same_holder() {
    for_each_client(|kind| {
        let database = Database::new();
        let (relay, mut admin) = (Relay::to(&database), database.connect());
        let mut client = Client::start(kind, &relay.database);
        relay.lose_replies("beehive_acquire", 1);
        client.lock(1, LONG_X);
        let token = client.held(1);
        assert_eq!(admin.int("SELECT token FROM beehive_held_locks"), token);

        relay.lose_replies("beehive_release", 1);
        client.leave(1);
        assert_eq!(relay.lost_replies(), 2);
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn a_grant_that_is_never_heard_of_is_released_and_starts_no_work() {
    for_each_client(|kind| {
        let database = Database::new();
        let (relay, mut admin) = (Relay::to(&database), database.connect());
        let mut client = Client::start(kind, &relay.database);
        relay.lose_replies_of_any(&["beehive_acquire", "beehive_attend"], usize::MAX);
        let wait = Some(LEASE / 10);
        client.lock(1, Ask { wait, ..LONG_X });
        client.refused(1);
        assert_eq!(admin.text("SELECT state FROM beehive_status('x')"), "free");
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn a_renewal_whose_reply_is_lost_is_not_a_success() {
    for_each_client(|kind| {
        let database = Database::new();
        let relay = Relay::to(&database);
        let mut client = Client::start(kind, &relay.database);
        relay.lose_replies("beehive_attend", usize::MAX);
        client.lock(
            1,
            Ask {
                lease: LEASE / 2,
                ..X
            },
        );
        client.held(1);
        client.told_to_stop(1);
        assert!(relay.lost_replies() > 1, "it did not try again");
        client.reports_loss(1);
    });
}

/// A holder and a waiter, which have to get through an outage.
struct Pair {
    client: Client,
    token: i64,
}

impl Pair {
    fn start(kind: ClientKind, database: &Database) -> Self {
        // Half of the lease is left for the outage, whose length depends on the machine.
        let ask = Ask {
            lease: LEASE * 3,
            ..X
        };
        let mut client = Client::start(kind, database);
        client.lock(1, ask);
        let token = client.held(1);
        client.lock(2, ask);
        wait_for_queue(&mut database.connect(), 1);
        Self { client, token }
    }

    fn carries_on(mut self, admin: &mut Conn) {
        wait_for_renewal(admin, self.token);
        assert!(!self.client.has_begun(2));
        self.client.leave(1);
        assert!(self.client.held(2) > self.token);
        self.client.leave(2);
        assert_nothing_left(admin);
    }
}

#[test]
fn a_holder_and_a_waiter_ride_out_a_restart() {
    for_each_client(|kind| {
        let mut server = Server::builder().set("fsync", "off").start();
        let database = server.create_database("app");
        let pair = Pair::start(kind, &database);
        server.restart();
        pair.carries_on(&mut database.connect());
    });
}

#[test]
fn a_holder_and_a_waiter_ride_out_a_promotion() {
    for_each_client(|kind| {
        let mut primary = Server::builder().set("fsync", "off").start();
        let database = primary.create_database("app");
        let standby = primary.standby(Replication::Asynchronous);
        let relay = Relay::to(&database);
        let pair = Pair::start(kind, &relay.database);
        standby.get_in_touch_with(&primary);

        primary.stop_immediately();
        // The address moves before the promotion, so the clients first meet a read-only server.
        let database = standby.database("app");
        let mut admin = database.connect();
        let visits = "SELECT sessions FROM pg_stat_database WHERE datname = 'app'";
        let before = admin.int(&format!("SELECT ({visits}) + 3"));
        relay.switch_to(&database);
        admin.wait_until(&format!("SELECT ({visits}) > {before}"));
        standby.promote();
        // The pause is as long as the lease, so the holder has to renew during it.
        let is_paused = "SELECT (beehive_report() #> '{failover,quiet_for}')::float > 0";
        assert!(admin.is(is_paused));
        admin.wait_until(&format!("SELECT NOT ({is_paused})"));
        pair.carries_on(&mut admin);
    });
}

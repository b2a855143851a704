//! Taking, waiting and giving up, with a server that works.

use std::time::{Duration, Instant};

use beehive_tests::{Ask, Client, Database};

use crate::{LONG_X, assert_nothing_left, for_each_client, wait_for_queue};

#[test]
fn two_acquisitions_of_one_application_exclude_each_other() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        client.lock(1, LONG_X);
        let first = client.held(1);
        assert_eq!(admin.int("SELECT token FROM beehive_held_locks"), first);

        client.lock(2, LONG_X);
        wait_for_queue(&mut admin, 1);
        assert!(!client.has_begun(2));
        client.leave(1);
        assert!(client.held(2) > first);
        client.leave(2);
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn shared_holds_and_permits_admit_as_many_as_they_should() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        for (mode, barred) in [("shared", "exclusive"), ("permits=2", "permits=2")] {
            for id in [1, 2] {
                client.lock(id, Ask { mode, ..LONG_X });
                client.held(id);
            }
            let (mode, wait) = (barred, Some(Duration::ZERO));
            client.lock(
                3,
                Ask {
                    mode,
                    wait,
                    ..LONG_X
                },
            );
            client.refused(3);
            client.leave(1);
            client.leave(2);
            assert_nothing_left(&mut admin);
        }
    });
}

#[test]
fn a_wait_that_runs_out_or_is_cancelled_gives_up_its_place() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut rival) = (Client::start(kind, &database), database.node("rival"));
        rival.run("SELECT beehive_acquire('x')");
        let queued = "SELECT count(*) FROM beehive_requests";

        let (began, wait) = (Instant::now(), Some(Duration::from_millis(700)));
        client.lock(1, Ask { wait, ..LONG_X });
        client.refused(1);
        assert!(Some(began.elapsed()) >= wait);
        assert_eq!(rival.int(queued), 0);

        client.lock(2, LONG_X);
        wait_for_queue(&mut rival, 1);
        client.cancel(2);
        assert_eq!(rival.int(queued), 0);
        rival.run("SELECT beehive_unlock('x')");
        assert_nothing_left(&mut rival);
    });
}

#[test]
fn a_waiting_path_keeps_its_place_ahead_of_later_descendants() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        let path = |name, wait| Ask {
            name,
            mode: "path",
            wait,
            ..LONG_X
        };
        client.lock(1, path("tenant/42/doc/7", None));
        client.held(1);
        client.lock(2, path("tenant/42", None));
        wait_for_queue(&mut admin, 1);

        client.lock(3, path("tenant/42/doc/8", Some(Duration::ZERO)));
        client.refused(3);
        client.lock(4, path("tenant/420", Some(Duration::ZERO)));
        client.held(4);
        assert!(!client.has_begun(2));
        client.leave(1);
        client.held(2);
        client.leave(2);
        client.leave(4);
        assert_nothing_left(&mut admin);
    });
}

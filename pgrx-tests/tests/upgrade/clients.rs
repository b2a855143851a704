//! The command and the libraries of 0.2.0 hold, wait, lead and run jobs throughout the update.

use std::time::Duration;

use beehive_tests::{Ask, Build, Client, ClientKind, Conn, Locks};

use crate::{Site, UPDATE};

/// A client stops its work a quarter of the lease early, and that has to cover the delays of a
/// loaded machine.
const LEASE: Duration = Duration::from_secs(10);

const HOLDER: usize = 1;
const WAITER: usize = 2;
const JOB: usize = 3;
const LEADER: usize = 4;
const LATER_JOB: usize = 5;

fn wait_for_renewal_of_all(admin: &mut Conn) {
    let now = admin.text("SELECT clock_timestamp()");
    admin.wait_until(&format!(
        "SELECT bool_and(renewed_at > '{now}') FROM beehive_held_locks"
    ));
}

/// One client at work, on a lock and a job that are named for it.
struct Application {
    kind: ClientKind,
    client: Client,
    token: i64,
}

impl Application {
    fn begin(kind: ClientKind, mut client: Client) -> Self {
        let name = kind.name();
        let ask = Ask {
            name: &name,
            mode: "exclusive",
            lease: LEASE,
            wait: None,
        };
        client.lock(HOLDER, ask);
        let token = client.held(HOLDER);
        client.lock(WAITER, ask);
        client.serve_job(JOB, &format!("{name}-job"), 0);
        client.process(JOB).expect(&format!("ran {JOB} 1"));
        if kind != ClientKind::Command {
            let lead = format!("lead {LEADER} {name}-leader {}", LEASE.as_millis());
            client.process(LEADER).send(&lead);
            client.held(LEADER);
        }
        Self {
            kind,
            client,
            token,
        }
    }

    /// Checks that nothing was lost, and that each kind of call works on the new version.
    fn finish(self) {
        let Self {
            kind,
            mut client,
            token,
        } = self;
        if kind != ClientKind::Command {
            client.process(HOLDER).send(&format!("guard {HOLDER}"));
            let guarded = client.process(HOLDER).expect(&format!("guarded {HOLDER}"));
            assert_eq!(guarded, "ok");
            assert!(!client.process(LEADER).has_said("lost"));
            client.leave(LEADER);
        }
        assert!(!client.has_begun(WAITER));
        client.leave(HOLDER);
        assert!(client.held(WAITER) > token);
        client.leave(WAITER);

        client.stop_serving(JOB);
        client.serve_job(LATER_JOB, &format!("{}-later", kind.name()), 1);
        client
            .process(LATER_JOB)
            .expect(&format!("ran {LATER_JOB} 2"));
        client.stop_serving(LATER_JOB);
    }
}

fn clients_of_0_2() -> impl Iterator<Item = ClientKind> {
    ClientKind::all().filter(|kind| *kind != ClientKind::Go)
}

#[test]
#[ignore = "make test-upgrade"]
fn the_clients_of_0_2_work_through_the_update() {
    let mut site = Site::start(Build::V0_2);
    let clients =
        clients_of_0_2().map(|kind| (kind, Client::of_release(Build::V0_2, kind, &site.db)));
    let clients: Vec<_> = clients.collect();
    let applications: Vec<_> = (clients.into_iter())
        .map(|(kind, client)| Application::begin(kind, client))
        .collect();
    let mut admin = site.db.connect();
    admin.wait_until(&format!(
        "SELECT count(DISTINCT name) = {} FROM beehive_requests",
        applications.len()
    ));
    wait_for_renewal_of_all(&mut admin);

    site.update();
    // Twice, so that each client has also heard the answer to a renewal.
    wait_for_renewal_of_all(&mut admin);
    wait_for_renewal_of_all(&mut admin);
    for application in applications {
        println!("client: {:?}", application.kind);
        application.finish();
    }
    let left = "SELECT name FROM beehive_held_locks UNION ALL SELECT name FROM beehive_requests";
    assert_eq!(admin.rows(left), [""; 0]);
}

#[test]
#[ignore = "make test-upgrade"]
fn a_recall_stops_a_client_of_0_2_which_then_releases_its_lock() {
    let site = Site::start(Build::Current);
    let mut admin = site.db.connect();
    for kind in clients_of_0_2() {
        let name = kind.name();
        let mut client = Client::of_release(Build::V0_2, kind, &site.db);
        let ask = Ask {
            name: &name,
            mode: "exclusive",
            lease: LEASE,
            wait: None,
        };
        client.lock(HOLDER, ask);
        let token = client.held(HOLDER);
        client.lock(WAITER, ask);
        admin.gives(&format!("SELECT beehive_recall('{name}')"), "1");
        client.told_to_stop(HOLDER);
        client.reports_loss(HOLDER);
        assert!(client.held(WAITER) > token);
        client.leave(WAITER);
        let events = format!("SELECT event FROM beehive_events WHERE name = '{name}'");
        admin.gives(&events, "recall");
    }
}

#[test]
#[ignore = "make test-upgrade"]
fn a_client_that_is_newer_than_the_extension_says_what_to_run() {
    let site = Site::start(Build::V0_2);
    for kind in ClientKind::all() {
        let mut client = Client::start(kind, &site.db);
        let ask = Ask {
            name: "x",
            mode: "exclusive",
            lease: LEASE,
            wait: None,
        };
        client.lock(HOLDER, ask);
        client.process(HOLDER).mentions(UPDATE);
    }
    site.db.connect().gives("TABLE beehive_locks", "");
}

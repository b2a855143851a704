//! One set of scenarios for all the clients in `clients/`, and what only the command or a library
//! does.
//!
//! `BEEHIVE_CLIENTS=command,node` limits the scenarios to those clients.

mod command;
mod control;
mod crowds;
mod faults;
mod jobs;
mod libraries;
mod locking;
mod once;
mod pooler;
mod relay;

use std::time::Duration;
use std::{env, thread};

use beehive_tests::{Ask, ClientKind, Conn};

/// A client stops its work a quarter of the lease early, and that has to cover the delays of a
/// loaded machine.
const LEASE: Duration = Duration::from_secs(10);

/// An exclusive hold of the lock `x`, however long that takes.
const X: Ask = Ask {
    name: "x",
    mode: "exclusive",
    lease: LEASE,
    wait: None,
};

/// [`X`] with a lease that outlasts the test, so that only a release can free the lock.
const LONG_X: Ask = Ask {
    lease: Duration::from_secs(3600),
    ..X
};

fn chosen_clients() -> Vec<ClientKind> {
    let Ok(names) = env::var("BEEHIVE_CLIENTS") else {
        return ClientKind::all().collect();
    };
    let named = |name| ClientKind::all().find(|kind| kind.name() == name);
    let client = |name| named(name).unwrap_or_else(|| panic!("no client is called {name}"));
    names.split(',').map(client).collect()
}

/// Runs a scenario for all the clients at once, since each spends its time waiting for leases.
fn for_each_client(scenario: impl Fn(ClientKind) + Sync) {
    thread::scope(|scope| {
        for kind in chosen_clients() {
            let (thread, scenario) = (thread::Builder::new().name(kind.name()), &scenario);
            (thread.spawn_scoped(scope, move || scenario(kind))).expect("a thread");
        }
    });
}

fn for_each_library(scenario: fn(ClientKind)) {
    for_each_client(|kind| {
        if kind != ClientKind::Command {
            scenario(kind);
        }
    });
}

/// Waits until `count` holders are queued. A client's blocked call and its request count as one.
#[track_caller]
fn wait_for_queue(admin: &mut Conn, count: usize) {
    admin.wait_until(&format!(
        "SELECT count(DISTINCT (node, thread)) = {count} FROM beehive_requests"
    ));
}

/// Waits until the hold with this token has been renewed from now on.
#[track_caller]
fn wait_for_renewal(admin: &mut Conn, token: i64) {
    let now = admin.text("SELECT clock_timestamp()");
    admin.wait_until(&format!(
        "SELECT renewed_at > '{now}' FROM beehive_held_locks WHERE token = {token}"
    ));
}

#[track_caller]
fn assert_nothing_left(admin: &mut Conn) {
    let left = admin.rows(
        "SELECT name, state FROM beehive_locks WHERE state <> 'free'
         UNION ALL SELECT name, 'requested' FROM beehive_requests",
    );
    assert_eq!(left, [""; 0]);
}

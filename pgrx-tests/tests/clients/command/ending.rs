//! Timeouts, recalls, cancels and draining.

use beehive_tests::{Database, Process, Signal, signal};

use super::cron::{ATTEMPTS, LEAP_DAY, cron, once};
use super::start;
use crate::{assert_nothing_left, wait_for_queue, wait_for_renewal};

const HANGS: &str = "echo ready >&2; read -r _";
/// Ends only at the first line of input after SIGTERM.
const STOPS_SLOWLY: &str = "trap 'echo stopping; read -r _; exit 3' TERM; echo ready; read -r _";
const STATES: &str = "SELECT state FROM beehive_job_runs ORDER BY started_at";

#[test]
fn a_timeout_stops_the_program_and_frees_the_lock() {
    let database = Database::new();
    let said = start(&database, "run --timeout 300ms x", HANGS).exits_with(124);
    assert!(said.concat().contains("timeout of 300ms"), "{said:?}");
    assert_nothing_left(&mut database.connect());
    start(&database, "run --timeout 1h x", "exit 3").exits_with(3);
}

#[test]
fn a_recalled_lock_passes_on_only_once_the_program_has_stopped() {
    let database = Database::new();
    let mut admin = database.connect();
    // A quarter of this lease is longer than a test waits.
    let mut holder = start(&database, "run --lease 1h x", STOPS_SLOWLY);
    holder.expect("ready");
    let waiter = start(&database, "run --lease 1h x", "true");
    wait_for_queue(&mut admin, 1);
    admin.run("SELECT beehive_recall('x', reason => 'wrong input')");
    holder.expect("stopping");
    wait_for_queue(&mut admin, 1);
    holder.send("");
    let cause = holder.expect("beehive: stopped the command:");
    assert!(
        cause.contains("recalled") && cause.ends_with("wrong input"),
        "{cause}"
    );
    holder.exits_with(69);
    waiter.exits_with(0);
}

#[test]
fn a_cancelled_attempt_ends_once_its_program_has_and_is_not_retried() {
    let database = Database::new();
    let mut admin = database.connect();
    let mut host = once(&database, "--lease=1h", STOPS_SLOWLY);
    host.expect("ready");
    admin.run("SELECT beehive_job_cancel('backup', 'wrong input')");
    host.expect("stopping");
    assert_eq!(admin.int("SELECT count(*) FROM beehive_held_locks"), 1);
    host.send("");
    host.mentions("wrong input");
    host.exits_with(69);
    assert_eq!(admin.rows(STATES), ["cancelled"]);
    assert_nothing_left(&mut admin);
}

#[test]
fn an_attempt_that_times_out_has_failed_and_is_retried() {
    let database = Database::new();
    let options = "--lease=1h --timeout=200ms --max-attempts=2";
    once(&database, options, HANGS).exits_with(124);
    assert_eq!(database.connect().rows(STATES), ["failed", "failed"]);
}

#[test]
fn restarts_use_up_no_attempt() {
    let database = Database::new();
    for _ in 0..2 {
        let mut host = Process::start(cron(&database, "--max-attempts=1", LEAP_DAY, HANGS));
        host.expect("ready");
        signal(host.pid(), Signal::SIGTERM);
        host.mentions("was interrupted");
        host.exits_with(0);
    }
    once(&database, "--max-attempts=1", "true").exits_with(0);
    let states = database.connect().rows(STATES);
    assert_eq!(states, ["interrupted", "interrupted", "succeeded"]);
}

/// A host that has had SIGTERM during an attempt, which ends with the code that it is sent.
fn draining(database: &Database, drain: &str) -> Process {
    let script = "echo token $BEEHIVE_TOKEN; read -r code; exit $code";
    let mut host = Process::start(cron(database, drain, LEAP_DAY, script));
    host.expect("token");
    signal(host.pid(), Signal::SIGTERM);
    host
}

/// Two renewals are further apart than the delay with which a signal is passed on.
fn wait_for_two_renewals(database: &Database) {
    let mut admin = database.connect();
    let token = admin.int("SELECT token FROM beehive_held_locks");
    wait_for_renewal(&mut admin, token);
    wait_for_renewal(&mut admin, token);
}

#[test]
fn a_draining_attempt_is_renewed_and_ends_as_it_would_have() {
    for (code, attempt) in [("0", "1|succeeded|NULL"), ("4", "1|failed|exit code 4")] {
        let database = Database::new();
        let mut host = draining(&database, "--drain=1h --backoff=0s");
        wait_for_two_renewals(&database);
        host.send(code);
        host.exits_with(0);
        let attempts = database.connect().rows(ATTEMPTS);
        assert!(
            attempts.len() == 1 && attempts[0].starts_with(attempt),
            "{attempts:?}"
        );
    }
}

#[test]
fn a_drain_ends_with_its_time_or_a_second_sigterm() {
    let database = Database::new();
    draining(&database, "--drain=200ms").exits_with(0);
    let host = draining(&database, "--drain=1h");
    wait_for_two_renewals(&database);
    signal(host.pid(), Signal::SIGTERM);
    host.exits_with(0);
    assert_eq!(database.connect().rows(STATES), ["interrupted"; 2]);
}

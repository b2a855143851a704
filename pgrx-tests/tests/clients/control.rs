//! What a library does when an operator triggers, cancels or recalls, and when its host shuts down.

use beehive_tests::{Ask, Client, ClientKind, Conn, Database, PgBouncer};

use crate::{LONG_X, X, assert_nothing_left, for_each_library, wait_for_queue, wait_for_renewal};

/// Only a trigger starts a run of this schedule while a test lasts.
const RARELY: &str = "0 0 29 2 *";
/// In milliseconds. Nothing here may wait for a lease to end, or for its first renewal.
const HOUR: u128 = LONG_X.lease.as_millis();

const TRIGGER: &str = "SELECT beehive_job_trigger('report')";

/// Sends an order that serves the job `report`, and waits until the server knows of the job.
fn serve(client: &mut Client, admin: &mut Conn, order: &str) {
    client.process(0).send(&format!("{order} {RARELY}"));
    admin.wait_until("SELECT count(*) = 1 FROM beehive_schedules");
}

/// Waits until the attempts so far are in these states.
#[track_caller]
fn wait_for_states(admin: &mut Conn, states: &str) {
    admin.wait_until(&format!(
        "SELECT string_agg(state, ' ' ORDER BY started_at) = '{states}'
         FROM beehive_job_runs WHERE state <> 'triggered'"
    ));
}

#[test]
fn a_trigger_is_run() {
    for_each_library(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        serve(&mut client, &mut admin, &format!("job 1 report {HOUR} 0"));
        for states in ["succeeded", "succeeded succeeded"] {
            admin.run(TRIGGER);
            client.process(1).expect("ran 1 1");
            wait_for_states(&mut admin, states);
        }
        client.stop_serving(1);
        assert_nothing_left(&mut admin);
    });
}

fn trigger_and_cancel(kind: ClientKind, through: &Database, mut admin: Conn) {
    let mut client = Client::start(kind, through);
    serve(
        &mut client,
        &mut admin,
        &format!("slow 1 report {HOUR} none"),
    );
    for states in ["cancelled", "cancelled cancelled"] {
        admin.run(TRIGGER);
        assert_eq!(client.process(1).expect("ran 1"), "1");
        assert_eq!(admin.int("SELECT beehive_job_cancel('report', 'hung')"), 1);
        client.told_to_stop(1);
        wait_for_states(&mut admin, states);
        assert_eq!(admin.text("SELECT beehive_job_triggered()"), "{}");
    }
    client.stop_serving(1);
    assert!(!client.process(1).has_said("ran 1"));
    assert_nothing_left(&mut admin);
}

#[test]
fn a_cancel_stops_the_work_and_is_not_retried() {
    for_each_library(|kind| {
        let database = Database::new();
        trigger_and_cancel(kind, &database, database.connect());
    });
}

#[test]
fn a_trigger_and_a_cancel_get_through_a_pooler() {
    for_each_library(|kind| {
        let database = Database::new();
        let pooler = PgBouncer::start(&database, 1);
        trigger_and_cancel(kind, pooler.database(), database.connect());
    });
}

#[test]
fn an_attempt_that_times_out_fails_and_is_retried() {
    for_each_library(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        serve(
            &mut client,
            &mut admin,
            &format!("slow 1 report {HOUR} 500"),
        );
        admin.run(TRIGGER);
        for attempt in 1..=3 {
            client.process(1).expect(&format!("ran 1 {attempt}"));
            client.told_to_stop(1);
        }
        wait_for_states(&mut admin, "failed failed failed");
        client.stop_serving(1);
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn attempts_that_a_shutdown_stops_are_not_counted_and_another_host_finishes_the_run() {
    for_each_library(|kind| {
        let database = Database::new();
        let mut admin = database.connect();
        let [mut first, mut second] = [(); 2].map(|()| Client::start(kind, &database));
        // As many as a run has attempts.
        for id in 1..=3 {
            serve(
                &mut first,
                &mut admin,
                &format!("slow {id} report {HOUR} none"),
            );
            if id == 1 {
                admin.run(TRIGGER);
            }
            first.process(id).expect(&format!("ran {id}"));
            first.stop_serving(id);
            assert_nothing_left(&mut admin);
        }
        serve(&mut second, &mut admin, &format!("job 1 report {HOUR} 0"));
        wait_for_states(&mut admin, "interrupted interrupted interrupted succeeded");
        second.stop_serving(1);
    });
}

#[test]
fn a_recalled_lock_is_not_passed_on_before_the_block_has_been_left() {
    for_each_library(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        client.process(1).send(&format!("linger 1 x {HOUR}"));
        let recalled = client.held(1);
        // This hold's short lease keeps the client calling.
        client.lock(2, Ask { name: "y", ..X });
        let other = client.held(2);
        client.lock(3, LONG_X);
        wait_for_queue(&mut admin, 1);

        assert_eq!(
            admin.int("SELECT beehive_recall('x', reason => 'stuck')"),
            1
        );
        client.told_to_stop(1);
        for _ in 0..2 {
            wait_for_renewal(&mut admin, other);
        }
        let holder = admin.int("SELECT token FROM beehive_held_locks WHERE name = 'x'");
        assert_eq!(holder, recalled);

        client.finish_work(1);
        client.reports_loss(1);
        assert!(client.held(3) > recalled);
        client.leave(3);
        client.leave(2);
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn two_hundred_idle_jobs_have_no_thread_or_connection_each() {
    for_each_library(|kind| {
        let database = Database::new();
        let (mut driver, mut admin) = (kind.driver(&database), database.connect());
        driver.send(&format!("jobs 1 job- 200 {RARELY}"));
        let threads: u32 = driver.expect("serving 1").parse().unwrap();
        assert!(threads <= 4, "{threads} threads");
        admin.wait_until("SELECT count(*) = 200 FROM beehive_schedules");
        admin.run("SELECT beehive_job_trigger('job-137')");
        assert_eq!(driver.expect("ran 1"), "job-137");
        wait_for_states(&mut admin, "succeeded");
        admin.wait_until(
            "SELECT count(*) BETWEEN 1 AND 2 FROM pg_stat_activity WHERE datname = current_database()
             AND backend_type = 'client backend' AND pid <> pg_backend_pid()",
        );
        assert!(!driver.has_said("ran 1"));
    });
}

//! Scheduled jobs.

use beehive_tests::{Client, Conn, Database, Server, eventually};

use crate::relay::Relay;
use crate::{assert_nothing_left, for_each_client};

/// The attempts at the job's first run, once one has succeeded. A minute may end during the test,
/// and bring a second run.
fn first_run(admin: &mut Conn) -> Vec<String> {
    let first = "FROM beehive_job_runs
                 WHERE scheduled_at = (SELECT min(scheduled_at) FROM beehive_job_runs)";
    admin.wait_until(&format!("SELECT bool_or(state = 'succeeded') {first}"));
    admin.rows(&format!(
        "SELECT attempt, state, error LIKE '%planned failure%' {first} ORDER BY attempt"
    ))
}

#[test]
fn a_failed_attempt_is_recorded_with_its_error_and_tried_again() {
    for_each_client(|kind| {
        let database = Database::new();
        let (mut client, mut admin) = (Client::start(kind, &database), database.connect());
        client.serve_job(1, "report", 2);
        let attempts = first_run(&mut admin);
        assert_eq!(attempts, ["1|failed|t", "2|failed|t", "3|succeeded|NULL"]);
        client.process(1).expect("ran 1 3");
        client.stop_serving(1);
        assert_nothing_left(&mut admin);
    });
}

#[test]
fn a_schedule_that_starts_while_the_server_is_down_runs_once_it_is_up() {
    for_each_client(|kind| {
        let mut server = Server::builder().set("fsync", "off").start();
        let database = server.create_database("app");
        let relay = Relay::to(&database);
        server.stop();
        let mut client = Client::start(kind, &relay.database);
        client.serve_job(1, "report", 0);
        eventually("it has tried again", || relay.refusals() > 2);
        server.start();
        assert_eq!(first_run(&mut database.connect()), ["1|succeeded|NULL"]);
        client.stop_serving(1);
    });
}

#[test]
fn a_claim_whose_reply_is_lost_does_not_use_up_an_attempt() {
    for_each_client(|kind| {
        let database = Database::new();
        let relay = Relay::to(&database);
        let mut client = Client::start(kind, &relay.database);
        relay.lose_replies("beehive_job_claim", 1);
        client.serve_job(1, "report", 0);
        let mut attempts = first_run(&mut database.connect());
        // The client may give the attempt back, uncounted, and claim it again.
        attempts.retain(|attempt| !attempt.contains("|interrupted|"));
        assert_eq!(attempts.len(), 1, "{attempts:?}");
        assert_eq!(relay.lost_replies(), 1);
        client.stop_serving(1);
    });
}

//! A job's hold that is recalled by its timeout.

use beehive_tests::{Conn, Database, Locks, assert_mentions};
use serde_json::{Value, json};

/// Begins an attempt that has a timeout of 1.5 s, and returns its name and its token.
fn begin(conn: &mut Conn, job: &str, lease: &str) -> (String, i64) {
    let name = conn.text(&format!(
        "SELECT name FROM beehive_job_claim('{job}', '* * * * *', lease => '{lease}', catch_up => '1 h', timeout => '1.5 s')"
    ));
    let token = conn.int("SELECT token FROM beehive_held_locks");
    (name, token)
}

#[test]
fn heartbeats_keep_it_until_its_timeout_and_for_one_lease_more_at_most() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let (name, _) = begin(&mut a, "j", "1 s");
    a.wait_until("SELECT beehive_heartbeat() <> '{}'");
    b.sees(
        &name,
        "recalled_at - acquired_at, recalled_at <= now()",
        "00:00:01.5|t",
    );
    let error = a.fails(&format!("SELECT beehive_renew('{name}')"), "55000");
    assert_mentions(error.message(), &["timed out after 1.5 s"]);
    a.gives("SELECT beehive_heartbeat()", &format!("{{{name}}}"));
    b.sees(&name, "expires_at - recalled_at = lease", "t");
    a.wait_until("SELECT beehive_heartbeat() <> '{}' AND NOT EXISTS (TABLE beehive_held_locks)");
    a.gives(&format!("SELECT beehive_job_fail('{name}')"), "t");
    a.gives("SELECT beehive_heartbeat()", "{}");
}

#[test]
fn a_node_that_attends_is_told_of_it_and_a_finish_in_time_leaves_no_notice() {
    let db = Database::new();
    let mut a = db.node("a");
    let (name, token) = begin(&mut a, "j", "1 h");
    let attend = format!("CALL beehive_attend(held => '{{{token}}}')");
    let news: Value = a.text(&attend).parse().unwrap();
    assert_eq!(
        (&news["lost"], &news["next_in"]),
        (&json!([token]), &json!(1.0))
    );
    assert_eq!(
        news["reasons"],
        json!({token.to_string(): "timed out after 1.5 s"})
    );
    a.run(&format!("SELECT beehive_job_fail('{name}')"));

    let (name, _) = begin(&mut a, "quick", "1 h");
    a.run(&format!("SELECT beehive_job_finish('{name}')"));
    a.gives(
        "SELECT count(*) FROM beehive_private.entries WHERE lane = 5",
        "0",
    );
}

//! A holder's own calls do not take away what it still relies on.

use beehive_tests::{Database, Inspect, Locks, for_each};

#[test]
fn a_reentry_with_a_shorter_lease_does_not_shorten_the_hold() {
    let db = Database::new();
    let calls = [
        "SELECT beehive_acquire",
        "CALL beehive_lock",
        "SELECT beehive_request",
    ];
    for_each(&calls, |call| {
        let mut a = db.node("a");
        a.run("SELECT beehive_release('x'), beehive_acquire('x', lease => '1 hour')");
        let still_as_long = format!("expires_at >= '{}'", a.status("x", "expires_at"));
        a.run(&format!(
            "{call}('x', lease => '200 ms', if_held => 'reenter')"
        ));
        a.sees("x", &format!("hold_count, {still_as_long}"), "2|t");
        for next in ["unlock('x')", "renew('x')", "heartbeat()"] {
            a.run(&format!("SELECT beehive_{next}"));
            a.sees("x", &format!("hold_count, {still_as_long}"), "1|t");
        }
    });
}

#[test]
fn a_reentry_with_a_longer_lease_prolongs_the_hold() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_acquire('x', lease => '1 min')");
    a.run("SELECT beehive_acquire('x', lease => '1 hour', if_held => 'reenter')");
    a.sees("x", "expires_at > now() + '50 min'", "t");
}

#[test]
fn a_guarded_transaction_may_give_up_its_own_running_job() {
    let calls = [
        "beehive_release_node()",
        "beehive_release('job')",
        "beehive_unlock('job')",
        "beehive_job_finish('job')",
        "beehive_force_unlock('job')",
    ];
    let db = Database::new();
    db.connect().run("CREATE TABLE work ()");
    for_each(&calls, |call| {
        let mut a = db.node("a");
        a.run("TRUNCATE work; SELECT beehive_force_unlock('job')");
        a.gives(
            "SELECT beehive_job_start('job', permanent => true, lease => '1 hour')",
            "job",
        );
        a.run(&format!(
            "BEGIN; SELECT beehive_guard('job'); INSERT INTO work DEFAULT VALUES; SELECT {call}; COMMIT"
        ));
        a.gives("SELECT count(*) FROM work", "1");
    });
}

#[test]
fn the_guard_is_checked_again_if_giving_up_the_job_is_rolled_back() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_job_start('job', permanent => true, lease => '1 hour')");
    a.run("BEGIN; SELECT beehive_guard('job'); SAVEPOINT s; SELECT beehive_release_node(); ROLLBACK TO s");
    db.connect()
        .gives("SELECT beehive_force_unlock('job')", "1");
    a.fails("COMMIT", "55000");
}

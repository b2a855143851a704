//! Leases across the update: the grace, and steps of the wall clock.

use beehive_tests::{Build, Database, FakeClock, Inspect, Locks};

use crate::{Site, UPDATE};

const HOUR: i64 = 3600;
const LEASE: &str = "400 ms";

/// Keeps a holder from renewing for longer than its lease, by an update that is slow to commit.
fn assert_grace_counts_from_the_commit(db: &Database, in_the_update: &str) {
    let (mut admin, mut rival) = (db.connect(), db.node("rival"));
    admin.run(&format!("BEGIN; {UPDATE}; {in_the_update}"));
    admin.outlast(LEASE);
    let before_commit = admin.now();
    admin.run("COMMIT");
    rival.run("SELECT beehive_acquire('x')");
    let is_after_grace = format!("acquired_at >= timestamptz '{before_commit}' + '{LEASE}'");
    rival.sees("x", &is_after_grace, "t");
}

#[test]
#[ignore = "make test-upgrade"]
fn each_database_gets_a_grace_from_its_own_update() {
    let site = Site::start(Build::V0_2);
    let databases = [site.db.clone(), site.server.create_database("later")];
    let take = format!("SELECT beehive_acquire('x', lease => '{LEASE}')");
    let mut holders = databases.each_ref().map(|db| db.node("holder"));
    for holder in &mut holders {
        holder.run(&take);
    }
    site.files.install(Build::Current);
    let in_the_update = ["", "SELECT * FROM beehive_locks"];
    for ((db, holder), calls) in databases.iter().zip(&mut holders).zip(in_the_update) {
        holder.run("SELECT beehive_renew('x')");
        assert_grace_counts_from_the_commit(db, calls);
    }
}

#[test]
#[ignore = "make test-upgrade"]
fn a_step_forwards_before_the_update_expires_nothing() {
    let clock = FakeClock::new();
    let mut site = Site::start_with(Build::V0_2, |server| server.clock(&clock));
    let mut holder = site.db.node("holder");
    holder.run(
        "SELECT beehive_acquire('x', lease => '20 min');
         SELECT beehive_request('x', 'waiter', lease => '20 min');
         SELECT beehive_job_start('job', retention => '20 min')",
    );
    clock.step(HOUR);
    site.update();

    let mut rival = site.db.node("rival");
    assert!(!rival.tries("x"));
    assert!(rival.is("SELECT beehive_job_start('job') IS NULL"));
    assert_eq!([rival.holders("x"), rival.queue("x")], ["holder", "waiter"]);
    let has_its_lease = "expires_at - now() BETWEEN '18 min' AND '20 min'";
    rival.sees("x", has_its_lease, "t");
}

#[test]
#[ignore = "make test-upgrade"]
fn a_step_backwards_before_the_update_prolongs_nothing_and_tokens_still_rise() {
    let clock = FakeClock::new();
    let mut site = Site::start_with(Build::V0_2, |server| server.clock(&clock));
    let take = format!("SELECT beehive_acquire('x', lease => '{LEASE}')");
    let token = site.db.node("holder").int(&take);
    clock.step(-HOUR);
    site.update();

    let take = "SELECT beehive_acquire('x', wait => '30 s')";
    assert!(site.db.node("rival").int(take) > token);
}

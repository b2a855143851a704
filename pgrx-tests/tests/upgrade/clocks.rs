//! Leases across the update: the grace, and steps of the wall clock.

use beehive_tests::{Build, Database, FakeClock, Inspect, Locks, OldLibrary};

use crate::{Site, UPDATE, kept_and_replaced};

const HOUR: i64 = 3600;
const LEASE: &str = "400 ms";

/// Keeps a holder from renewing for longer than its lease, by an update that is slow to commit.
fn assert_grace_counts_from_the_commit(db: &Database) {
    let (mut admin, mut rival) = (db.connect(), db.node("rival"));
    admin.run(&format!("BEGIN; {UPDATE}"));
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
    kept_and_replaced(|old_library| {
        let site = Site::start(Build::Released);
        let databases = [site.db.clone(), site.server.create_database("later")];
        let take = format!("SELECT beehive_acquire('x', lease => '{LEASE}')");
        let mut holders = databases.each_ref().map(|db| db.node("holder"));
        for holder in &mut holders {
            holder.run(&take);
        }
        site.files.upgrade(old_library);
        for (db, holder) in databases.iter().zip(&mut holders) {
            holder.run("SELECT beehive_renew('x')");
            assert_grace_counts_from_the_commit(db);
        }
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn a_step_forwards_before_the_update_expires_nothing() {
    let clock = FakeClock::new();
    let site = Site::start_with(Build::Released, |server| server.clock(&clock));
    let mut holder = site.db.node("holder");
    holder.run(
        "SELECT beehive_acquire('x', lease => '20 min');
         SELECT beehive_request('x', 'waiter', lease => '20 min');
         SELECT beehive_job_start('job', retention => '20 min')",
    );
    clock.step(HOUR);
    site.update(OldLibrary::Kept);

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
    let site = Site::start_with(Build::Released, |server| server.clock(&clock));
    let take = format!("SELECT beehive_acquire('x', lease => '{LEASE}')");
    let token = site.db.node("holder").int(&take);
    clock.step(-HOUR);
    site.update(OldLibrary::Kept);

    let take = "SELECT beehive_acquire('x', wait => '30 s')";
    assert!(site.db.node("rival").int(take) > token);
}

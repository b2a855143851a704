//! Calls and transactions that are under way in 0.1.0 when the update comes.

use beehive_tests::{Build, Inspect, Locks, OldLibrary, Replication, enqueue};

use crate::{MISMATCH, Site, UPDATE, kept_and_replaced};

const GUARDED_WRITE: &str = "BEGIN; SELECT beehive_guard('x'); INSERT INTO work DEFAULT VALUES";
const WRITES: &str = "SELECT count(*) FROM work";

#[test]
#[ignore = "make test-upgrade"]
fn a_blocked_call_fails_and_can_be_retried() {
    kept_and_replaced(|old_library| {
        let site = Site::start(Build::Released);
        let mut holder = site.db.node("holder");
        holder.takes("x");
        holder.run("SELECT beehive_request('x', 'awaits')");
        let calls = [
            ("awaits", "SELECT beehive_await('x')"),
            ("function", "SELECT beehive_acquire('x')"),
            ("procedure", "CALL beehive_lock('x')"),
        ];
        let blocked = calls.map(|(node, call)| site.db.node(node).block(call));
        let watcher = site.db.connect();
        let watcher = watcher.block("SELECT beehive_watch('x', beehive_token('x', 'holder'))");
        site.update(old_library);

        watcher.fails(MISMATCH);
        let conns = blocked.map(|call| call.fails(MISMATCH).0);
        assert_eq!(
            [holder.holders("x"), holder.queue("x")],
            ["holder", "awaits"]
        );
        holder.run("SELECT beehive_unlock('x')");
        for (mut conn, (node, call)) in conns.into_iter().zip(calls) {
            conn.run(call);
            assert_eq!(holder.holders("x"), node);
            conn.run("SELECT beehive_unlock('x')");
        }
    });
}

/// The old library's waiter is woken by nobody, and finds the lock free when it next looks.
#[test]
#[ignore = "make test-upgrade"]
fn a_blocked_call_is_not_granted_a_lock_that_the_new_library_frees() {
    let site = Site::start(Build::Released);
    let mut holder = site.db.node("holder");
    holder.takes("x");
    let waiter = enqueue(&site.db, "waiter", "SELECT beehive_acquire('x')");
    site.files.upgrade(OldLibrary::Kept);
    holder.run(&format!("{UPDATE}; SELECT beehive_unlock('x')"));
    waiter.fails(MISMATCH);
    assert_eq!(holder.holders("x"), "");
}

#[test]
#[ignore = "make test-upgrade"]
fn a_transaction_guarded_before_the_update_fails_and_can_be_retried() {
    kept_and_replaced(|old_library| {
        let site = Site::start(Build::Released);
        let mut writer = site.db.node("writer");
        writer.run("CREATE TABLE work ()");
        writer.takes("x");
        writer.run(GUARDED_WRITE);
        site.update(old_library);

        writer.fails("COMMIT", MISMATCH);
        assert_eq!(writer.int(WRITES), 0);
        writer.run(&format!("{GUARDED_WRITE}; COMMIT"));
        assert_eq!(writer.int(WRITES), 1);

        // Both libraries now hook the end of this connection's transactions.
        writer.run(GUARDED_WRITE);
        site.db.connect().run("SELECT beehive_force_unlock('x')");
        writer.fails("COMMIT", "55000");
    });
}

/// A commit that waits for its standby has passed the guard's check, but is not yet visible.
#[test]
#[ignore = "make test-upgrade"]
fn the_update_waits_for_a_guarded_commit() {
    kept_and_replaced(|old_library| {
        let site = Site::start(Build::Released);
        let mut standby = site.server.standby(Replication::Synchronous);
        let mut writer = site.db.node("writer");
        writer.run("CREATE TABLE work (); SELECT beehive_acquire('x', lease => '1 ms')");
        writer.run(GUARDED_WRITE);
        standby.stop();
        let commit = writer.block("COMMIT");

        site.files.upgrade(old_library);
        let mut rival = site.db.node("rival");
        rival.run("SET synchronous_commit = local");
        let update = rival.spawn(UPDATE);
        let mut observer = site.db.connect();
        observer.outlast("500 ms");
        assert!(!update.is_finished(), "{:?}", update.outcome().1);

        standby.start();
        let (mut rival, outcome) = update.outcome();
        outcome.expect("the update succeeds");
        rival.run("SELECT beehive_acquire('x')");
        assert_eq!(rival.int(WRITES), 1);
        commit.outcome().1.expect("the guarded commit succeeds");
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn an_update_behind_an_open_transaction_lets_renewals_pass() {
    kept_and_replaced(|old_library| {
        let site = Site::start(Build::Released);
        let (mut holder, mut slow) = (site.db.node("holder"), site.db.node("slow"));
        holder.takes("x");
        slow.run("BEGIN; SELECT beehive_acquire('y')");
        site.files.upgrade(old_library);
        let update = site.db.connect().block(UPDATE);

        // Behind an update that kept its place in the queue, the first would never return.
        holder.run("SET statement_timeout = '30 s'");
        for _ in 0..5 {
            holder.run("SELECT beehive_renew('x')");
            holder.outlast("50 ms");
        }
        assert!(!update.is_finished());
        slow.run("COMMIT");
        update.outcome().1.expect("the update succeeds");
        assert_eq!([slow.holders("x"), slow.holders("y")], ["holder", "slow"]);
    });
}

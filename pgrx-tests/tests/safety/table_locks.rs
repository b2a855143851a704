//! Commands that lock beehive's tables. While one waits for its lock, PostgreSQL queues every later
//! call behind it, so one open transaction in its way could stop the whole service.

use std::process::Stdio;

use beehive_tests::{Conn, Database, Inspect, Locks, Pending, together, user};

use crate::support::{ENTRIES, assert_taken_no_sooner};

const VACUUM_FULL: &str = "VACUUM FULL beehive_private.entries";

/// Commands, each with a call that has to queue behind it. The call gives true.
const COMMANDS_AND_CALLS: &[(&str, &str)] = &[
    (VACUUM_FULL, "SELECT beehive_try_acquire('new')"),
    (VACUUM_FULL, "SELECT beehive_report() ? 'locks'"),
    (VACUUM_FULL, "SELECT beehive_is_held('held')"),
    (
        "REINDEX TABLE beehive_private.entries",
        "SELECT beehive_renew('held') > now()",
    ),
    (
        "BEGIN; LOCK TABLE beehive_private.entries; COMMIT",
        "SELECT beehive_heartbeat() = '{}'",
    ),
    (
        "ALTER TABLE beehive_private.entries OWNER TO postgres",
        "SELECT beehive_release('held')",
    ),
];

fn with_deadlock_timeout(mut conn: Conn, timeout: &str) -> Conn {
    conn.run(&format!("SET deadlock_timeout = '{timeout}'"));
    conn
}

/// Node `b`, which holds `held`, and cancels a queued command soon.
fn impatient_holder(db: &Database) -> Conn {
    let mut b = with_deadlock_timeout(db.node("b"), "50 ms");
    b.takes("held");
    b
}

/// A connection that has taken a lock with this lease, and then sends nothing more.
fn frozen(db: &Database, lease: &str) -> Conn {
    let mut a = db.node("a");
    a.run(&format!(
        "BEGIN; SELECT beehive_acquire('frozen', lease => '{lease}')"
    ));
    a
}

#[track_caller]
fn assert_cancelled(db: &Database, command: Pending) {
    command.fails("57014");
    let log = db.log();
    let is_ours = |line: &String| line.starts_with("LOG:") && line.contains("cancel");
    assert!(log.iter().any(is_ours), "{log:#?}");
}

#[test]
fn a_transaction_frozen_past_its_lease_is_evicted_and_the_command_runs() {
    together(COMMANDS_AND_CALLS.len(), |index| {
        let ((command, call), db) = (COMMANDS_AND_CALLS[index], Database::new());
        let mut b = with_deadlock_timeout(impatient_holder(&db), "10 min");
        let mut a = frozen(&db, "100 ms");
        let queued = db.connect().block(command);
        assert!(b.is(call), "{call}");
        queued.outcome().1.expect(command);
        assert!(a.try_rows("COMMIT").is_err());
        b.gives("SELECT event FROM beehive_events", "eviction");
    });
}

#[test]
fn a_transaction_within_its_lease_is_left_alone_and_the_command_is_cancelled() {
    together(COMMANDS_AND_CALLS.len(), |index| {
        let ((command, call), db) = (COMMANDS_AND_CALLS[index], Database::new());
        let mut b = impatient_holder(&db);
        let mut a = frozen(&db, "1 ms");
        a.run("SELECT beehive_acquire('longest', lease => '1 hour')");
        let queued = db.connect().block(command);
        assert!(b.is(call), "{call}");
        assert_cancelled(&db, queued);
        a.run("COMMIT");
    });
}

#[test]
fn with_eviction_turned_off_the_command_is_cancelled() {
    let db = Database::new();
    let mut b = impatient_holder(&db);
    b.run("SET beehive.evict_stalled = off");
    let mut a = frozen(&db, "1 ms");
    let queued = db.connect().block(VACUUM_FULL);
    b.takes("new");
    assert_cancelled(&db, queued);
    a.run("COMMIT");
}

#[test]
fn a_command_queued_behind_a_long_dump_is_cancelled() {
    let db = Database::new();
    let mut b = impatient_holder(&db);
    b.run("CREATE TABLE large AS SELECT repeat('-', 100) FROM generate_series(1, 10000)");
    // Nobody reads its output yet, so it stops when the pipe is full.
    let dump = db
        .program("pg_dump")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    b.wait_until(&format!(
        "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
                        WHERE relation = '{ENTRIES}'::regclass AND datname = current_database()
                          AND application_name = 'pg_dump')"
    ));
    let queued = db.connect().block(VACUUM_FULL);
    b.run("SELECT beehive_renew('held')");
    assert_cancelled(&db, queued);
    assert!(dump.wait_with_output().unwrap().status.success());
}

#[test]
fn an_ordinary_role_gets_past_a_superusers_command_on_any_table_that_it_needs() {
    let tables = ["entries", "events", "grants"];
    together(tables.len(), |index| {
        let (db, table) = (
            Database::new(),
            format!("beehive_private.{}", tables[index]),
        );
        db.node("a").takes_and_outlives("x");
        let (mut reader, mut b) = (db.connect(), user(&db, "app", "b"));
        reader.run(&format!("BEGIN; TABLE {table}"));
        let queued = db.connect().block(&format!("VACUUM FULL {table}"));
        b.run("SELECT beehive_acquire('x')");
        assert_cancelled(&db, queued);
        reader.run("COMMIT");
    });
}

#[test]
fn a_holder_renews_although_the_command_is_queued_behind_a_caller_that_waits_for_it() {
    let db = Database::new();
    let mut b = impatient_holder(&db);
    let waiter = db
        .node("a")
        .block("SELECT beehive_acquire_all('{first,held}')");
    let queued = db.connect().block(VACUUM_FULL);
    b.run("SELECT beehive_renew('held')");
    assert_cancelled(&db, queued);
    b.run("SELECT beehive_unlock('held')");
    assert_eq!(waiter.text(), "t");
}

/// The rival's open transaction has its lock on the table already, so it is not queued.
#[test]
fn nothing_expires_while_a_renewal_is_blocked_on_the_table() {
    // A loaded machine may need a longer lease to get the renewal sent on time.
    let was_shown = ["1 s", "5 s", "25 s"].iter().any(|lease| {
        let db = Database::new();
        let (mut holder, mut clock) = (with_deadlock_timeout(db.node("b"), "10 min"), db.connect());
        let mut rival = frozen(&db, "1 hour");
        holder.run(&format!("SELECT beehive_acquire('x', lease => '{lease}')"));
        let expiry = holder.status("x", "expires_at");
        let queued = db.connect().block(VACUUM_FULL);
        let renewal = holder.block("SELECT beehive_renew('x', lease => '1 hour') > now()");
        if clock.is(&format!("SELECT clock_timestamp() >= '{expiry}'")) {
            return false;
        }
        clock.run(&format!("SELECT pg_sleep_until('{expiry}'), pg_sleep(0.1)"));
        assert!(!rival.tries("x"));
        rival.run("COMMIT");
        queued.outcome().1.unwrap();
        assert_eq!(renewal.text(), "t");
        true
    });
    assert!(was_shown);
}

#[test]
fn a_command_that_has_its_lock_is_waited_for_and_holds_then_get_the_grace_of_an_outage() {
    let db = Database::new();
    let (b, mut admin) = (impatient_holder(&db), db.connect());
    db.node("a")
        .run("SELECT beehive_acquire('x', lease => '700 ms')");
    admin.run(&format!("BEGIN; LOCK TABLE {ENTRIES}"));
    let call = b.block("SELECT beehive_renew('held') > now()");
    admin.outlast("1 s");
    let reopened = admin.text("SELECT clock_timestamp(); COMMIT");
    assert_eq!(call.text(), "t");
    assert_taken_no_sooner(&db, &reopened, "700 ms");
}

#[test]
fn a_call_blocked_on_the_table_obeys_its_timeouts() {
    let db = Database::new();
    let (mut b, mut admin) = (impatient_holder(&db), db.connect());
    admin.run(&format!("BEGIN; LOCK TABLE {ENTRIES}"));
    for (timeout, sqlstate) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
        let call = format!("SET LOCAL {timeout} = '200 ms'; SELECT beehive_renew('held')");
        b.fails(&call, sqlstate);
    }
    admin.run("COMMIT");
    // Calls that have given up no longer keep anything from expiring.
    db.node("a")
        .run("SELECT beehive_acquire('x', lease => '1 ms')");
    assert!(b.is("SELECT beehive_acquire('x', wait => '30 s') IS NOT NULL"));
}

#[test]
fn a_locked_table_of_events_holds_up_only_the_calls_that_record_one() {
    let db = Database::new();
    let (mut admin, mut a) = (db.connect(), db.node("a"));
    db.node("late").takes_and_outlives("x");
    admin.run("BEGIN; LOCK TABLE beehive_private.events");
    // A connection's first write also takes a step of the cleanup.
    a.run("SET lock_timeout = '10 s'");
    a.takes("other");

    let takeover = db.node("b").block("SELECT beehive_try_acquire('x')");
    let heartbeat = db.node("late").block("SELECT beehive_heartbeat()");
    a.run("SELECT beehive_renew('other'), beehive_heartbeat(), beehive_unlock('other')");
    admin.run("COMMIT");
    assert_eq!([takeover.text(), heartbeat.text()], ["t", "{x}"]);
    a.gives("SELECT node, by_node FROM beehive_events", "late|b");
}

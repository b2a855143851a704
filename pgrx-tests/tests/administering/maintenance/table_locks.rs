//! Commands that lock beehive's tables. While one waits for its lock, PostgreSQL queues every later
//! call behind it, and beehive cancels none of them.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use beehive_tests::{
    Conn, Database, Inspect, Locks, Pending, assert_taken_no_sooner, together, user,
};

use super::ENTRIES;

const VACUUM_FULL: &str = "VACUUM FULL beehive_private.entries";

/// Commands, each with a call that has to queue behind it. The call gives true.
const COMMANDS_AND_CALLS: &[(&str, &str)] = &[
    (VACUUM_FULL, "SELECT beehive_try_acquire('new')"),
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

/// Node `b`, which holds `held`, and looks for deadlocks soon.
fn holder(db: &Database) -> Conn {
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

/// Checks that both still wait long after `deadlock_timeout`, and succeed once `blocker` commits.
#[track_caller]
fn assert_both_wait_for(mut blocker: Conn, command: Pending, call: Pending) -> Conn {
    blocker.outlast("300 ms");
    assert!(!command.is_finished() && !call.is_finished());
    blocker.run("COMMIT");
    command.outcome().1.unwrap();
    let (caller, answer) = call.finish();
    assert_eq!(answer, "t");
    caller
}

#[test]
fn a_transaction_frozen_past_its_lease_is_evicted_and_the_command_runs() {
    together(COMMANDS_AND_CALLS.len(), |index| {
        let ((command, call), db) = (COMMANDS_AND_CALLS[index], Database::new());
        let mut b = with_deadlock_timeout(holder(&db), "10 min");
        let mut a = frozen(&db, "100 ms");
        let queued = db.connect().block(command);
        assert!(b.is(call), "{call}");
        queued.outcome().1.expect(command);
        assert!(a.try_rows("COMMIT").is_err());
        b.gives("SELECT event FROM beehive_events", "eviction");
    });
}

#[test]
fn a_transaction_within_its_lease_is_left_alone_and_the_call_queues() {
    together(COMMANDS_AND_CALLS.len(), |index| {
        let ((command, call), db) = (COMMANDS_AND_CALLS[index], Database::new());
        let b = holder(&db);
        let mut a = frozen(&db, "1 ms");
        a.run("SELECT beehive_acquire('longest', lease => '1 hour')");
        let queued = db.connect().block(command);
        assert_both_wait_for(a, queued, b.block(call));
    });
}

#[test]
fn only_a_caller_that_may_take_locks_evicts() {
    let db = Database::new();
    let [nobody, monitor] = ["nobody", "monitor"].map(|stem| db.create_role(stem));
    db.connect()
        .run(&format!("SELECT beehive_grant('{monitor}', 'monitor')"));
    let mut unwilling = holder(&db);
    unwilling.run("SET beehive.evict_stalled = off");
    let (mut a, mut clock) = (frozen(&db, "1 ms"), db.connect());
    let queued = db.connect().block(VACUUM_FULL);

    db.connect_as(&nobody)
        .fails("SELECT beehive_try_acquire('new')", "42501");
    let calls = [
        db.connect_as(&monitor)
            .block("SELECT beehive_report() ? 'locks'"),
        unwilling.block("SELECT beehive_try_acquire('new')"),
    ];
    clock.outlast("300 ms");
    a.run("COMMIT");
    queued.outcome().1.unwrap();
    assert_eq!(calls.map(Pending::text), ["t", "t"]);
}

#[test]
fn a_role_with_no_level_harms_no_command_on_the_table_of_levels() {
    let db = Database::new();
    let nobody = db.connect_as(&db.create_role("nobody"));
    let mut reader = db.connect();
    reader.run("BEGIN; TABLE beehive_private.grants");
    let queued = db.connect().block("VACUUM FULL beehive_private.grants");
    let call = nobody.block("SELECT beehive_try_acquire('x')");
    reader.outlast("1.3 s");
    reader.run("COMMIT");
    queued.outcome().1.unwrap();
    call.fails("42501");
}

#[test]
fn a_command_queued_behind_a_long_dump_runs_after_it() {
    let db = Database::new();
    let mut b = holder(&db);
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
    let renewal = b.block("SELECT beehive_renew('held') > now()");
    db.connect().wait_until(&format!(
        "SELECT pg_blocking_pids({}) = '{{{}}}'",
        renewal.pid(),
        queued.pid()
    ));
    assert!(dump.wait_with_output().unwrap().status.success());
    queued.outcome().1.unwrap();
    assert_eq!(renewal.text(), "t");
}

#[test]
fn a_call_waits_for_a_command_on_any_table_that_it_needs() {
    let tables = ["entries", "events", "grants"];
    together(tables.len(), |index| {
        let (db, table) = (
            Database::new(),
            format!("beehive_private.{}", tables[index]),
        );
        db.node("a").takes_and_outlives("x");
        let (mut reader, b) = (db.connect(), user(&db, "app", "b"));
        reader.run(&format!("BEGIN; TABLE {table}"));
        let queued = db.connect().block(&format!("VACUUM FULL {table}"));
        assert_both_wait_for(reader, queued, b.block("SELECT beehive_acquire('x') > 0"));
    });
}

/// The holder waits for the command, the command for the waiter, and the waiter for the holder.
#[test]
fn a_waiter_that_keeps_the_holder_behind_a_command_gives_up() {
    let waits = [
        "SELECT beehive_acquire_all('{first,held}')",
        "SELECT beehive_acquire('first'), beehive_watch('held', beehive_token('held', 'b'))",
        "SELECT beehive_acquire('first'), beehive_job_start('held', retries => -1, retry_delay => '20 ms')",
    ];
    together(waits.len(), |index| {
        let db = Database::new();
        let mut b = holder(&db);
        let waiter = with_deadlock_timeout(db.node("a"), "50 ms").block(waits[index]);
        let queued = db.connect().block(VACUUM_FULL);
        b.run("SELECT beehive_unlock('held')");
        waiter.fails("40P01");
        queued.outcome().1.unwrap();
    });
}

/// The command has the table or is queued for it, and will wait for an index that the reader has.
#[test]
fn a_call_after_a_read_in_its_transaction_gives_way_to_reindex() {
    const REINDEX: &str = "REINDEX TABLE beehive_private.job_runs";
    const CLAIM: &str = "SELECT beehive_job_claim('job', '@daily')";
    together(2, |is_queued| {
        let db = Database::new();
        let (mut reader, mut writer) = (with_deadlock_timeout(db.node("a"), "1 h"), db.connect());
        reader.run("BEGIN; TABLE beehive_job_runs");
        if is_queued == 1 {
            writer.run("BEGIN; LOCK beehive_private.job_runs IN ROW EXCLUSIVE MODE");
        }
        let command = db.connect().block(REINDEX);
        let call = match is_queued {
            1 => reader.block(CLAIM),
            _ => reader.spawn(CLAIM),
        };
        drop(writer);
        call.fails("40P01");
        command.outcome().1.unwrap();
    });
}

/// The taker waits for the command under the lock's mutex, which the command's blocker then wants.
#[test]
fn a_circle_through_a_mutex_and_a_queued_command_ends_with_no_error() {
    let db = Database::new();
    db.node("late").takes_and_outlives("x");
    let mut reader = with_deadlock_timeout(db.node("reader"), "50 ms");
    reader.run("BEGIN; TABLE beehive_private.events");
    let queued = db.connect().block("VACUUM FULL beehive_private.events");
    let taker = db.node("b").block("SELECT beehive_try_acquire('x')");
    reader.run("SELECT beehive_describe('x')");
    assert_eq!(taker.text(), "t");
    reader.run("COMMIT");
    queued.outcome().1.unwrap();
}

#[test]
fn drop_extension_succeeds_under_load() {
    const CALLS: [&str; 4] = [
        "SELECT beehive_try_acquire('x', lease => '1 ms')",
        "SELECT beehive_try_acquire(gen_random_uuid()::text), beehive_heartbeat()",
        "SELECT beehive_job_finish(name) FROM beehive_job_claim(gen_random_uuid()::text, '* * * * * *')",
        "SELECT (SELECT count(*) FROM beehive_locks), (SELECT count(*) FROM beehive_job_runs)",
    ];
    let (db, is_over) = (Database::new(), AtomicBool::new(false));
    let outcomes = together(CALLS.len() + 1, |index| {
        let mut conn = db.connect();
        if let Some(call) = CALLS.get(index) {
            while !is_over.load(SeqCst) {
                let _ = conn.try_rows(call);
            }
            return Ok(());
        }
        // The server ends whichever member of a deadlock looks for it first.
        conn.run("SET deadlock_timeout = '10 ms'");
        let outcome = (0..15).try_for_each(|_| {
            conn.wait_until("SELECT count(*) > 5 FROM beehive_locks");
            conn.try_rows("DROP EXTENSION beehive; CREATE EXTENSION beehive")
                .map(drop)
        });
        is_over.store(true, SeqCst);
        outcome
    });
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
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
    let (b, mut admin) = (holder(&db), db.connect());
    db.node("a")
        .run("SELECT beehive_acquire('x', lease => '700 ms')");
    admin.run(&format!("BEGIN; LOCK TABLE {ENTRIES}"));
    let call = b.block("SELECT beehive_renew('held') > now()");
    admin.outlast("1 s");
    let reopened = admin.text("SELECT clock_timestamp(); COMMIT");
    assert_eq!(call.text(), "t");
    assert_taken_no_sooner(&db, &format!("timestamptz '{reopened}' + '700 ms'"));
}

#[test]
fn a_call_blocked_on_the_table_obeys_its_timeouts() {
    let db = Database::new();
    let (mut b, mut admin) = (holder(&db), db.connect());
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

//! PostgreSQL reports a commit as a success if its wait for the synchronous standby is cancelled.
//! The standby may have been promoted by then, so no client may act on such a commit of a lock.

use std::thread;

use beehive_tests::checkout::path;
use beehive_tests::postgres::Error;
use beehive_tests::postgres::error::Severity;
use beehive_tests::{
    Conn, Database, Inspect, Locks, Pending, Psql, Replication, Server, for_each, output_of, start,
};

/// A primary whose synchronous standby is down.
struct CutOff {
    primary: Server,
    standby: Server,
    db: Database,
}

impl CutOff {
    /// Runs `sql` as node `a` while the standby is still there.
    fn after(sql: &str) -> Self {
        let (primary, db) = start(Server::builder());
        let mut standby = primary.standby(Replication::Synchronous);
        db.node("a").run(&format!("CREATE TABLE work (); {sql}"));
        standby.stop();
        Self {
            primary,
            standby,
            db,
        }
    }

    fn wait_for_commit_of(&self, pid: i32) {
        self.db.connect().wait_until(&format!(
            "SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = {pid}"
        ));
    }

    /// Sends `sql` as node `a`, and returns once its commit waits for the standby.
    #[track_caller]
    fn commit(&self, sql: &str) -> Pending {
        let call = self.db.node("a").block(sql);
        self.wait_for_commit_of(call.pid());
        call
    }

    fn cancel(&self, pid: i32) {
        assert!((self.db.connect()).is(&format!("SELECT pg_cancel_backend({pid})")));
    }

    /// Leaves `sql` committed on the primary alone.
    fn commit_unconfirmed(&self, sql: &str) {
        let call = self.commit(sql);
        self.cancel(call.pid());
        let _ = call.outcome();
    }

    /// Checks that `a` is told that it holds `x` only once the standby is back.
    #[track_caller]
    fn assert_held_only_when_confirmed(&mut self) {
        let mut a = self.db.node("a");
        a.gives("SELECT beehive_is_held('x'), beehive_token('x')", "f|NULL");
        assert!(!self.db.node("b").tries("x"));
        self.standby.start();
        a.wait_until("SELECT beehive_is_held('x') AND beehive_token('x') > 0");
    }
}

#[track_caller]
fn assert_told_and_closed<T: std::fmt::Debug>(mut conn: Conn, outcome: Result<T, Error>) {
    let error = outcome.expect_err("the client must not see a success");
    // This driver drops the error if it reads the end of the connection along with it.
    if !error.is_closed() {
        let error = error.as_db_error().unwrap_or_else(|| panic!("{error:?}"));
        assert_eq!(error.code().code(), "08007", "{error}");
        assert_eq!(error.parsed_severity(), Some(Severity::Fatal));
    }
    assert!(conn.try_rows("SELECT 1").is_err());
}

/// Each call in [`CALLS`] has a lock of its own.
const HOLDS: &str = "
    SELECT beehive_acquire_all('{renewed,retaken,unlocked,released,forced,guarded}'),
           beehive_acquire('left', 'leaver'), beehive_acquire('beaten', 'beater'),
           beehive_request('awaited'), beehive_job_start('finished', permanent => true)";

const CALLS: &[&str] = &[
    "SELECT beehive_try_acquire('new')",
    "SELECT beehive_try_acquire('retaken')",
    "SELECT beehive_renew('renewed')",
    "SELECT beehive_heartbeat('beater')",
    "SELECT beehive_acquire('kept', keep_alive => true)",
    "CALL beehive_lock('called')",
    "SELECT beehive_acquire_all('{one,two}')",
    "SELECT * FROM beehive_acquire_any('{any}')",
    "SELECT beehive_request('requested')",
    "SELECT beehive_await('awaited')",
    "SELECT beehive_job_start('started')",
    "SELECT beehive_job_finish('finished')",
    "SELECT beehive_unlock('unlocked')",
    "SELECT beehive_release('released')",
    "SELECT beehive_release_node('leaver')",
    "SELECT beehive_force_unlock('forced')",
    "INSERT INTO work SELECT FROM beehive_guard('guarded')",
    "DO $$ BEGIN PERFORM beehive_acquire('in a block'); COMMIT; END $$",
];

#[test]
fn a_cancelled_wait_closes_the_connection_in_the_simple_protocol() {
    let cut_off = CutOff::after(HOLDS);
    let transactions = [
        "BEGIN; SELECT beehive_renew('renewed'); COMMIT",
        "BEGIN; SAVEPOINT s; SELECT beehive_acquire('nested'); RELEASE s; COMMIT AND CHAIN",
        "BEGIN; SELECT beehive_guard('guarded'); INSERT INTO work DEFAULT VALUES; COMMIT",
        "SET synchronous_commit = local; INSERT INTO work SELECT FROM beehive_guard('guarded')",
        "SELECT beehive_guard('guarded')",
        "SET synchronous_commit = off; SELECT beehive_acquire('hasty')",
        "SET client_min_messages = error; SELECT beehive_acquire('no warnings')",
    ];
    for_each(&[CALLS, &transactions].concat(), |sql| {
        let call = cut_off.commit(sql);
        cut_off.cancel(call.pid());
        let (conn, outcome) = call.outcome();
        assert_told_and_closed(conn, outcome);
    });
}

#[test]
fn a_cancelled_wait_closes_the_connection_in_the_extended_protocol() {
    let cut_off = CutOff::after(HOLDS);
    for_each(&[CALLS, &["COMMIT"]].concat(), |sql| {
        let mut a = cut_off.db.node("a");
        if sql == "COMMIT" {
            a.run("BEGIN; SELECT beehive_renew('renewed')");
        }
        let pid = a.pid();
        let call = thread::spawn(move || {
            let outcome = a.query_typed(sql, &[]);
            (a, outcome)
        });
        cut_off.wait_for_commit_of(pid);
        cut_off.cancel(pid);
        let (conn, outcome) = call.join().unwrap();
        assert_told_and_closed(conn, outcome);
    });
}

#[test]
fn a_guarded_write_to_an_unlogged_table_commits_beside_a_healthy_standby() {
    let (primary, db) = start(Server::builder());
    let _standby = primary.standby(Replication::Synchronous);
    let mut a = db.node("a");
    a.run("CREATE UNLOGGED TABLE scratch (); SELECT beehive_acquire('x')");
    for _ in 0..5 {
        a.run("BEGIN; SELECT beehive_guard('x'); INSERT INTO scratch DEFAULT VALUES; COMMIT");
    }
    a.gives("SELECT count(*), beehive_is_held('x') FROM scratch", "5|t");
}

#[test]
fn psql_is_told_why_its_connection_closes() {
    let cut_off = CutOff::after(HOLDS);
    for_each(CALLS, |sql| {
        let mut a = Psql::start(&cut_off.db);
        a.run("SET beehive.node_id = a;");
        a.send(&format!("{sql};"));
        cut_off.wait_for_commit_of(a.backend());
        cut_off.cancel(a.backend());
        let printed = a.try_reply().expect_err("psql must not see a success");
        assert!(printed.contains("FATAL:  08007:"), "{printed}");
    });
}

#[test]
fn a_jdbc_query_timeout_does_not_turn_a_renewal_into_a_success() {
    let cut_off = CutOff::after("SELECT beehive_acquire('x')");
    let db = &cut_off.db;
    let mut java = db.command(path("scripts/with-clients"));
    java.arg("java")
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/surviving/failover/RenewWithTimeout.java"
        ))
        .arg(format!(
            "jdbc:postgresql://127.0.0.1:{}/{}?user=postgres",
            db.port(),
            db.name()
        ));
    assert_eq!(output_of(&mut java), "08007");
}

#[test]
fn a_transaction_that_concerns_no_lock_keeps_postgresqls_behaviour() {
    let cut_off = CutOff::after("SELECT beehive_acquire('x')");
    for earlier in [
        "SELECT beehive_is_held('x')",
        "SELECT beehive_try_acquire('x', 'b')",
        "SAVEPOINT s; SELECT beehive_renew('x'); ROLLBACK TO s",
    ] {
        let call = cut_off.commit(&format!(
            "BEGIN; {earlier}; INSERT INTO work DEFAULT VALUES; COMMIT; SELECT 'committed'"
        ));
        cut_off.cancel(call.pid());
        assert_eq!(call.text(), "committed", "{earlier}");
    }
}

#[test]
fn an_unconfirmed_grant_is_not_reported_as_held() {
    let mut cut_off = CutOff::after("");
    cut_off.commit_unconfirmed("SELECT beehive_acquire('x')");
    cut_off.assert_held_only_when_confirmed();
}

#[test]
fn an_unconfirmed_renewal_is_not_reported_as_held() {
    let mut cut_off = CutOff::after("SELECT beehive_acquire('x', lease => '1 ms')");
    cut_off.commit_unconfirmed("SELECT beehive_renew('x', lease => '1 hour')");
    cut_off.assert_held_only_when_confirmed();
}

#[test]
fn a_grant_whose_backend_was_terminated_in_the_wait_is_not_reported_as_held() {
    let mut cut_off = CutOff::after("");
    let pid = cut_off.commit("SELECT beehive_acquire('x')").pid();
    let mut admin = cut_off.db.connect();
    admin.run(&format!("SELECT pg_terminate_backend({pid})"));
    admin.wait_for_exit(pid);
    cut_off.assert_held_only_when_confirmed();
}

#[test]
fn a_grant_whose_wait_a_restart_ended_is_not_reported_as_held() {
    let mut cut_off = CutOff::after("");
    cut_off.commit("SELECT beehive_acquire('x')");
    cut_off.primary.kill();
    cut_off.primary.start();
    cut_off.assert_held_only_when_confirmed();
}

#[test]
fn repeating_an_unconfirmed_call_waits_for_the_standby_too() {
    let calls = [
        "SELECT beehive_job_finish('finished')",
        "SELECT beehive_try_acquire('new')",
        "SELECT beehive_await('awaited') > 0",
        "SELECT beehive_acquire_all('{one,two}')",
    ];
    let mut cut_off = CutOff::after(HOLDS);
    let mut repeats = Vec::new();
    for_each(&calls, |sql| {
        cut_off.commit_unconfirmed(sql);
        repeats.push(cut_off.db.node("a").block(sql));
    });
    cut_off.standby.start();
    for repeat in repeats {
        assert_eq!(repeat.text(), "t");
    }
}

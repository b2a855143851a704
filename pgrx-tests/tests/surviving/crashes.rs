//! SIGKILL of one backend and of the whole server.

use beehive_tests::{
    Conn, Database, Inspect, Server, Signal, enqueue, eventually, process_status, signal,
};

use crate::{
    HEARTBEAT, RENEW, TRY, UNLOCK, acquire, assert_free_with_a_token_above, assert_taken_no_sooner,
    start,
};

/// A server that does not write its WAL unless a commit asks for it.
struct Fragile {
    server: Server,
    db: Database,
}

impl Fragile {
    fn start() -> Self {
        let (server, db) = start(Server::builder().set("autovacuum", "off"));
        let mut admin = db.connect();
        admin.run("CREATE TABLE work (); CHECKPOINT");
        for (process, idle) in [
            ("walwriter", "'WalWriterMain'"),
            ("background writer", "'BgWriterMain', 'BgWriterHibernate'"),
        ] {
            stop_while_idle(&mut admin, process, idle);
        }
        Self { server, db }
    }

    fn crash(&mut self) {
        self.server.kill();
        self.server.start();
    }

    fn writes(&self) -> i64 {
        self.db.connect().int("SELECT count(*) FROM work")
    }
}

/// Stops a background process at a moment when it holds no lock.
fn stop_while_idle(admin: &mut Conn, process: &str, idle_events: &str) {
    let activity = format!("FROM pg_stat_activity WHERE backend_type = '{process}'");
    let pid = admin.one(&format!("SELECT pid {activity}"));
    let is_idle = format!(
        "SELECT lower(wait_event) IN ({}) {activity}",
        idle_events.to_lowercase()
    );
    eventually("it is stopped while idle", || {
        signal(pid, Signal::SIGCONT);
        admin.wait_until(&is_idle);
        signal(pid, Signal::SIGSTOP);
        eventually("it has stopped", || process_status(pid, "State") == "T");
        admin.rows(&is_idle) == ["t"]
    });
}

/// Kills a connection's backend, and waits until the server has recovered from that.
pub fn kill_backend(server: &Server, conn: &Conn) {
    signal(conn.pid(), Signal::SIGKILL);
    eventually("the server recovers", || {
        server.log().contains("reinitializing")
    });
    server.wait_until_ready();
}

const WRITE: &str = "INSERT INTO work DEFAULT VALUES";
const ASYNCHRONOUS: &str = "SET synchronous_commit = off";

#[test]
fn a_grant_survives_where_an_asynchronous_write_does_not() {
    for grant in [
        TRY,
        "CALL beehive_lock('x')",
        "SELECT beehive_acquire_any('{x}')",
        "SELECT beehive_job_start('x', permanent => true)",
        "BEGIN; SAVEPOINT s; SELECT beehive_acquire('x', shared => true); RELEASE s; COMMIT",
    ] {
        let mut fragile = Fragile::start();
        let mut a = fragile.db.node("a");
        a.run(ASYNCHRONOUS);
        a.run(grant);
        let token = a.status("x", "token");
        a.run(WRITE);
        fragile.crash();
        assert_eq!(fragile.writes(), 0, "the crash lost what was not flushed");
        let mut b = fragile.db.node("b");
        assert!(!b.is(TRY), "{grant}");
        assert_eq!(b.status("x", "node, token"), format!("a|{token}"));
    }
}

#[test]
fn the_callers_own_write_stays_durable_beside_a_renewal() {
    for statements in [
        format!("{WRITE}; {RENEW}"),
        format!("{HEARTBEAT}; {WRITE}"),
        format!("BEGIN; {RENEW}; SAVEPOINT s; {WRITE}; RELEASE s; COMMIT"),
        format!("BEGIN; {RENEW}; COMMIT; {WRITE}"),
    ] {
        let mut fragile = Fragile::start();
        let mut a = fragile.db.node("a");
        a.run(&format!("{}; {HEARTBEAT}", acquire("30 s")));
        a.run(&statements);
        fragile.crash();
        assert_eq!(fragile.writes(), 1, "{statements}");
    }
}

#[test]
fn an_unlock_survives() {
    let mut fragile = Fragile::start();
    let mut a = fragile.db.node("a");
    let token = a.int(&acquire("30 s"));
    a.run(UNLOCK);
    fragile.crash();
    assert_free_with_a_token_above(&fragile.db, token);
}

#[test]
fn no_hold_can_be_taken_earlier_than_its_last_renewal_said() {
    for renewal in [
        RENEW,
        HEARTBEAT,
        "SELECT beehive_renew('x', lease => '3 s')",
    ] {
        let mut fragile = Fragile::start();
        let mut a = fragile.db.node("a");
        a.run(&format!("{}; {HEARTBEAT}", acquire("1.5 s")));
        a.outlast("1 s");
        a.run(ASYNCHRONOUS);
        a.run(renewal);
        let promised = a.status("x", "expires_at");
        fragile.crash();
        assert_taken_no_sooner(&fragile.db, &format!("'{promised}'"));
    }
}

#[test]
fn the_renewal_of_a_lease_that_the_grace_would_not_cover_survives() {
    let mut fragile = Fragile::start();
    let mut a = fragile.db.node("a");
    a.run(&acquire("1 hour"));
    a.outlast("200 ms");
    let promised = a.text(RENEW);
    fragile.crash();
    let kept = format!("expires_at > '{promised}'::timestamptz - interval '100 ms'");
    assert_eq!(fragile.db.connect().status("x", &kept), "t");
}

#[test]
fn tokens_rise_over_grants_that_a_crash_undid() {
    let mut fragile = Fragile::start();
    let mut a = fragile.db.node("a");
    a.run("BEGIN");
    let undone = a
        .int("SELECT max(beehive_acquire('x', if_held => 'replace')) FROM generate_series(1, 100)");
    fragile.crash();
    assert_free_with_a_token_above(&fragile.db, undone);
}

#[test]
fn a_killed_backend_costs_only_what_was_not_committed() {
    let (server, db) = start(Server::builder());
    let (mut a, mut victim) = (db.node("a"), db.node("victim"));
    let token = a.int(&acquire("1 min"));
    let blocked = enqueue(&db, "blocked", &acquire("1 min"));
    db.node("b").run("SELECT beehive_request('x')");
    victim.run("BEGIN; SELECT beehive_acquire('uncommitted')");

    kill_backend(&server, &victim);
    assert!(blocked.outcome().1.is_err());

    let mut a = db.node("a");
    assert_eq!(a.queue("x"), "b");
    assert!(a.is("SELECT beehive_try_acquire('uncommitted')"));
    let (b, c) = (
        db.node("b").block("SELECT beehive_await('x')"),
        enqueue(&db, "c", &acquire("1 min")),
    );
    a.run(&format!("SELECT beehive_unlock('x', token => {token})"));
    let (mut b, next) = b.finish();
    assert!(next.parse::<i64>().unwrap() > token);
    b.run(UNLOCK);
    c.finish();
}

#[test]
fn a_recall_survives_a_crash() {
    let mut fragile = Fragile::start();
    let mut a = fragile.db.node("a");
    a.run("SELECT beehive_acquire('x', lease => '1 s')");
    a.run("SET synchronous_commit = off; SELECT beehive_recall('x', reason => 'hung')");
    fragile.crash();
    let mut a = fragile.db.node("a");
    assert!(a.fails(RENEW, "55000").message().contains("hung"));
    assert_eq!(a.text(HEARTBEAT), "{x}");
    assert!(fragile.db.node("b").is("SELECT beehive_acquire('x') > 0"));
}

//! Promotion of a synchronous standby, and of one that lags.

use beehive_tests::{Conn, Database, Inspect, Replication, Server, ServerBuilder};

use crate::{
    APP, HEARTBEAT, RENEW, TRY, UNLOCK, acquire, assert_free_with_a_token_above,
    assert_taken_no_sooner, start,
};

/// A primary and its standby.
pub struct Pair {
    pub primary: Server,
    pub standby: Server,
    pub old: Database,
    pub new: Database,
}

impl Pair {
    pub fn start(replication: Replication, quiet: &str) -> Self {
        Self::of(
            replication,
            Server::builder().set("beehive.failover_quiet", quiet),
        )
    }

    pub fn of(replication: Replication, builder: ServerBuilder) -> Self {
        let (primary, old) = start(builder);
        let standby = primary.standby(replication);
        let new = standby.database(APP);
        Self {
            primary,
            standby,
            old,
            new,
        }
    }

    /// Runs `sql` as node `lost` while the standby is down, kills the primary and promotes the
    /// standby. Returns the result, and a moment just before the promotion.
    pub fn fail_over_losing(&mut self, sql: &str) -> (String, String) {
        self.standby.catch_up_with(&self.primary);
        self.standby.stop();
        let result = self.old.node("lost").text(sql);
        self.primary.kill();
        self.standby.start();
        (result, self.promote())
    }

    /// Returns a moment just before the promotion, as an expression.
    pub fn promote(&self) -> String {
        let before = self.new.connect().now();
        self.standby.promote();
        format!("'{before}'::timestamptz")
    }
}

pub fn warns_of_failover(conn: &mut Conn) -> bool {
    conn.is(r#"SELECT beehive_report() -> 'warnings' @> '[{"code": "failover_not_safe"}]'"#)
}

#[test]
fn the_old_primary_acknowledges_nothing_once_its_synchronous_standby_is_promoted() {
    let pair = Pair::start(Replication::Synchronous, "0");
    let mut a = pair.old.node("a");
    let token = a.int(&acquire("1 min"));
    a.run("SELECT beehive_acquire('y', 'beating', lease => '1 min'), beehive_heartbeat('beating')");
    assert!(!warns_of_failover(&mut a));
    pair.promote();

    let calls = [
        RENEW,
        "SELECT beehive_heartbeat('beating')",
        "SET synchronous_commit = off; SELECT beehive_try_acquire('new')",
    ];
    for call in calls {
        let unanswered = pair.old.node("a").block(call);
        let waits_for = format!(
            "SELECT wait_event FROM pg_stat_activity WHERE pid = {}",
            unanswered.pid()
        );
        assert_eq!(a.text(&waits_for), "SyncRep", "{call}");
    }
    assert!(!pair.new.node("b").is(TRY));
    pair.new
        .node("a")
        .run(&format!("SELECT beehive_renew('x', token => {token})"));
}

#[test]
fn a_promotion_gives_grace_even_to_a_connection_that_read_before_it() {
    let pair = Pair::start(Replication::Synchronous, "0");
    pair.old.node("a").run(&acquire("2 s"));
    let mut b = pair.new.node("b");
    b.wait_for_expiry("x");
    let promoted = pair.promote();
    b.run(&acquire("1 min"));
    assert_eq!(
        b.status("x", &format!("node, acquired_at >= {promoted} + '2 s'")),
        "b|t"
    );
}

#[test]
fn a_kept_hold_runs_out_one_lease_after_a_promotion() {
    let pair = Pair::start(Replication::Synchronous, "0");
    let mut a = pair.old.node("a");
    a.run("SELECT beehive_acquire('x', lease => '1 s', keep_alive => true)");
    pair.standby.catch_up_with(&pair.primary);
    a.outlast("1 s");
    assert_eq!(pair.new.connect().holders("x"), "a");
    let promoted = pair.promote();
    assert_taken_no_sooner(&pair.new, &format!("{promoted} + '1 s'"));
}

#[test]
fn tokens_rise_over_grants_that_a_lagging_standby_lost() {
    let mut pair = Pair::start(Replication::Asynchronous, "0");
    assert!(warns_of_failover(&mut pair.old.connect()));
    let (lost, _) = pair.fail_over_losing(
        "SELECT max(beehive_acquire('x', if_held => 'replace')) FROM generate_series(1, 100)",
    );
    assert_free_with_a_token_above(&pair.new, lost.parse().unwrap());
}

#[test]
fn the_quiet_outlasts_a_lease_that_the_standby_never_saw() {
    let mut pair = Pair::start(Replication::Asynchronous, "2 s");
    let (promised, promoted) = pair.fail_over_losing(&format!("{}; {RENEW}", acquire("2 s")));
    assert_taken_no_sooner(
        &pair.new,
        &format!("greatest('{promised}', {promoted} + '2 s')"),
    );
}

#[test]
fn the_grace_starts_after_the_quiet() {
    let mut pair = Pair::start(Replication::Asynchronous, "1.5 s");
    pair.old.node("a").run(&acquire("1 s"));
    let (_, promoted) = pair.fail_over_losing("SELECT 1");
    assert_taken_no_sooner(&pair.new, &format!("{promoted} + '2.5 s'"));
}

#[track_caller]
fn assert_quiet(a: &mut Conn) {
    a.run(&format!("{RENEW}; SELECT beehive_guard('x')"));
    a.fails(HEARTBEAT, "57P03");
    for claim in [
        "beehive_try_acquire('x')",
        "beehive_try_acquire('new')",
        "beehive_is_held('x')",
        "beehive_token('x') IS NOT NULL",
        "beehive_await('x', wait => '0') IS NOT NULL",
        "beehive_acquire('new', wait => '20 ms') IS NOT NULL",
        "beehive_acquire_all('{x,new}', wait => '0')",
        "EXISTS (SELECT FROM beehive_acquire_any('{x,new}'))",
        "beehive_job_start('job') IS NOT NULL",
    ] {
        assert!(!a.is(&format!("SELECT {claim}")), "{claim}");
    }
}

#[test]
fn during_the_quiet_a_holder_can_only_carry_on_even_after_a_restart() {
    let mut pair = Pair::start(Replication::Asynchronous, "1 hour");
    assert!(
        pair.old.node("a").is(TRY),
        "a primary that was never promoted is not quiet"
    );
    assert!(!warns_of_failover(&mut pair.old.connect()));
    pair.fail_over_losing("SELECT beehive_force_unlock('x')");
    assert_quiet(&mut pair.new.node("a"));
    pair.standby.restart();
    assert_quiet(&mut pair.new.node("a"));
}

/// Like an unlock, the end of a job gives nobody the right to work. Refused, it would have work
/// that is done run again.
#[test]
fn during_the_quiet_a_job_can_be_ended_but_not_started_again() {
    let mut pair = Pair::start(Replication::Asynchronous, "1 hour");
    let start = "SELECT beehive_job_start('once', permanent => true), beehive_job_start('often')";
    assert_eq!(pair.old.node("a").rows(start), ["once|often"]);
    pair.fail_over_losing("SELECT 1");
    let mut a = pair.new.node("a");
    assert!(a.is("SELECT beehive_job_finish('once') AND beehive_job_fail('often')"));
    assert_eq!(
        a.rows("SELECT job, state FROM beehive_job_runs ORDER BY job"),
        ["often|failed", "once|succeeded"]
    );
    assert_eq!(pair.new.node("b").rows(start), ["NULL|NULL"]);
}

#[test]
fn a_holder_that_waits_out_the_quiet_behind_a_rival_is_in_no_deadlock() {
    let mut pair = Pair::start(Replication::Asynchronous, "3 s");
    let token = pair.old.node("a").text(&acquire("1 hour"));
    let (_, promoted) = pair.fail_over_losing("SELECT 1");
    let call = format!("SET deadlock_timeout = '20 ms'; {}", acquire("1 hour"));
    let b = pair.new.node("b").block(&call);
    let (mut a, kept) = pair.new.node("a").spawn(&call).finish();
    assert_eq!(kept, token);
    assert!(a.is(&format!("SELECT clock_timestamp() >= {promoted} + '3 s'")));
    a.run(UNLOCK);
    assert_ne!(b.text(), "NULL");
}

#[test]
fn a_restart_is_no_promotion() {
    let (mut server, db) = start(Server::builder().set("beehive.failover_quiet", "1 hour"));
    assert!(db.node("a").is(TRY));
    server.kill();
    server.start();
    assert!(db.node("a").is(TRY));
}

//! The promotion of an asynchronous standby, with `beehive.failover_quiet` left at `auto`.

use beehive_tests::{Conn, Inspect, Locks, Pending, Replication, Server, Signal, signal, user};

use super::promotion::{Pair, warns_of_failover};
use crate::{APP, HEARTBEAT, RENEW, TRY, UNLOCK, acquire, assert_taken_no_sooner};

fn pair() -> Pair {
    Pair::of(Replication::Asynchronous, Server::builder())
}

/// Stops the process that sends the WAL, which stays connected. Returns its pid.
fn stall(pair: &Pair) -> i32 {
    pair.standby.catch_up_with(&pair.primary);
    let sender = (pair.old.connect())
        .one("SELECT pid FROM pg_stat_replication WHERE starts_with(application_name, 'standby')");
    signal(sender, Signal::SIGSTOP);
    sender
}

/// Runs `sql` as node `lost` while the standby gets nothing, kills the primary and promotes the
/// standby.
fn fail_over_in_touch(pair: &mut Pair, sql: &str) {
    stall(pair);
    pair.old.node("lost").run(sql);
    pair.primary.kill();
    pair.promote();
}

/// Checks that the pause lasts this many seconds, of which a slow test may have used up some.
#[track_caller]
fn assert_pause(conn: &mut Conn, seconds: f64) {
    let left: f64 = conn.one("SELECT (beehive_report() #> '{failover,quiet_for}')::float8");
    assert!(
        (seconds - 20.0..=seconds).contains(&left),
        "{left} s are left"
    );
    assert!(!conn.tries("new"));
}

/// Sends `sql` as node `a`, and returns once it waits for the standby.
fn wait_for_standby(pair: &Pair, sql: &str) -> Pending {
    let call = pair.old.node("a").block(sql);
    pair.old.connect().outlast("100 ms");
    assert!(!call.is_finished(), "{sql}");
    call
}

#[test]
fn a_standby_that_was_stopped_pauses_for_the_servers_default_lease() {
    let mut pair = pair();
    pair.fail_over_losing(TRY);
    let mut b = pair.new.node("b");
    b.run("SET beehive.default_lease = '1 s'");
    assert!(!b.is(TRY));
    assert_pause(&mut b, 300.0);
}

#[test]
fn a_roles_own_default_lease_does_not_hide_the_servers() {
    let builder = Server::builder().set("beehive.default_lease", "1 hour");
    let mut pair = Pair::of(Replication::Asynchronous, builder);
    (pair.old.connect()).run("ALTER ROLE postgres SET beehive.default_lease = '1 s'");
    pair.fail_over_losing(&acquire("1 hour"));
    assert_pause(&mut pair.new.node("b"), 3600.0);
}

#[test]
fn a_lost_lease_runs_out_before_the_lock_is_granted_again() {
    let builder = Server::builder().set("beehive.default_lease", "3 s");
    let mut pair = Pair::of(
        Replication::Asynchronous,
        builder.set("beehive.restart_grace", "2 s"),
    );
    let (promised, _) = pair.fail_over_losing(&format!("{TRY}; {RENEW}"));
    assert_taken_no_sooner(&pair.new, &format!("'{promised}'"));
}

#[test]
fn a_standby_in_touch_pauses_for_the_longest_lease_in_use() {
    for (lease, seconds) in [("10 s", 30), ("2 min", 120), ("8 min", 480), ("1 hour", 30)] {
        let mut pair = pair();
        pair.old.node("a").run(&acquire(lease));
        pair.standby.get_in_touch_with(&pair.primary);
        assert_eq!(pair.new.predicted_pause(), seconds, "{lease}");
        fail_over_in_touch(&mut pair, "SELECT beehive_acquire('y', lease => '10 s')");
        assert_pause(&mut pair.new.node("b"), seconds as f64);
    }
}

#[test]
fn a_restart_in_the_pause_neither_ends_nor_lengthens_it() {
    let mut pair = pair();
    pair.old.node("a").run(&acquire("1 min"));
    pair.standby.get_in_touch_with(&pair.primary);
    fail_over_in_touch(&mut pair, "SELECT");
    pair.new.node("a").run(RENEW);
    pair.standby.restart();
    assert_pause(&mut pair.new.node("b"), 60.0);
    pair.new.node("a").run(RENEW);
}

#[test]
fn a_second_promotion_does_not_cut_the_first_pause_short() {
    for first_call in ["SELECT", RENEW] {
        let mut pair = pair();
        pair.old.node("a").run(&acquire("30 s"));
        pair.fail_over_losing("SELECT");
        let third = pair.standby.standby(Replication::Asynchronous);
        pair.new
            .node("a")
            .run(&format!("CREATE TABLE news (); {first_call}"));
        third.catch_up_with(&pair.standby);
        pair.standby.kill();
        third.promote();
        assert_pause(&mut third.database(APP).node("b"), 300.0);
    }
}

#[test]
fn only_a_hold_that_is_known_and_was_live_carries_on() {
    let mut pair = pair();
    let (mut a, mut keeper) = (pair.old.node("a"), pair.old.node("a"));
    let token = a.int(&acquire("30 s"));
    a.takes_and_outlives("expired");
    keeper.run("SELECT beehive_acquire('kept', lease => '30 s', keep_alive => true)");
    fail_over_in_touch(
        &mut pair,
        "SELECT beehive_acquire('lost', 'a', lease => '30 s')",
    );

    let mut a = pair.new.node("a");
    for call in ["beehive_renew", "beehive_guard"] {
        a.run(&format!("SELECT {call}('x', token => {token})"));
        for (name, sqlstate) in [("expired", "57P03"), ("kept", "57P03"), ("lost", "55000")] {
            a.fails(&format!("SELECT {call}('{name}')"), sqlstate);
        }
    }
    a.run(UNLOCK);
    assert!(!pair.new.node("b").is(TRY));
}

#[test]
fn a_hold_whose_renewals_were_lost_counts_as_renewed_at_the_promotion() {
    let mut pair = pair();
    pair.old.node("lost").run(&acquire("1 hour"));
    stall(&pair);
    let promised = pair.old.node("lost").text(RENEW);
    pair.primary.kill();
    pair.promote();
    let outlasts = format!("expires_at >= '{promised}'");
    assert_eq!(pair.new.connect().status("x", &outlasts), "t");
}

#[test]
fn no_heartbeat_vouches_for_a_hold_that_was_lost() {
    let mut pair = Pair::start(Replication::Asynchronous, "1 s");
    pair.old.node("a").run(&format!("{TRY}; {HEARTBEAT}"));
    pair.fail_over_losing("SELECT beehive_acquire('y'), beehive_acquire('z', 'a')");
    let mut newcomer = pair.new.node("newcomer");
    newcomer.run("SELECT beehive_acquire('new')");
    newcomer.gives(HEARTBEAT, "{}");

    pair.new.node("lost").fails(HEARTBEAT, "57P03");
    let mut a = pair.new.node("a");
    a.takes("another");
    a.fails(HEARTBEAT, "57P03");
    a.fails("SELECT beehive_renew('z')", "55000");
    a.run(RENEW);
    a.gives(HEARTBEAT, "{}");
}

#[test]
fn a_stalled_standby_slows_no_lease_that_is_in_use() {
    let pair = pair();
    let mut a = pair.old.node("a");
    a.run(&format!(
        "{TRY}; SELECT beehive_acquire('long', lease => '1 day')"
    ));
    let sender = stall(&pair);
    a.run("SET lock_timeout = '1 ms'");
    let calls = [
        RENEW,
        "SELECT beehive_renew('long')",
        HEARTBEAT,
        UNLOCK,
        TRY,
    ];
    calls.into_iter().for_each(|call| a.run(call));
    // A commit that had waited would have given up on the standby, which the report would show.
    assert!(!warns_of_failover(&mut a));
    signal(sender, Signal::SIGCONT);
}

#[test]
fn what_no_pause_would_cover_waits_for_the_standby() {
    let pair = pair();
    pair.old
        .node("a")
        .run("SELECT beehive_acquire('shortened', lease => '30 s')");
    let sender = stall(&pair);
    let calls = [
        "SELECT beehive_acquire('raised', lease => '1 min')",
        "SELECT beehive_acquire('long', lease => '1 hour')",
        "SELECT beehive_acquire('long', lease => '1 hour')",
        "SELECT beehive_job_start('job')",
        "SELECT beehive_renew('shortened', lease => '1 s')",
    ];
    let calls = calls.map(|call| wait_for_standby(&pair, call));
    signal(sender, Signal::SIGCONT);
    for call in calls {
        assert_ne!(call.text(), "NULL");
    }
}

#[test]
fn a_wait_for_the_standby_that_is_cut_short_is_no_success() {
    let pair = pair();
    let mut admin = pair.old.node("admin");
    admin.run("SELECT beehive_acquire('y', lease => '10 s')");
    let sender = stall(&pair);
    // The call fails, and not the commit, which another extension may have done its part of.
    admin.run("BEGIN; SET LOCAL lock_timeout = '50 ms'");
    admin.fails(TRY, "55P03");
    admin.run("ROLLBACK");
    assert_eq!(admin.holders("x"), "");

    let call = wait_for_standby(&pair, &acquire("1 hour"));
    admin.run(&format!("SELECT pg_cancel_backend({})", call.pid()));
    let (mut a, outcome) = call.outcome();
    assert!(outcome.is_err() && a.try_rows("SELECT").is_err());
    signal(sender, Signal::SIGCONT);
}

#[test]
fn an_administrator_can_end_the_pause() {
    let mut pair = pair();
    assert!(!pair.old.connect().is("SELECT beehive_end_quiet()"));
    pair.fail_over_losing("SELECT");
    user(&pair.new, "app", "app").fails("SELECT beehive_end_quiet()", "42501");
    let mut admin = pair.new.connect();
    admin.run("BEGIN; SELECT beehive_end_quiet(); ROLLBACK");
    admin.run("BEGIN; SAVEPOINT s; SELECT beehive_end_quiet(); ROLLBACK TO s; COMMIT");
    let waiter = pair.new.node("b").block(&acquire("10 s"));

    assert!(admin.is("SELECT beehive_end_quiet()"));
    assert_ne!(waiter.text(), "NULL");
    pair.standby.restart();
    pair.new.node("c").gives(
        "SELECT beehive_heartbeat(), beehive_try_acquire('y')",
        "{}|t",
    );
}

#[test]
fn a_clean_restart_of_a_former_standby_is_no_promotion() {
    let builder = Server::builder().set("beehive.default_lease", "1 s");
    let mut pair = Pair::of(
        Replication::Asynchronous,
        builder.set("beehive.restart_grace", "1 s"),
    );
    pair.fail_over_losing("SELECT");
    pair.new.node("a").run(&acquire("1 s"));
    pair.standby.configure("beehive.failover_quiet", "auto");
    pair.standby.configure("beehive.default_lease", "5 min");
    pair.standby.restart();
    assert!(pair.new.node("b").tries("y"));
}

#[test]
fn a_keep_alive_hold_lasts_one_lease_after_a_pause_that_is_ended_early() {
    let builder = Server::builder().set("beehive.failover_quiet", "30 min");
    let mut pair = Pair::of(Replication::Asynchronous, builder);
    let mut keeper = pair.old.node("a");
    keeper.run("SELECT beehive_acquire('x', lease => '1 s', keep_alive => true)");
    pair.fail_over_losing("SELECT");
    let mut rival = pair.new.node("b");
    assert!(!rival.tries("x"));
    assert!(pair.new.connect().is("SELECT beehive_end_quiet()"));
    assert!(rival.is("SELECT beehive_acquire('x', wait => '20 s') IS NOT NULL"));
}

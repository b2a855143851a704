//! An outage is not the holder's fault.

use beehive_tests::{Inspect, Server};

use crate::{HEARTBEAT, HOUR, MINUTE, RENEW, TRY, Timed, acquire, assert_taken_no_sooner, start};

/// A server on which `a` holds `x` for this lease.
fn holding(lease: &str) -> Timed {
    let timed = Timed::start(Server::builder());
    timed.db.node("a").run(&acquire(lease));
    timed
}

fn after_start(interval: &str) -> String {
    format!("pg_postmaster_start_time() + '{interval}'")
}

#[test]
fn a_holder_keeps_its_lock_through_an_outage_longer_than_the_lease() {
    let mut timed = holding("1 min");
    let token = timed.db.connect().status("x", "token");
    timed.outage(5 * MINUTE);
    assert!(!timed.db.node("b").is(TRY));
    timed
        .db
        .node("a")
        .run(&format!("SELECT beehive_renew('x', token => {token})"));
}

#[test]
fn a_holder_that_does_not_come_back_is_replaced_one_lease_later() {
    let mut timed = holding("1 s");
    timed.outage(5 * MINUTE);
    assert_taken_no_sooner(&timed.db, &after_start("1 s"));
}

#[test]
fn the_grace_is_the_setting_if_that_is_shorter_than_the_lease() {
    let mut timed = holding("1 hour");
    timed.server.configure("beehive.restart_grace", "20 s");
    timed.outage(HOUR - 10);
    let mut b = timed.db.node("b");
    assert!(!b.is(TRY));
    let grace = format!(
        "expires_at BETWEEN {} AND clock_timestamp() + '20 s'",
        after_start("20 s")
    );
    assert_eq!(b.status("x", &grace), "t");
}

#[test]
fn the_grace_shortens_no_lease() {
    let mut timed = holding("1 day");
    let promised = timed.db.connect().status("x", "expires_at");
    timed.outage(HOUR);
    let drift = format!("abs(extract(epoch FROM expires_at - '{promised}')) < 1");
    assert_eq!(timed.db.connect().status("x", &drift), "t");
}

#[test]
fn a_hold_that_expired_before_the_grace_can_be_taken_at_once() {
    let mut timed = holding("1 min");
    timed.outage(12 * MINUTE);
    assert!(timed.db.node("b").is(TRY));
}

#[test]
fn a_grace_of_zero_trusts_the_clock_alone() {
    let mut timed = holding("1 min");
    timed.server.configure("beehive.restart_grace", "0");
    timed.outage(2 * MINUTE);
    assert!(timed.db.node("b").is(TRY));
}

#[test]
fn a_hold_kept_by_heartbeats_counts_from_the_last_of_them() {
    let mut timed = holding("1 min");
    for _ in 0..3 {
        timed.outage(8 * MINUTE);
        assert!(!timed.db.node("b").is(TRY));
        assert_eq!(timed.db.node("a").text(HEARTBEAT), "{}");
    }
}

#[test]
fn a_request_keeps_its_place_through_a_restart() {
    let mut timed = holding("5 min");
    timed.db.node("b").run("SELECT beehive_request('x')");
    timed.outage(MINUTE);
    timed.db.node("c").run("SELECT beehive_request('x')");
    assert_eq!(timed.db.connect().queue("x"), "b c");
}

#[test]
fn a_restart_loop_robs_no_holder_and_keeps_no_dead_one_for_ever() {
    let mut timed = holding("1 min");
    timed
        .db
        .node("dead")
        .run("SELECT beehive_acquire('y', lease => '1 min')");
    let mut dead_one_replaced = false;
    for _ in 0..8 {
        timed.server.kill();
        timed.clock.step(2 * MINUTE);
        timed.server.start();
        let mut b = timed.db.node("b");
        assert!(!b.is(TRY));
        dead_one_replaced |= b.is("SELECT beehive_try_acquire('y')");
        timed.db.node("a").run(RENEW);
    }
    assert!(dead_one_replaced);
}

#[test]
fn a_kept_hold_runs_out_one_lease_after_a_restart_however_old_it_is() {
    for crash in [false, true] {
        let mut timed = Timed::start(Server::builder());
        let mut a = timed.db.node("a");
        a.run("SELECT beehive_acquire('x', lease => '1 s', keep_alive => true)");
        if crash {
            timed.server.kill();
        }
        timed.outage(HOUR);
        assert_taken_no_sooner(&timed.db, &after_start("1 s"));
    }
}

#[test]
fn the_grace_starts_again_after_the_crash_of_a_backend() {
    let (server, db) = start(Server::builder());
    let mut a = db.node("a");
    a.run(&acquire("1 s"));
    a.wait_for_expiry("x");
    let crashed = a.now();
    crate::crashes::kill_backend(&server, &a);
    assert_taken_no_sooner(&db, &format!("'{crashed}'::timestamptz + '1 s'"));
}

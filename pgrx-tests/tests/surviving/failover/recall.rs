//! Recalls that a promoted standby has, and that it lacks.

use beehive_tests::{Inspect, Locks, Replication};

use super::promotion::Pair;
use crate::{HEARTBEAT, RENEW, acquire};

#[test]
fn a_recall_that_the_standby_has_stands_and_one_that_it_lacks_is_undone() {
    let mut pair = Pair::start(Replication::Asynchronous, "1 min");
    let mut a = pair.old.node("a");
    a.run(&acquire("1 min"));
    a.run("SELECT beehive_acquire('y', lease => '1 min'), beehive_recall('x')");
    pair.fail_over_losing("SELECT beehive_recall('y')");

    let mut a = pair.new.node("a");
    a.fails(RENEW, "55000");
    a.fails("SELECT beehive_guard('x')", "57P03");
    a.run("SELECT beehive_renew('y')");
    a.gives("SELECT beehive_recall('y')", "1");
    a.fails("SELECT beehive_renew('y')", "55000");
    a.gives("SELECT beehive_release('x')", "t");
}

#[test]
fn a_hold_that_is_recalled_in_the_pause_lasts_one_lease_after_an_early_end() {
    let mut pair = Pair::start(Replication::Asynchronous, "30 min");
    (pair.old.node("a")).run(&format!("{}; {HEARTBEAT}", acquire("5 min")));
    pair.fail_over_losing("SELECT");
    pair.new.node("a").run(RENEW);
    let mut admin = pair.new.connect();
    admin.run("SELECT beehive_recall('x')");
    assert!(admin.is("SELECT beehive_end_quiet()"));
    assert_eq!(admin.status("x", "expires_at <= now() + '5 min'"), "t");
}

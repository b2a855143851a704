//! `beehive_renew`, and what a renewal keeps.

use beehive_tests::{Database, Locks};

use crate::{TERM, rivals};

#[test]
fn a_renewal_returns_the_new_expiry() {
    let mut a = Database::new().node("a");
    a.takes("x");
    let expiry = a.text("SELECT beehive_renew('x', lease => '1 hour')");
    a.sees("x", &format!("expires_at = '{expiry}', {TERM}"), "t|3600");
}

#[test]
fn a_renewal_keeps_the_token_the_start_and_the_lease() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_try_acquire('x', lease => '1 hour')");
    let kept = "SELECT token, acquired_at, lease, hold_count FROM beehive_status('x')";
    let before = a.text(kept);
    a.run("SELECT beehive_renew('x')");
    a.gives(kept, &before);
    a.sees("x", &format!("renewed_at > acquired_at, {TERM}"), "t|3600");
}

#[test]
fn renewals_do_not_add_up() {
    let mut a = Database::new().node("a");
    a.takes("x");
    a.run("SELECT beehive_renew('x') FROM generate_series(1, 100)");
    a.sees("x", "expires_at <= clock_timestamp() + '301 s'", "t");
}

#[test]
fn a_renewal_may_shorten_the_lease() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    a.run("SELECT beehive_renew('x', lease => '1 ms')");
    b.wait_until("SELECT beehive_try_acquire('x')");
}

#[test]
fn only_the_holder_renews() {
    let (mut a, mut b) = rivals();
    a.takes("held");
    a.takes_and_outlives("expired");
    b.run("SELECT beehive_try_acquire('free'), beehive_unlock('free')");
    let before = a.all_locks();
    for name in ["held", "expired", "free", "missing"] {
        b.fails(&format!("SELECT beehive_renew('{name}')"), "55000");
    }
    assert_eq!(a.all_locks(), before);
}

#[test]
fn a_place_in_the_queue_is_not_a_hold_to_renew() {
    let (mut a, mut b) = rivals();
    a.takes("x");
    b.run("SELECT beehive_request('x')");
    b.fails("SELECT beehive_renew('x')", "55000");
}

#[test]
fn description_and_metadata_stay_unless_given() {
    let mut a = Database::new().node("a");
    let notes = "description, metadata";
    a.run("SELECT beehive_try_acquire('x', description => 'first', metadata => '[1]')");
    a.run("SELECT beehive_try_acquire('x'), beehive_renew('x'), beehive_heartbeat()");
    a.sees("x", notes, "first|[1]");
    a.run("SELECT beehive_try_acquire('x', description => 'second')");
    a.sees("x", notes, "second|[1]");
    a.run("SELECT beehive_try_acquire('x', metadata => '[2]')");
    a.sees("x", notes, "second|[2]");
}

#[test]
fn a_new_hold_inherits_nothing() {
    let (mut a, mut b) = rivals();
    a.run(
        "SELECT beehive_try_acquire(name, lease => '1 ms', description => 'old', metadata => '1'),
                beehive_acquire(name, if_held => 'reenter')
         FROM unnest('{released,expired}'::text[]) name",
    );
    a.run("SELECT beehive_release('released')");
    for name in ["released", "expired"] {
        b.wait_until(&format!("SELECT beehive_try_acquire('{name}')"));
        let columns = "description, metadata, lease, hold_count";
        b.sees(name, columns, "NULL|NULL|00:05:00|1");
    }
}

#[test]
fn thousands_of_renewals_in_one_transaction_leave_one_hold() {
    let (mut a, mut b) = rivals();
    let token = a.takes("x");
    a.run("BEGIN; SELECT beehive_renew('x') FROM generate_series(1, 2000)");
    assert!(!b.tries("x"));
    a.run("COMMIT");
    b.sees("x", "state, token", &format!("held|{token}"));
}

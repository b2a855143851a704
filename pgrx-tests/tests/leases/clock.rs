//! One clock: the server's, read at the moment of the decision, in no time zone.

use beehive_tests::{Database, Locks};

use crate::{TERM, rivals};

#[test]
fn a_lease_starts_at_the_call_not_at_the_start_of_its_transaction() {
    let mut a = Database::new().node("a");
    a.run("BEGIN; SELECT pg_sleep(0.05), beehive_try_acquire('x')");
    a.sees("x", "acquired_at > now() + '40 ms'", "t");
    a.gives(
        "SELECT beehive_renew('x') > now() + '5 min 90 ms' FROM pg_sleep(0.05)",
        "t",
    );
}

#[test]
fn a_hold_expires_in_the_middle_of_a_statement() {
    Database::new().connect().gives(
        "SELECT beehive_try_acquire('x', 'a', lease => '1 ms'), pg_sleep(0.02),
                beehive_is_held('x', 'a'), beehive_try_acquire('x', 'b')",
        "t||f|t",
    );
}

#[test]
fn an_old_transaction_sees_an_expiry_that_came_after_its_start() {
    let (mut a, mut b) = rivals();
    b.run("BEGIN; SELECT now()");
    a.takes_and_outlives("x");
    b.sees("x", "state", "expired");
    assert!(b.tries("x"));
}

#[test]
fn a_lease_starts_after_the_wait_for_the_holders_other_connection() {
    let db = Database::new();
    let mut first = db.node("a");
    first.run("BEGIN; SELECT beehive_try_acquire('x')");
    let second = db.node("a").block("SELECT beehive_renew('x')");
    let turn = first.text("SELECT clock_timestamp(), pg_sleep(0.01); COMMIT");
    let (turn, expiry) = (turn.trim_end_matches('|'), second.text());
    first.gives(
        &format!("SELECT '{expiry}' >= timestamptz '{turn}' + '5 min'"),
        "t",
    );
}

#[test]
fn nodes_in_different_zones_agree_on_expiry() {
    let (mut a, mut b) = rivals();
    a.run("SET TIME ZONE 'Pacific/Pago_Pago'");
    b.run("SET TIME ZONE 'Pacific/Kiritimati'");
    a.takes("west");
    b.takes("east");
    assert!(!a.tries("east"));
    assert!(!b.tries("west"));
    let expiries = "SELECT extract(epoch FROM expires_at) FROM beehive_locks ORDER BY name";
    assert_eq!(a.rows(expiries), b.rows(expiries));
    b.takes_and_outlives("x");
    assert!(a.tries("x"));
}

#[test]
fn a_day_of_lease_is_24_hours_across_daylight_saving() {
    let mut a = Database::new().node("a");
    a.run("SET TIME ZONE 'Europe/Amsterdam'");
    // Whatever today is, one of these ends on the other side of a change.
    for days in [1, 90, 180, 270] {
        a.run(&format!(
            "SELECT beehive_try_acquire('x', lease => '{days} days')"
        ));
        a.sees("x", TERM, &(days * 86_400).to_string());
    }
}

#[test]
fn every_field_of_an_interval_counts() {
    let mut a = Database::new().node("a");
    for (lease, seconds) in [
        ("30", "30"),
        ("1 week", "604800"),
        ("1 month", "2592000"),
        ("1 year", "31557600"),
        ("1 day -23 hours", "3600"),
        ("100 years", "3155760000"),
    ] {
        a.run(&format!(
            "SELECT beehive_try_acquire('x', lease => '{lease}')"
        ));
        a.sees("x", TERM, seconds);
    }
}

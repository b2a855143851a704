//! Shared locks and semaphores.

use beehive_tests::{Conn, Database, Inspect, enqueue};

use crate::{ACQUIRE, SHARE, TRY, UNLOCK, held_by_a};

const TRY_SHARE: &str = "SELECT beehive_acquire('x', shared => true, wait => '0') IS NOT NULL";
const PERMIT: &str = "SELECT beehive_acquire('x', permits => 2) IS NOT NULL";
const TRY_PERMIT: &str = "SELECT beehive_acquire('x', permits => 2, wait => '0') IS NOT NULL";

/// A new database in which `a` and `b` have each been granted `x` by this call.
fn two_holders(call: &str) -> (Database, Conn, Conn) {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    assert!(a.is(call) && b.is(call));
    (db, a, b)
}

#[test]
fn shared_holders_each_have_a_row_and_a_token() {
    let (_, mut a, _) = two_holders(SHARE);
    let rows = a.rows("SELECT node, mode FROM beehive_status('x') ORDER BY token");
    assert_eq!(rows, ["a|shared", "b|shared"]);
    assert_eq!(a.status("x", "count(DISTINCT token)"), "2");
}

#[test]
fn an_exclusive_caller_waits_for_the_last_shared_holder() {
    let (db, mut a, mut b) = two_holders(SHARE);
    assert!(!db.node("c").is(TRY));
    let writer = enqueue(&db, "c", ACQUIRE);
    a.run(UNLOCK);
    assert_eq!((a.holders("x"), a.queue("x")), ("b".into(), "c".into()));
    b.run(UNLOCK);
    assert_eq!(writer.text(), "t");
}

#[test]
fn shared_callers_wait_for_the_exclusive_holder_and_enter_together() {
    let (db, mut a) = held_by_a();
    assert!(!db.node("b").is(TRY_SHARE));
    let readers = ["b", "c", "d"].map(|node| enqueue(&db, node, SHARE));
    a.run(UNLOCK);
    assert_eq!(readers.map(|reader| reader.text()), ["t"; 3]);
    assert_eq!(a.holders("x"), "b c d");
}

#[test]
fn a_queued_exclusive_request_holds_back_later_shared_ones() {
    let (db, mut a, mut b) = two_holders(SHARE);
    let writer = enqueue(&db, "writer", ACQUIRE);
    assert!(!db.node("late").is(TRY_SHARE));
    let late = enqueue(&db, "late", SHARE);
    assert!(a.is(TRY_SHARE), "a holder still renews");
    a.run(UNLOCK);
    b.run(UNLOCK);
    let (mut writer, _) = writer.finish();
    assert_eq!(a.holders("x"), "writer");
    writer.run(UNLOCK);
    assert_eq!(late.text(), "t");
}

#[test]
fn shared_callers_enter_when_the_exclusive_request_before_them_is_cancelled() {
    let (db, mut a, _) = two_holders(SHARE);
    let mut writer = db.node("writer");
    writer.run("SELECT beehive_request('x')");
    let late = enqueue(&db, "late", SHARE);
    writer.run(UNLOCK);
    assert_eq!(late.text(), "t");
    assert_eq!(a.holders("x"), "a b late");
}

#[test]
fn an_uncommitted_shared_grant_admits_shared_callers_only() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(&format!("BEGIN; {SHARE}"));
    assert!(!b.is(TRY));
    assert!(b.is(TRY_SHARE));
}

#[test]
fn asking_in_the_other_mode_is_an_error_that_keeps_the_hold() {
    let (_, mut exclusive) = held_by_a();
    let error = exclusive.fails(SHARE, "55006");
    assert!(error.message().contains("\"x\""), "{error}");
    assert_eq!(exclusive.status("x", "mode"), "exclusive");

    let (_, mut shared, _) = two_holders(SHARE);
    shared.fails(ACQUIRE, "55006");
    shared.fails(TRY, "55006");
    assert_eq!(shared.holders("x"), "a b");
}

#[test]
fn an_exclusive_takeover_ends_every_expired_shared_hold() {
    let (db, mut a, mut b) =
        two_holders("SELECT beehive_acquire('x', shared => true, lease => '1 ms') > 0");
    assert!(db.node("c").is(ACQUIRE));
    a.fails("SELECT beehive_renew('x')", "55000");
    b.fails("SELECT beehive_renew('x')", "55000");
    assert_eq!(a.status("x", "node"), "c");
}

#[test]
fn a_semaphore_admits_one_waiter_for_each_that_leaves() {
    let (db, mut a, mut b) = two_holders(PERMIT);
    assert!(!db.node("c").is(TRY_PERMIT));
    assert!(a.is(TRY_PERMIT), "a holder renews in a full semaphore");
    let [c, d] = ["c", "d"].map(|node| enqueue(&db, node, PERMIT));
    a.run(UNLOCK);
    assert_eq!(c.text(), "t");
    assert_eq!((a.holders("x"), a.queue("x")), ("b c".into(), "d".into()));
    b.run(UNLOCK);
    assert_eq!(d.text(), "t");
}

#[test]
fn an_uncommitted_grant_or_unlock_uses_a_permit() {
    let (db, mut a, _) = two_holders(PERMIT);
    let (mut c, mut d) = (db.node("c"), db.node("d"));
    a.run(&format!("BEGIN; {UNLOCK}"));
    assert!(!c.is(TRY_PERMIT));
    a.run("COMMIT");
    assert!(c.is(&format!("BEGIN; {TRY_PERMIT}")));
    assert!(!d.is(TRY_PERMIT));
    c.run("ROLLBACK");
    assert!(d.is(TRY_PERMIT));
}

#[test]
fn a_late_renewal_cannot_overfill_a_semaphore() {
    let (db, mut a, _) = two_holders(PERMIT);
    a.run("SELECT beehive_renew('x', lease => '1 ms')");
    assert!(db.node("c").is(PERMIT));
    a.fails("SELECT beehive_renew('x', lease => '1 min')", "55000");
    assert_eq!(a.holders("x"), "b c");
}

#[test]
fn a_free_permit_is_kept_for_the_request_whose_turn_it_is() {
    let (db, mut a, mut b) = two_holders(PERMIT);
    let (mut c, mut d) = (db.node("c"), db.node("d"));
    c.run("SELECT beehive_request('x', permits => 2)");
    a.run(UNLOCK);
    assert!(!d.is(TRY_PERMIT));
    b.run(UNLOCK);
    assert!(d.is(PERMIT));
    assert!(c.is("SELECT beehive_await('x', wait => '0') IS NOT NULL"));
}

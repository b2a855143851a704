//! `beehive_acquire` and its `wait`.

use beehive_tests::{Database, Inspect, enqueue};

use crate::{ACQUIRE, TRY, UNLOCK, held_by_a};

#[test]
fn a_free_lock_is_granted_with_what_the_caller_gave() {
    let mut a = Database::new().connect();
    let token = a.int(
        "SELECT beehive_acquire('x', 'a', lease => '90 s', thread => 't', description => 'why',
                                metadata => '{\"port\": 1}')",
    );
    assert_eq!(
        a.status(
            "x",
            "token, node, thread, mode, lease, description, metadata"
        ),
        format!("{token}|a|t|exclusive|00:01:30|why|{{\"port\": 1}}")
    );
}

#[test]
fn a_waiter_gets_a_greater_token_when_the_holder_unlocks() {
    let (db, mut a) = held_by_a();
    let first = a.int("SELECT beehive_token('x')");
    let b = enqueue(
        &db,
        "b",
        "SELECT beehive_acquire('x', description => 'next')",
    );
    a.run(UNLOCK);
    let second = b.text();
    assert!(second.parse::<i64>().unwrap() > first);
    assert_eq!(
        a.status("x", "node, token, description"),
        format!("b|{second}|next")
    );
    assert_eq!(a.queue("x"), "");
}

#[test]
fn a_wait_of_zero_or_less_only_tries() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    for wait in ["0", "-1 s", "-100 years"] {
        assert!(b.is(&format!(
            "SELECT beehive_acquire('x', wait => '{wait}') IS NULL"
        )));
        assert!(b.is(&format!(
            "SELECT beehive_acquire('free {wait}', wait => '{wait}') > 0"
        )));
    }
    assert_eq!(a.queue("x"), "");
}

#[test]
fn a_wait_that_passes_gives_null_no_sooner_and_leaves_nothing() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    let outcome = b.text(
        "SELECT beehive_acquire('x', wait => '200 ms'),
                clock_timestamp() - statement_timestamp() >= '200 ms'",
    );
    assert_eq!(outcome, "NULL|t");
    assert_eq!(a.queue("x"), "");
    a.run(UNLOCK);
    assert!(db.node("c").is(TRY));
}

#[test]
fn a_wait_that_passes_in_an_open_transaction_keeps_no_place() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    assert!(b.is("BEGIN; SELECT beehive_acquire('x', wait => '20 ms') IS NULL"));
    a.run(UNLOCK);
    assert!(db.node("c").is(TRY));
}

#[test]
fn a_very_long_wait_does_not_overflow() {
    let (db, mut a) = held_by_a();
    let b = enqueue(
        &db,
        "b",
        "SELECT beehive_acquire('x', wait => '99 years') > 0",
    );
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
}

#[test]
fn the_lease_starts_at_the_grant() {
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", "SELECT beehive_acquire('x', lease => '1 min')");
    a.outlast("200 ms");
    let freed = a.now();
    a.run(UNLOCK);
    b.finish();
    let columns = format!(
        "acquired_at > '{freed}'::timestamptz - interval '50 ms', expires_at - acquired_at"
    );
    assert_eq!(a.status("x", &columns), "t|00:01:00");
}

#[test]
fn a_waiter_keeps_its_place_for_longer_than_its_lease() {
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", "SELECT beehive_acquire('x', lease => '20 ms')");
    let c = enqueue(&db, "c", "SELECT beehive_acquire('x')");
    a.outlast("100 ms");
    assert_eq!(a.queue("x"), "b c");
    a.run(UNLOCK);
    assert!(b.text().parse::<i64>().unwrap() < c.text().parse().unwrap());
}

#[test]
fn threads_of_one_node_wait_for_each_other() {
    let (db, mut a) = held_by_a();
    let thread = enqueue(&db, "a", "SELECT beehive_acquire('x', thread => 't')");
    a.run(UNLOCK);
    thread.finish();
    assert_eq!(a.status("x", "node, thread"), "a|t");
}

#[test]
fn waiting_works_at_every_isolation_level() {
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let (db, mut a) = held_by_a();
        let b = enqueue(
            &db,
            "b",
            &format!("BEGIN ISOLATION LEVEL {level}; {ACQUIRE}; COMMIT"),
        );
        a.run("SELECT beehive_renew('x')");
        a.run(UNLOCK);
        assert_eq!(b.text(), "t", "{level}");
        assert_eq!(a.holders("x"), "b", "{level}");
    }
}

#[test]
fn locks_of_one_name_in_two_databases_have_separate_queues() {
    let ((db, mut a), (other_db, mut other_a)) = (held_by_a(), held_by_a());
    let b = enqueue(&db, "b", ACQUIRE);
    assert_eq!(other_a.queue("x"), "");
    other_a.run(UNLOCK);
    assert!(other_db.node("c").is(TRY));
    assert_eq!(a.queue("x"), "b");
    a.run(UNLOCK);
    assert_eq!(b.text(), "t");
}

#[test]
fn the_longest_name_node_and_thread_can_wait() {
    let db = Database::new();
    let (mut a, long) = (db.node("a"), "🐝".repeat(255));
    a.run(&format!("SELECT beehive_acquire('{long}')"));
    let b = enqueue(
        &db,
        &long,
        &format!("SELECT beehive_acquire('{long}', thread => '{long}') > 0"),
    );
    assert_eq!(
        a.text("SELECT name, node, thread FROM beehive_requests"),
        [long.as_str(); 3].join("|")
    );
    a.run(&format!("SELECT beehive_unlock('{long}')"));
    assert_eq!(b.text(), "t");
}

#[test]
fn bad_arguments_are_refused_and_change_nothing() {
    let mut a = Database::new().node("a");
    for arguments in [
        "NULL",
        "''",
        "'x', NULL",
        "'x', lease => '0'",
        "'x', if_held => 'steal'",
        "'x', permits => 0",
        "'x', permits => -1",
    ] {
        for call in [
            "SELECT beehive_acquire",
            "SELECT beehive_request",
            "CALL beehive_lock",
        ] {
            a.fails(&format!("{call}({arguments})"), "22023");
        }
    }
    assert_eq!(a.int("SELECT count(*) FROM beehive_locks"), 0);
    assert_eq!(a.queue("x"), "");
}

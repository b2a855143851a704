//! Waits that end early grant nothing and leave nothing behind.

use beehive_tests::{Conn, Database, Inspect, Psql, enqueue};

use crate::{ACQUIRE, TRY, UNLOCK, held_by_a};

const BLOCKING_CALLS: [&str; 4] = [
    ACQUIRE,
    "CALL beehive_lock('x')",
    "SELECT beehive_acquire_all('{w,x,y}')",
    "SELECT beehive_job_start('x', wait => '1 min')",
];

/// Interrupts each kind of blocking call by `b`, which must then have neither hold nor place.
fn leaves_nothing(interrupt: impl Fn(&Database, &mut Conn, &str)) {
    let (db, mut a) = held_by_a();
    for call in BLOCKING_CALLS {
        interrupt(&db, &mut a, call);
        let traces = "SELECT name FROM beehive_locks WHERE node = 'b'
                      UNION ALL SELECT name FROM beehive_requests";
        assert_eq!(a.rows(traces), [""; 0], "{call}");
        a.run(UNLOCK);
        assert!(a.is(TRY), "{call}");
    }
}

#[test]
fn a_cancel_ends_a_wait() {
    leaves_nothing(|db, a, call| {
        let b = enqueue(db, "b", call);
        a.run(&format!("SELECT pg_cancel_backend({})", b.pid()));
        let (mut b, _) = b.fails("57014");
        assert!(!b.is(TRY), "the connection is still usable");
    });
}

fn times_out(setting: &str, sqlstate: &str) {
    leaves_nothing(|db, _, call| {
        let mut b = db.node("b");
        b.run(&format!("SET {setting}_timeout = '300 ms'"));
        let error = b.fails(call, sqlstate);
        assert_eq!(
            error.message(),
            format!("canceling statement due to {setting} timeout")
        );
    });
}

#[test]
fn statement_timeout_ends_a_wait() {
    times_out("statement", "57014");
}

#[test]
fn lock_timeout_ends_a_wait() {
    times_out("lock", "55P03");
}

#[test]
fn lock_timeout_counts_the_whole_wait_however_often_the_waiter_is_woken() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run("SET lock_timeout = '1.5 s'");
    let b = b.spawn("CALL beehive_lock('x')");
    while !b.is_finished() {
        a.run(&format!(
            "BEGIN; {UNLOCK}; ROLLBACK; SELECT beehive_renew('x'), pg_sleep(0.02)"
        ));
    }
    b.fails("55P03");
}

#[test]
fn terminating_the_backend_ends_a_wait() {
    leaves_nothing(|db, a, call| {
        let b = enqueue(db, "b", call);
        let pid = b.pid();
        a.run(&format!("SELECT pg_terminate_backend({pid})"));
        assert!(b.outcome().1.is_err());
        a.wait_for_exit(pid);
    });
}

#[test]
fn a_client_that_is_killed_ends_its_wait() {
    leaves_nothing(|db, a, call| {
        let mut b = Psql::start(db);
        b.block(
            db,
            &format!("SET beehive.node_id = b; SET statement_timeout = 0; {call};"),
        );
        let pid = b.backend();
        drop(b);
        a.wait_for_exit(pid);
    });
}

#[test]
fn a_timeout_that_is_caught_leaves_no_place_in_the_open_transaction() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run(
        "BEGIN; SET LOCAL lock_timeout = '20 ms';
         DO $$ BEGIN PERFORM beehive_acquire('x'); EXCEPTION WHEN lock_not_available THEN END $$",
    );
    assert_eq!(a.queue("x"), "");
    a.run(UNLOCK);
    assert!(db.node("c").is(TRY));
}

#[test]
fn a_dead_waiter_in_the_middle_lets_nobody_jump() {
    let (db, mut a) = held_by_a();
    let b = enqueue(&db, "b", ACQUIRE);
    let mut c = Psql::start(&db);
    c.block(&db, "SELECT beehive_acquire('x', 'c');");
    let d = enqueue(&db, "d", ACQUIRE);
    assert_eq!(a.queue("x"), "b c d");
    drop(c);
    a.wait_for_queue("x", "b d");
    assert_eq!(a.holders("x"), "a");
    a.run(UNLOCK);
    let (mut b, _) = b.finish();
    assert_eq!(a.queue("x"), "d");
    b.run(UNLOCK);
    assert_eq!(d.text(), "t");
}

#[test]
fn a_lock_is_not_handed_to_a_client_that_has_just_died() {
    let (db, mut a) = held_by_a();
    let mut b = Psql::start(&db);
    b.block(&db, "SELECT beehive_acquire('x', 'b', lease => '1 hour');");
    let c = enqueue(&db, "c", ACQUIRE);
    drop(b);
    a.run(UNLOCK);
    assert_eq!(c.text(), "t");
}

#[test]
fn readers_enter_when_the_blocked_writer_before_them_gives_up() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(crate::SHARE);
    let writer = enqueue(&db, "b", ACQUIRE);
    let reader = enqueue(&db, "c", crate::SHARE);
    a.run(&format!("SELECT pg_cancel_backend({})", writer.pid()));
    assert_eq!(reader.text(), "t");
    writer.fails("57014");
}

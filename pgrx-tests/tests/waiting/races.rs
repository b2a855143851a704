//! Many waiters at once.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use beehive_tests::postgres::error::SqlState;
use beehive_tests::{Database, Inspect, enqueue, together};

use crate::{ACQUIRE, UNLOCK, held_by_a};

const WORKERS: usize = 8;
const ROUNDS: usize = 100;

/// Each round is a hand-over, so this would run out of patience if waiters were served only by
/// their periodic recheck.
#[test]
fn callers_of_every_kind_lose_no_update_and_tokens_rise() {
    let db = Database::new();
    let mut observer = db.connect();
    observer.run("CREATE TABLE counter AS SELECT 0 AS n, 0::bigint AS token");
    together(WORKERS, |worker| {
        let mut conn = db.node(&format!("worker {worker}"));
        for round in 0..ROUNDS {
            let token = match (worker + round) % 4 {
                0 => conn.int("SELECT beehive_acquire('x')"),
                1 => conn.int("CALL beehive_lock('x')"),
                2 => conn.int("SELECT beehive_acquire_all('{x}'); SELECT beehive_token('x')"),
                _ => {
                    conn.run("SELECT beehive_request('x')");
                    conn.int("SELECT beehive_await('x')")
                }
            };
            let n = conn.int(&format!("SELECT n FROM counter WHERE token < {token}"));
            conn.run(&format!(
                "{UNLOCK}; UPDATE counter SET n = {n} + 1, token = {token}"
            ));
        }
    });
    assert_eq!(
        observer.text("SELECT n FROM counter"),
        (WORKERS * ROUNDS).to_string()
    );
}

#[test]
fn readers_never_meet_a_writer_and_a_semaphore_never_overflows() {
    const PERMITS: i32 = 3;
    let db = Database::new();
    let load = AtomicI32::new(0);
    together(WORKERS, |worker| {
        let mut conn = db.node(&format!("worker {worker}"));
        let mut random = fastrand::Rng::with_seed(worker as u64);
        for _ in 0..ROUNDS {
            let (permits, weight) = match random.u8(..4) {
                0 => ("NULL".to_owned(), PERMITS),
                _ => (PERMITS.to_string(), 1),
            };
            assert!(conn.is(&format!(
                "BEGIN; SELECT beehive_acquire('x', permits => {permits}) > 0"
            )));
            assert!(load.fetch_add(weight, SeqCst) + weight <= PERMITS);
            let commits = random.bool();
            conn.run(if commits { "COMMIT" } else { "SELECT" });
            load.fetch_sub(weight, SeqCst);
            conn.run(if commits { UNLOCK } else { "ROLLBACK" });
        }
    });
}

#[test]
fn a_wait_that_ends_as_the_lock_is_freed_either_grants_or_does_not() {
    let db = Database::new();
    together(WORKERS, |worker| {
        let mut conn = db.node(&format!("worker {worker}"));
        let mut random = fastrand::Rng::with_seed(worker as u64);
        for _ in 0..ROUNDS {
            let (wait, timeout) = (random.u32(1..3000), random.u32(1..4));
            let outcome = conn.try_rows(&format!(
                "SET LOCAL lock_timeout = {timeout};
                 SELECT beehive_acquire('x', wait => '{wait} us') IS NOT NULL"
            ));
            let granted = match outcome {
                Ok(rows) => rows == ["t"],
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => false,
                Err(error) => panic!("{error:?}"),
            };
            assert_eq!(conn.is("SELECT beehive_release('x')"), granted);
        }
    });
    assert_eq!(db.connect().queue("x"), "");
}

#[test]
fn eighty_blocked_callers_are_served_in_order() {
    let (db, mut a) = held_by_a();
    let call = format!("{ACQUIRE}; SELECT beehive_token('x'), beehive_release('x')");
    let waiters: Vec<_> = (0..80)
        .map(|n| enqueue(&db, &format!("waiter {n}"), &call))
        .collect();
    a.run(UNLOCK);
    let tokens: Vec<i64> = waiters
        .into_iter()
        .map(|waiter| waiter.text().trim_end_matches("|t").parse().unwrap())
        .collect();
    assert!(tokens.is_sorted(), "{tokens:?}");
}

//! Takeovers that land while a guarded transaction commits.

use std::sync::Barrier;

use beehive_tests::{Inspect, Replication, Server, enqueue, together};

use crate::TRY;
use crate::guard::{GUARD, WRITE, WRITES, workplace};

#[test]
fn a_takeover_during_deferred_triggers_fails_the_commit() {
    let (_, mut a, mut b) = workplace();
    b.run(
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER pause AFTER INSERT ON work INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION pause();
         SELECT pg_advisory_lock(1)",
    );
    a.run(&format!("BEGIN; {GUARD}; {WRITE}"));
    let commit = a.block("COMMIT");
    assert!(b.is(TRY));
    b.run("SELECT pg_advisory_unlock(1)");
    commit.fails("55000");
    assert_eq!(b.int(WRITES), 0);
}

/// A commit that waits for its standby has passed the guard's check, but is not yet visible.
#[test]
fn a_takeover_waits_from_the_check_until_the_commit_is_visible() {
    let primary = Server::new();
    let db = primary.create_database("app");
    let mut standby = primary.standby(Replication::Synchronous);
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("CREATE TABLE work (); SELECT beehive_acquire('x', lease => '1 ms')");
    a.wait_for_expiry("x");
    a.run(&format!("BEGIN; {GUARD}; {WRITE}"));
    standby.stop();
    let commit = a.block("COMMIT");

    assert!(!b.is(TRY));
    db.node("a")
        .run("BEGIN; SELECT beehive_renew('x'); ROLLBACK");
    let successor = enqueue(&db, "c", &format!("SELECT beehive_acquire('x'); {WRITES}"));
    standby.start();
    commit.outcome().1.unwrap();
    assert_eq!(successor.text(), "1");
}

#[test]
fn in_a_race_the_successor_sees_every_write_that_commits() {
    const ROUNDS: usize = 400;
    let (db, mut observer, _) = workplace();
    observer.run("ALTER TABLE work ADD round int");
    let step = Barrier::new(2);
    // Errors are collected, since a panic would leave the other side at the barrier.
    let outcomes = together(2, |side| {
        let mut conn = db.node(["a", "b"][side]);
        let mut random = fastrand::Rng::with_seed(side as u64);
        let race = |round| {
            let [before, racing] = match side {
                0 => [
                    format!(
                        "BEGIN; SELECT beehive_acquire('{round}', lease => '1 us'); COMMIT;
                         BEGIN; SELECT beehive_guard('{round}'); INSERT INTO work VALUES ({round})"
                    ),
                    "COMMIT; SELECT 1".to_owned(),
                ],
                _ => [
                    String::new(),
                    format!("SELECT beehive_acquire('{round}'); {WRITES} WHERE round = {round}"),
                ],
            };
            let prepared = conn.try_rows(&before);
            step.wait();
            let delay = random.u32(..500);
            prepared.and(conn.try_rows(&format!(
                "SELECT max(n) FROM generate_series(0, {delay}) n; {racing}"
            )))
        };
        (0..ROUNDS).map(race).collect::<Vec<_>>()
    });
    for (round, (commit, seen)) in outcomes[0].iter().zip(&outcomes[1]).enumerate() {
        if let Err(error) = commit {
            assert_eq!(
                error.code().map(|code| code.code()),
                Some("55000"),
                "{error:?}"
            );
        }
        let committed = u8::from(commit.is_ok()).to_string();
        assert_eq!(seen.as_ref().unwrap(), &[committed], "round {round}");
    }
}

//! Many callers on one tree at once.

use beehive_tests::{Database, Locks, race};

use super::Paths;

const TREE: [&str; 7] = ["t", "t/1", "t/2", "t/1/x", "t/1/y", "t/2/x", "t/1/x/z"];

/// Each caller writes its path into `inside` while it has it, and looks for a related one there.
#[test]
fn related_paths_never_have_two_holders_and_nobody_deadlocks() {
    let db = Database::new();
    let mut admin = db.connect();
    admin.run("CREATE UNLOGGED TABLE inside (path text, node int)");
    race(&mut db.nodes(6), |index, node| {
        node.run("SET deadlock_timeout = '20 ms'; SET synchronous_commit = off");
        for round in 0..60 {
            let path = TREE[(index * 3 + round * (index + 1)) % TREE.len()];
            match round % 3 {
                0 if !node.tries_path(path) => continue,
                1 => node.run(&format!(
                    "SELECT beehive_request_path('{path}'); COMMIT; SELECT beehive_await('{path}')"
                )),
                _ => assert!(node.is(&super::acquire(path))),
            }
            node.run(&format!("INSERT INTO inside VALUES ('{path}', {index})"));
            let related = format!(
                "SELECT path FROM inside WHERE node <> {index}
                 AND (starts_with(path, '{path}') OR starts_with('{path}', path))"
            );
            node.gives(&related, "");
            node.run(&format!(
                "DELETE FROM inside WHERE node = {index}; SELECT beehive_unlock('{path}')"
            ));
        }
    });
    assert_eq!(admin.intents(), 0);
}

/// Leases are so short that most holds are taken over, from above, from below or by name.
#[test]
fn guarded_work_under_expiring_paths_loses_no_update() {
    let db = Database::new();
    let mut admin = db.connect();
    admin.run("CREATE TABLE counter AS SELECT 0 AS n");
    let commits = race(&mut db.nodes(4), |index, node| {
        node.run("SET beehive.evict_stalled = off");
        let chain = ["t", "t/1", "t/1/x", "t/1/x/z"];
        let mut commits = 0;
        for round in 0.. {
            let (path, lease) = (chain[(index + round) % chain.len()], 1 << (round % 8));
            let token = node.int(&format!(
                "SELECT beehive_acquire_path('{path}', lease => '{lease} ms')"
            ));
            let seen = node.int("SELECT n FROM counter");
            let work = format!(
                "SELECT beehive_guard('{path}', token => {token}); UPDATE counter SET n = {seen} + 1"
            );
            match node.try_rows(&work) {
                Ok(_) => commits += 1,
                Err(error) => assert_eq!(error.code().map(|it| it.code()), Some("55000")),
            }
            node.run(&format!("SELECT beehive_release('{path}')"));
            if commits == 25 {
                break;
            }
        }
        commits
    });
    assert_eq!(
        admin.int("SELECT n FROM counter"),
        commits.iter().sum::<i64>()
    );
    assert_eq!(admin.intents(), 0);
}

/// Nobody unlocks, so nearly every grant has to take over expired paths first, while others arrive.
#[test]
fn callers_that_take_over_expired_paths_never_deadlock() {
    let db = Database::new();
    race(&mut db.nodes(6), |index, node| {
        node.run("SET deadlock_timeout = '20 ms'");
        for round in 0..120 {
            let path = TREE[(index + round * (index + 1)) % TREE.len()];
            node.int(&format!(
                "SELECT beehive_acquire_path('{path}', thread => '{round}', lease => '1 ms')"
            ));
        }
    });
}

/// If the refused caller kept its takeover and waited, whoever it waits for could be waiting for it.
#[test]
fn a_takeover_is_undone_if_another_caller_gets_in_before_the_grant() {
    for (above, other) in [("t/1", "t/1/y"), ("t/1", "t/1/y/z"), ("t", "t/2")] {
        let db = Database::new();
        let (mut admin, mut a) = (db.connect(), db.node("a"));
        a.outlives_path("t/1/x");
        admin.run(
            "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
             CREATE TRIGGER pause AFTER UPDATE OR DELETE ON beehive_private.entries
                 FOR EACH ROW WHEN (old.name = 't/1/x') EXECUTE FUNCTION pause();
             SELECT pg_advisory_lock(1)",
        );
        let call = format!("SELECT beehive_acquire_path('{above}', wait => '0') IS NULL");
        let taker = db.node("taker").block(&call);
        db.node("b").takes_path(other);
        admin.run("SELECT pg_advisory_unlock(1)");
        assert_eq!(taker.text(), "t", "{above}");
        a.gives("SELECT beehive_renew('t/1/x') IS NOT NULL", "t");
    }
}

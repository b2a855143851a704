//! Many callers on one tree at once.

use beehive_tests::{Database, Locks, race};

use crate::Paths;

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
                _ => assert!(node.is(&crate::acquire(path))),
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

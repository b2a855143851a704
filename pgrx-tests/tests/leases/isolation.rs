//! At every isolation level, calls decide on the present and contention is no error.

use beehive_tests::{Conn, Database, ISOLATION_LEVELS, Locks};

/// Runs `test` at each level with a connection of node `a` whose snapshot is already taken, and a
/// connection of node `b` in autocommit. Both know the lock `old`, which `a` holds.
fn with_an_old_snapshot(test: impl Fn(&mut Conn, &mut Conn)) {
    for level in ISOLATION_LEVELS {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        a.takes("old");
        a.run(&format!(
            "BEGIN ISOLATION LEVEL {level}; SELECT count(*) FROM beehive_locks"
        ));
        println!("at {level}");
        test(&mut a, &mut b);
        a.run("COMMIT");
    }
}

#[test]
fn a_grant_after_the_snapshot_is_respected() {
    with_an_old_snapshot(|a, b| {
        b.takes("new");
        assert!(!a.tries("new"));
        assert!(!a.is("SELECT beehive_create('new')"));
        a.sees("new", "state, node", "held|b");
    });
}

#[test]
fn an_unlock_after_the_snapshot_frees_the_lock() {
    with_an_old_snapshot(|a, b| {
        let earlier = b.takes("new");
        assert!(!a.tries("new"));
        b.run("SELECT beehive_unlock('new')");
        assert!(a.takes("new") > earlier);
    });
}

#[test]
fn a_loss_after_the_snapshot_is_noticed() {
    with_an_old_snapshot(|a, b| {
        b.run("SELECT beehive_renew('old', 'a', lease => '1 ms')");
        b.wait_until("SELECT beehive_try_acquire('old')");
        a.gives(
            "SELECT beehive_is_held('old'), beehive_token('old'), beehive_try_acquire('old'),
                    beehive_release('old'), beehive_release_node()",
            "f|NULL|f|f|0",
        );
        a.fails("SELECT beehive_renew('old')", "55000");
    });
}

#[test]
fn a_renewal_after_the_snapshot_is_no_serialization_failure() {
    with_an_old_snapshot(|a, b| {
        b.run("SELECT beehive_renew('old', 'a'), beehive_try_acquire('new', 'a')");
        a.run("SELECT beehive_renew('old'), beehive_unlock('old')");
        a.gives("SELECT beehive_release_node()", "1");
    });
}

#[test]
fn a_hold_that_began_and_expired_after_the_snapshot_can_be_taken() {
    with_an_old_snapshot(|a, b| {
        let lost = b.takes_and_outlives("new");
        assert!(a.takes("new") > lost);
    });
}

#[test]
fn transactions_that_read_each_others_locks_both_commit() {
    with_an_old_snapshot(|a, b| {
        b.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM beehive_held_locks");
        a.takes("x");
        b.takes("y");
        assert!(!a.tries("y"));
        assert!(!b.tries("x"));
        b.run("COMMIT");
    });
}

#[test]
fn calls_and_views_take_no_predicate_locks() {
    let mut a = Database::new().node("a");
    a.takes_and_outlives("x");
    a.run("CREATE TABLE control ()");
    a.run(
        "BEGIN ISOLATION LEVEL SERIALIZABLE;
         SELECT beehive_try_acquire('x', 'b'), beehive_release_node('b'), beehive_status('x');
         TABLE beehive_locks; TABLE beehive_held_locks; TABLE control",
    );
    a.gives(
        "SELECT relation::regclass FROM pg_locks WHERE mode = 'SIReadLock' AND pid = pg_backend_pid()",
        "control",
    );
}

//! `beehive_guard`: a transaction commits only if its hold has not ended.

use beehive_tests::{Conn, Database, Inspect};

use crate::{HEARTBEAT, TRY, UNLOCK, expired_hold_of_a};

pub const GUARD: &str = "SELECT beehive_guard('x')";
pub const WRITE: &str = "INSERT INTO work DEFAULT VALUES";
pub const WRITES: &str = "SELECT count(*) FROM work";

/// A table `work`, and connections of `a`, whose hold of `x` anyone may take, and of `b`.
pub fn workplace() -> (Database, Conn, Conn) {
    let (db, a, mut b) = expired_hold_of_a("1 ms");
    b.run("CREATE TABLE work ()");
    (db, a, b)
}

/// The same, with `a` in a guarded transaction that has written.
fn guarded() -> (Database, Conn, Conn) {
    let (db, mut a, b) = workplace();
    a.run(&format!("BEGIN; {GUARD}; {WRITE}"));
    (db, a, b)
}

#[track_caller]
fn assert_commits(conn: &mut Conn) {
    conn.run("COMMIT");
    assert_eq!(conn.int(WRITES), 1);
}

#[track_caller]
fn assert_cannot_commit(conn: &mut Conn) {
    let error = conn.fails("COMMIT", "55000");
    assert!(error.message().contains("\"x\""), "{error}");
    assert_eq!(conn.int(WRITES), 0);
}

#[test]
fn it_fails_at_once_without_the_hold() {
    let (_, mut a, mut b) = workplace();
    b.fails(GUARD, "55000");
    for arguments in [
        "'unknown'",
        "'x', thread => 't'",
        "'x', token => 1",
        "'x', token => NULL",
    ] {
        a.fails(&format!("SELECT beehive_guard({arguments})"), "55000");
    }
    a.run("SELECT beehive_guard('x', token => token) FROM beehive_status('x')");
}

#[test]
fn an_expired_hold_that_nobody_took_commits() {
    assert_commits(&mut guarded().1);
}

#[test]
fn a_takeover_is_not_delayed_and_the_commit_fails_at_every_isolation_level() {
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let (_, mut a, mut b) = workplace();
        a.run(&format!("BEGIN ISOLATION LEVEL {level}; {GUARD}; {WRITE}"));
        assert!(b.is(TRY));
        assert_cannot_commit(&mut a);
        a.run(WRITE);
    }
}

#[test]
fn any_other_transaction_that_ends_the_hold_or_is_ending_it_fails_the_commit() {
    for end in [
        TRY,
        "SELECT beehive_force_unlock('x')",
        "SELECT beehive_unlock('x', 'a')",
        "SELECT beehive_release_node('a')",
        "SELECT beehive_acquire('x', 'a', if_held => 'replace')",
    ] {
        for commit in ["COMMIT", ""] {
            let (_, mut a, mut b) = guarded();
            b.run(&format!("BEGIN; {end}; {commit}"));
            assert_cannot_commit(&mut a);
        }
    }
}

#[test]
fn a_takeover_that_rolled_back_does_no_harm() {
    let (_, mut a, mut b) = guarded();
    assert!(b.is(&format!("BEGIN; {TRY}; ROLLBACK")));
    assert_commits(&mut a);
}

#[test]
fn renewals_on_another_connection_are_not_delayed_and_do_no_harm() {
    for commit in ["COMMIT", ""] {
        let (db, mut a, _) = guarded();
        let mut timer = db.node("a");
        timer.run(&format!(
            "BEGIN; SELECT beehive_renew('x', lease => '1 min'); {HEARTBEAT}; {commit}"
        ));
        assert_commits(&mut a);
    }
}

#[test]
fn getting_the_lock_back_under_a_new_token_does_not_help() {
    for same_connection in [false, true] {
        let (db, mut a, mut b) = guarded();
        b.run(&format!("{TRY}; {UNLOCK}"));
        if same_connection {
            a.run(&format!("{TRY}; {GUARD}"));
        } else {
            assert!(db.node("a").is(TRY));
        }
        assert_cannot_commit(&mut a);
    }
}

#[test]
fn a_transaction_may_end_its_own_hold() {
    for end in [
        UNLOCK,
        "SELECT beehive_release_node()",
        "SAVEPOINT s; SELECT beehive_release('x'); RELEASE s",
        "SELECT beehive_acquire('x', if_held => 'replace')",
    ] {
        let (_, mut a, _) = guarded();
        a.run(end);
        assert_commits(&mut a);
    }
}

#[test]
fn a_transaction_may_take_guard_and_unlock() {
    let (_, _, mut b) = workplace();
    b.run(&format!("BEGIN; {TRY}; {GUARD}; {WRITE}; {UNLOCK}"));
    assert_commits(&mut b);
}

#[test]
fn an_unlock_that_was_rolled_back_to_a_savepoint_excuses_no_takeover() {
    let (_, mut a, mut b) = guarded();
    a.run(&format!("SAVEPOINT s; {UNLOCK}; ROLLBACK TO s"));
    assert!(b.is(TRY));
    assert_cannot_commit(&mut a);
}

#[test]
fn a_release_that_finds_the_hold_lost_excuses_no_takeover() {
    let (_, mut a, mut b) = guarded();
    assert!(b.is(TRY));
    assert!(!a.is("SELECT beehive_release('x')"));
    assert_cannot_commit(&mut a);
}

#[test]
fn a_guard_lasts_unless_it_is_rolled_back() {
    for (steps, lasts) in [
        ("SAVEPOINT s; ?; RELEASE s", true),
        ("?; SAVEPOINT s; ?; ROLLBACK TO s", true),
        (
            "SAVEPOINT s; ?; RELEASE s; SAVEPOINT t; ROLLBACK TO t",
            true,
        ),
        ("SAVEPOINT s; ?; ROLLBACK TO s; ?", true),
        ("SAVEPOINT s; ?; ROLLBACK TO s", false),
        (
            "SAVEPOINT s; SAVEPOINT t; ?; RELEASE t; ROLLBACK TO s",
            false,
        ),
        ("?; ROLLBACK; BEGIN", false),
        ("?; COMMIT AND CHAIN", false),
    ] {
        let (_, mut a, mut b) = workplace();
        a.run(&format!("BEGIN; {}; {WRITE}", steps.replace('?', GUARD)));
        assert!(b.is(TRY));
        assert_eq!(a.try_rows("COMMIT").is_err(), lasts, "{steps}");
        assert_eq!(b.int(WRITES), i64::from(!lasts), "{steps}");
    }
}

#[test]
fn every_one_of_several_guards_counts() {
    let (_, mut a, mut b) = workplace();
    a.run("SELECT beehive_acquire_all('{w,y}')");
    a.run(&format!(
        "BEGIN; SELECT beehive_guard(unnest('{{w,x,y}}'::text[])); {WRITE}"
    ));
    assert!(b.is(TRY));
    assert_cannot_commit(&mut a);
}

#[test]
fn a_shared_hold_is_guarded_apart_from_its_fellows() {
    let (_, mut a, mut b) = workplace();
    a.run(&format!(
        "{UNLOCK}; SELECT beehive_acquire('x', unnest('{{a,b}}'::text[]), shared => true)"
    ));
    a.run(&format!("BEGIN; {GUARD}; {WRITE}"));
    b.run(UNLOCK);
    assert_commits(&mut a);
    assert_eq!(a.holders("x"), "a");
}

#[test]
fn a_kept_hold_whose_connection_ended_and_that_was_taken_fails_the_commit() {
    let (db, mut a, mut b) = workplace();
    let mut keeper = db.node("a");
    keeper.run(&format!(
        "{UNLOCK}; SELECT beehive_acquire('x', keep_alive => true)"
    ));
    a.run(&format!("BEGIN; {GUARD}; {WRITE}"));
    drop(keeper);
    b.run("SELECT beehive_acquire('x')");
    assert_cannot_commit(&mut a);
}

#[test]
fn a_guarded_transaction_cannot_be_prepared() {
    let (db, mut a, _) = guarded();
    let prepare = format!("PREPARE TRANSACTION '{}'", db.name());
    a.fails(&prepare, "0A000");
    assert_eq!(a.int(WRITES), 0);
    a.run(&format!("BEGIN; {WRITE}; {prepare}"));
    a.run(&format!("COMMIT PREPARED '{}'", db.name()));
    assert_eq!(a.int(WRITES), 1);
}

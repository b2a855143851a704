//! Two connections of one holder take turns.

use beehive_tests::{Conn, Database, ISOLATION_LEVELS, Locks, race};

fn twins() -> (Conn, Conn) {
    let db = Database::new();
    (db.node("a"), db.node("a"))
}

#[test]
fn a_try_waits_for_the_holders_own_grant_and_shares_it() {
    let db = Database::new();
    for level in ISOLATION_LEVELS {
        let mut first = db.node("a");
        first.run("BEGIN");
        let token = first.takes(level);
        let second = db.node("a").block(&format!(
            "BEGIN ISOLATION LEVEL {level}; SELECT beehive_try_acquire('{level}'); COMMIT"
        ));
        first.run("COMMIT");
        assert_eq!(second.text(), "t");
        first.sees(level, "token, hold_count", &format!("{token}|1"));
    }
}

#[test]
fn a_try_takes_a_new_hold_when_the_holders_own_grant_is_rolled_back() {
    let (mut first, second) = twins();
    first.run("BEGIN; SAVEPOINT s");
    let undone = first.takes("x");
    let second = second.block("SELECT beehive_try_acquire('x')");
    first.run("ROLLBACK TO s");
    assert_eq!(second.text(), "t");
    first.sees("x", &format!("state, token > {undone}"), "held|t");
}

#[test]
fn a_renewal_behind_an_unlock_fails_if_that_commits() {
    let (mut first, second) = twins();
    first.takes("x");
    first.run("BEGIN; SELECT beehive_unlock('x')");
    let second = second.block("SELECT beehive_renew('x')");
    first.run("COMMIT");
    second.fails("55000");
    first.sees("x", "state", "free");
}

#[test]
fn a_renewal_behind_an_unlock_succeeds_if_that_is_rolled_back() {
    let (mut first, second) = twins();
    first.takes("x");
    first.run("BEGIN; SELECT beehive_unlock('x')");
    let second = second.block("SELECT beehive_renew('x', lease => '1 hour')");
    first.run("ROLLBACK");
    second.finish();
    first.sees("x", "state, lease", "held|01:00:00");
}

#[test]
fn giving_up_waits_for_the_holders_own_renewal() {
    let db = Database::new();
    let mut first = db.node("a");
    for (call, result) in [
        ("beehive_unlock('x')", ""),
        ("beehive_release('x')", "t"),
        ("beehive_release_node()", "1"),
    ] {
        first.takes("x");
        first.run("BEGIN; SELECT beehive_renew('x')");
        let second = db.node("a").block(&format!("SELECT {call}"));
        first.run("COMMIT");
        assert_eq!(second.text(), result);
        first.sees("x", "state", "free");
    }
}

#[test]
fn an_uncommitted_grant_is_not_yet_the_other_connections_to_rely_on() {
    let (mut first, mut second) = twins();
    first.run("BEGIN; SELECT beehive_try_acquire('x')");
    second.gives("SELECT beehive_is_held('x'), beehive_token('x')", "f|NULL");
}

#[test]
fn another_thread_of_the_node_is_refused_without_waiting() {
    let (mut first, mut second) = twins();
    first.run("BEGIN; SELECT beehive_try_acquire('x', thread => '1')");
    assert!(!second.is("SELECT beehive_try_acquire('x', thread => '2')"));
}

#[test]
fn timeouts_end_the_wait_for_a_turn() {
    let (mut first, mut second) = twins();
    first.run("BEGIN; SELECT beehive_try_acquire('x')");
    for (setting, sqlstate) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
        second.fails(
            &format!("SET LOCAL {setting} = '50 ms'; SELECT beehive_try_acquire('x')"),
            sqlstate,
        );
    }
    first.run("ROLLBACK");
    first.gives("SELECT name FROM beehive_locks", "");
}

#[test]
fn turns_taken_in_opposite_orders_are_a_deadlock() {
    let (mut first, mut second) = twins();
    let begin = "SET deadlock_timeout = '50 ms'; BEGIN; SELECT beehive_try_acquire";
    first.run(&format!("{begin}('0')"));
    second.run(&format!("{begin}('1')"));
    let mut outcomes = race(&mut [first, second], |index, conn| {
        let other = 1 - index;
        match conn.try_rows(&format!("SELECT beehive_try_acquire('{other}')")) {
            Ok(rows) => rows.concat(),
            Err(error) => error.code().expect("a SQLSTATE").code().to_owned(),
        }
    });
    outcomes.sort();
    assert_eq!(outcomes, ["40P01", "t"]);
}

#[test]
fn racing_connections_of_one_holder_lose_no_level() {
    let db = Database::new();
    let mut conns: Vec<_> = (0..4).map(|_| db.node("a")).collect();
    let tokens = race(&mut conns, |_, conn| {
        let reenter = "SELECT beehive_acquire('x', if_held => 'reenter')";
        (0..50).map(|_| conn.int(reenter)).collect::<Vec<_>>()
    })
    .concat();
    assert!(tokens.iter().all(|&token| token == tokens[0]));
    conns[0].sees("x", "hold_count", "200");
    race(&mut conns, |_, conn| {
        (0..50).for_each(|_| conn.run("SELECT beehive_unlock('x')"));
    });
    conns[0].sees("x", "state", "free");
}

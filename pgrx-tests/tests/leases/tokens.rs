//! Tokens: their range, their order, and the `token` argument.

use beehive_tests::{Conn, Database, FakeClock, Locks, Server};

use crate::rivals;

/// Runs a test with the nodes `a` and `b`, after a grant and a step of the clock back by a day.
/// Tokens follow the wall clock while they can, so otherwise they would rise whatever a call did.
fn with_the_clock_behind(test: impl FnOnce(Conn, Conn)) {
    let clock = FakeClock::new();
    let server = Server::builder().set("fsync", "off").clock(&clock).start();
    let db = server.create_database("app");
    db.node("a")
        .run("SELECT beehive_acquire('x'), beehive_unlock('x')");
    clock.step(-86_400);
    test(db.node("a"), db.node("b"));
}

#[test]
fn tokens_fit_a_double_and_rise_however_a_hold_ends() {
    with_the_clock_behind(|mut a, mut b| {
        let mut tokens = vec![0, a.takes("x")];
        for end in [
            "beehive_unlock('x')",
            "beehive_release('x')",
            "beehive_release_node()",
            "beehive_force_unlock('x')",
        ] {
            a.run(&format!("SELECT {end}"));
            tokens.push(a.takes("x"));
        }
        tokens.push(a.int("SELECT beehive_acquire('x', if_held => 'replace')"));
        a.run("SELECT beehive_unlock('x')");
        tokens.extend([a.takes_and_outlives("x"), b.takes("x"), 1 << 53]);
        assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    });
}

#[test]
fn tokens_rise_within_one_statement() {
    with_the_clock_behind(|mut a, _| {
        a.gives(
            "SELECT count(*) FILTER (WHERE token > previous) FROM (
             SELECT token, lag(token) OVER (ORDER BY n) AS previous FROM (
                 SELECT n, beehive_acquire('x') AS token, beehive_unlock('x')
                 FROM generate_series(0, 500) n) grants) pairs",
            "500",
        );
    });
}

#[test]
fn the_token_of_a_rolled_back_grant_is_not_given_again() {
    with_the_clock_behind(|mut a, mut b| {
        let undone = a.int("BEGIN; SELECT beehive_acquire('x'); ROLLBACK");
        assert!(b.takes("x") > undone);
    });
}

#[test]
fn the_holds_own_token_is_accepted() {
    let mut a = Database::new().node("a");
    for call in ["beehive_unlock", "beehive_release"] {
        let token = a.takes("x");
        a.run(&format!("SELECT beehive_renew('x', token => {token})"));
        a.run(&format!("SELECT {call}('x', token => {token})"));
        a.sees("x", "state", "free");
    }
}

#[test]
fn any_other_token_means_that_the_hold_is_not_the_callers() {
    let mut a = Database::new().node("a");
    let token = a.takes("x");
    let before = a.all_locks();
    let others = [token - 1, token + 1, -token, 0, -1, i64::MAX].map(|other| other.to_string());
    for other in others.iter().map(String::as_str).chain(["NULL"]) {
        for call in ["beehive_renew", "beehive_unlock", "beehive_guard"] {
            a.fails(&format!("SELECT {call}('x', token => {other})"), "55000");
        }
        a.gives(
            &format!("SELECT beehive_release('x', token => {other})"),
            "f",
        );
    }
    assert_eq!(a.all_locks(), before);
}

#[test]
fn the_right_token_does_not_make_another_node_the_holder() {
    let (mut a, mut b) = rivals();
    let token = a.takes("x");
    b.fails(
        &format!("SELECT beehive_unlock('x', token => {token})"),
        "55000",
    );
    b.sees("x", "state, node", "held|a");
}

//! The names that a heartbeat reports as lost, and its race with a takeover.

use std::sync::Barrier;

use beehive_tests::{Conn, Database, Inspect, eventually_some, together};

use crate::{HEARTBEAT, TRY, UNLOCK, expired_hold_of_a};

/// The calls after which a heartbeat no longer reports `x`.
const CLEARING: [&str; 3] = [
    "SELECT beehive_release('x')",
    "SELECT beehive_release_node()",
    TRY,
];

#[test]
fn a_takeover_is_reported_to_the_loser_until_it_is_cleared() {
    for clear in CLEARING {
        let (_, mut a, mut b) = expired_hold_of_a("1 ms");
        assert!(b.is(TRY));
        assert_eq!(a.text(HEARTBEAT), "{x}");
        assert_eq!(b.text(HEARTBEAT), "{}");
        b.run(UNLOCK);
        assert_eq!(a.text(HEARTBEAT), "{x}");
        a.run(&format!("BEGIN; {clear}; ROLLBACK"));
        assert_eq!(a.text(HEARTBEAT), "{x}");
        a.run(clear);
        assert_eq!(a.text(HEARTBEAT), "{}", "{clear}");
    }
}

#[test]
fn forced_unlocks_are_reported_and_cleared_one_by_one() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire_all('{x,y,kept,unlocked}'), beehive_acquire('z', thread => 't')");
    a.run("SELECT beehive_unlock('unlocked')");
    db.connect()
        .run("SELECT beehive_force_unlock(unnest('{x,y,z}'::text[]))");
    let lost = "SELECT unnest(beehive_heartbeat()) ORDER BY 1";
    assert_eq!(a.rows(lost), ["x", "y", "z"]);
    assert!(!a.is("SELECT beehive_release('y')"));
    assert_eq!(a.rows(lost), ["x", "z"]);
    a.run("SELECT beehive_release('z', thread => 't')");
    assert_eq!(a.rows(lost), ["x"]);
}

#[test]
fn a_name_that_two_threads_lost_is_reported_once() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('x', thread => t, shared => true, lease => '1 ms') FROM unnest('{1,2}'::text[]) t");
    db.node("b").run("SELECT beehive_acquire('x')");
    assert_eq!(a.text(HEARTBEAT), "{x}");
}

#[test]
fn an_uncommitted_heartbeat_prevents_a_takeover() {
    let (_, mut a, mut b) = expired_hold_of_a("2 s");
    assert_eq!(a.text(&format!("BEGIN; {HEARTBEAT}")), "{}");
    assert!(!b.is(TRY));
    a.run("ROLLBACK");
    assert!(b.is(TRY));
}

#[test]
fn an_uncommitted_takeover_is_reported_without_waiting() {
    let (_, mut a, mut b) = expired_hold_of_a("1 ms");
    assert!(b.is(&format!("BEGIN; {TRY}")));
    assert_eq!(a.text(HEARTBEAT), "{x}");
    b.run("COMMIT");
    assert_eq!(a.text(HEARTBEAT), "{x}");
}

#[test]
fn a_takeover_that_rolled_back_is_no_loss() {
    let (_, mut a, mut b) = expired_hold_of_a("1 ms");
    assert!(b.is(&format!("BEGIN; {TRY}; ROLLBACK")));
    assert_eq!(a.text(HEARTBEAT), "{}");
    assert_eq!(a.status("x", "node"), "a");
}

/// Connections of `b`, which has yet to commit its takeover of `x`, and of `a`, which has released
/// `x` meanwhile in a transaction that it ended with `end`.
fn release_during_a_takeover(end: &str) -> (Conn, Conn) {
    let (_, mut a, mut b) = expired_hold_of_a("1 ms");
    assert!(b.is(&format!("BEGIN; {TRY}")));
    assert!(!a.is(&format!("BEGIN; SELECT beehive_release('x'); {end}")));
    (a, b)
}

/// Sends a heartbeat, which must report no loss, and tells whether it renewed a hold of `x`.
#[track_caller]
fn heartbeat_renews(conn: &mut Conn) -> bool {
    let sent = conn.now();
    assert_eq!(conn.text(HEARTBEAT), "{}");
    conn.is(&format!(
        "SELECT EXISTS (SELECT FROM beehive_status('x') WHERE expires_at - lease >= '{sent}')"
    ))
}

#[test]
fn a_release_that_rolled_back_during_a_takeover_clears_no_loss() {
    let (mut a, mut b) = release_during_a_takeover("ROLLBACK");
    b.run("COMMIT");
    assert_eq!(a.text(HEARTBEAT), "{x}");
}

#[test]
fn the_hold_stays_if_a_takeover_and_a_release_during_it_both_roll_back() {
    let (mut a, mut b) = release_during_a_takeover("ROLLBACK");
    b.run("ROLLBACK");
    assert!(heartbeat_renews(&mut a));
    assert_eq!(a.status("x", "node"), "a");
}

#[test]
fn a_hold_released_during_a_takeover_that_rolls_back_is_not_kept_until_acquired_again() {
    let (mut a, mut b) = release_during_a_takeover("COMMIT");
    b.run("ROLLBACK");
    assert!(!heartbeat_renews(&mut a));
    assert!(a.is(TRY));
    assert!(heartbeat_renews(&mut a));
}

#[test]
fn a_hold_acquired_again_after_such_a_release_is_reported_when_it_is_lost() {
    let (mut a, mut b) = release_during_a_takeover("COMMIT");
    b.run("ROLLBACK");
    assert!(a.is("SELECT beehive_try_acquire('x', lease => '1 ms')"));
    b.wait_for_expiry("x");
    assert!(b.is(TRY));
    assert_eq!(a.text(HEARTBEAT), "{x}");
}

/// Connections of `a`, and of `b`, which has yet to commit its cleanup of `a`'s hold of `x`.
fn uncommitted_cleanup() -> (Conn, Conn) {
    const RETENTION: &str = "200 ms";
    // A cleanup that stalls for the whole retention rightly removes the notice that it wrote.
    eventually_some("a cleanup takes less than the retention", || {
        let (_, mut a, mut b) = expired_hold_of_a("1 ms");
        // Cleanup tells only a node that sends heartbeats.
        a.run(HEARTBEAT);
        b.wait_for_expiry("x");
        b.outlast(RETENTION);
        let is_prompt = b.is(&format!(
            "BEGIN; SET LOCAL beehive.retention = '{RETENTION}'; SELECT beehive_cleanup();
             SELECT clock_timestamp() < now() + '{RETENTION}'"
        ));
        is_prompt.then_some((a, b))
    })
}

#[test]
fn a_loss_to_a_cleanup_can_be_cleared_before_that_commits() {
    for clear in CLEARING {
        let (mut a, mut b) = uncommitted_cleanup();
        assert_eq!(a.text(HEARTBEAT), "{x}");
        for _ in 0..2 {
            a.run("SELECT beehive_unlock(name) FROM beehive_held_locks");
            a.run(clear);
            assert_eq!(a.text(HEARTBEAT), "{}", "{clear}");
        }
        b.run("COMMIT");
        assert_eq!(a.text(HEARTBEAT), "{}", "{clear}");
    }
}

#[test]
fn a_loss_stays_cleared_when_another_connections_release_rolls_back() {
    for clear in CLEARING {
        let (db, mut a, mut b) = expired_hold_of_a("1 ms");
        b.run(&format!("{TRY}; {UNLOCK}"));
        let mut other = db.node("a");
        other.run("BEGIN; SELECT beehive_release('x')");
        a.run(clear);
        other.run("ROLLBACK");
        assert_eq!(a.text(HEARTBEAT), "{}", "{clear}");
    }
}

#[test]
fn a_release_during_a_forcing_that_rolls_back_hides_no_later_loss() {
    let force = "SELECT beehive_force_unlock('x')";
    let db = Database::new();
    let (mut a, mut other) = (db.node("a"), db.node("a"));
    a.run(&format!("BEGIN; {TRY}; SAVEPOINT s; {force}"));
    other.run("SELECT beehive_release('x')");
    a.run("ROLLBACK TO s; COMMIT");
    other.run(force);
    assert_eq!(a.text(HEARTBEAT), "{x}");
}

#[test]
fn a_loss_after_the_snapshot_is_reported_at_repeatable_read() {
    let (_, mut a, mut b) = expired_hold_of_a("1 ms");
    a.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    assert!(b.is(TRY));
    assert_eq!(a.text(HEARTBEAT), "{x}");
}

#[test]
fn racing_a_takeover_it_prevents_it_or_reports_it() {
    const ROUNDS: usize = 600;
    let db = Database::new();
    let mut observer = db.connect();
    observer.run(&format!(
        "SELECT beehive_acquire(n::text, n::text, lease => '1 s') FROM generate_series(0, {ROUNDS}) n"
    ));
    observer.wait_for_expiry(&ROUNDS.to_string());

    let start = Barrier::new(2);
    let answers = together(2, |side| {
        let mut conn = db.node("rival");
        let mut random = fastrand::Rng::with_seed(side as u64);
        let race = |round| {
            let call = [
                format!("beehive_heartbeat('{round}') <> '{{}}'"),
                format!("beehive_try_acquire('{round}')"),
            ];
            let head_start = random.u32(..300);
            start.wait();
            conn.try_rows(&format!(
                "SELECT max(n) FROM generate_series(0, {head_start}) n; SELECT now(), {}",
                call[side]
            ))
        };
        (0..ROUNDS).map(race).collect::<Vec<_>>()
    });

    for (round, (heartbeat, rival)) in answers[0].iter().zip(&answers[1]).enumerate() {
        let (sent, reported) = heartbeat.as_ref().unwrap()[0].split_once('|').unwrap();
        let (_, taken) = rival.as_ref().unwrap()[0].split_once('|').unwrap();
        if reported != taken {
            // Allowed only if the rival was so slow that the renewed lease ran out too.
            let late = format!("node = 'rival' AND acquired_at - '{sent}' >= '1 s'");
            assert_eq!(
                observer.status(&round.to_string(), &late),
                "t",
                "round {round}: taken {taken}"
            );
        }
    }
}

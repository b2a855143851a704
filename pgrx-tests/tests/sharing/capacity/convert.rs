//! Changing the mode of a hold.

use beehive_tests::{Conn, Database, Inspect, Locks, enqueue, eventually, race};

use super::{UNLOCK, set_permits, share, tries};

const TO_SHARED: &str = "SELECT beehive_convert('x', shared => true)";
const TO_EXCLUSIVE: &str = "SELECT beehive_convert('x', shared => false)";
const WRITE: &str = "SELECT beehive_acquire('x') > 0";
const ONE: &str = "weight => 1";

fn two_readers() -> (Database, Conn, Conn) {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    assert!(tries(&mut a, ONE) && tries(&mut b, ONE));
    (db, a, b)
}

#[test]
fn a_downgrade_keeps_its_token_and_a_waiting_writer_simply_waits_on() {
    let db = Database::new();
    let mut a = db.node("a");
    let token = a.takes("x");
    let writer = enqueue(
        &db,
        "writer",
        &format!("SET deadlock_timeout = '10 ms'; {WRITE}"),
    );
    a.run("BEGIN");
    assert_eq!(a.int(TO_SHARED), token);
    a.run("SELECT pg_sleep(0.05); COMMIT");
    a.sees("x", "node, mode, token", &format!("a|shared|{token}"));
    assert_eq!(a.queue("x"), "writer");
    a.run(UNLOCK);
    assert_eq!(writer.text(), "t");
}

#[test]
fn a_downgrade_lets_readers_in_when_it_commits_and_not_if_it_rolls_back() {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes("x");
    a.run(&format!("BEGIN; {TO_SHARED}"));
    assert!(!tries(&mut db.node("b"), ONE));
    a.run("ROLLBACK");
    a.sees("x", "mode", "exclusive");
    let reader = enqueue(&db, "b", &share(ONE));
    a.run(TO_SHARED);
    assert_eq!(reader.text(), "t");
    assert!(!tries(&mut db.node("c"), "permits => 2"));
}

#[test]
fn a_downgrade_does_not_wait_for_a_paused_limit() {
    let mut a = Database::new().node("a");
    a.run(&set_permits("0"));
    assert_eq!(a.takes("x"), a.int(TO_SHARED));
}

#[test]
fn an_upgrade_goes_ahead_of_the_queue_once_the_other_sharers_have_left() {
    let (db, mut a, mut b) = two_readers();
    let newest = b.int("SELECT beehive_token('x')");
    let writer = enqueue(&db, "writer", WRITE);
    b.run("SELECT beehive_request('x', 'stored')");
    a.gives("SELECT beehive_convert('x', wait => '0')", "NULL");
    let upgrade = a.block(TO_EXCLUSIVE);
    assert_eq!(b.queue("x"), "a writer stored");
    b.run(UNLOCK);
    let (mut a, token) = upgrade.finish();
    assert!(token.parse::<i64>().unwrap() > newest);
    a.sees("x", "node, mode, token", &format!("a|exclusive|{token}"));
    assert_eq!(a.text(TO_EXCLUSIVE), token, "a retry does no harm");
    a.run(UNLOCK);
    assert_eq!(writer.text(), "t");
}

#[test]
fn an_upgrade_that_gives_up_leaves_the_shared_hold_with_a_fresh_lease() {
    let (db, mut a, _b) = two_readers();
    let token = a.int("SELECT beehive_token('x')");
    let before = a.now();
    a.gives("SELECT beehive_convert('x', wait => '50 ms')", "NULL");
    a.gives(
        &format!(
            "SELECT mode, token, renewed_at >= '{before}'::timestamptz + '50 ms'
             FROM beehive_status('x') WHERE node = 'a'"
        ),
        &format!("shared|{token}|t"),
    );
    assert!(tries(&mut db.node("c"), ONE));
}

#[test]
fn a_hold_that_expires_while_its_upgrade_waits_is_not_taken() {
    let (db, mut a, mut b) = two_readers();
    a.run("SELECT beehive_renew('x', lease => '1 ms')");
    let upgrade = a.block(TO_EXCLUSIVE);
    assert!(!tries(&mut db.node("c"), "permits => 2"));
    b.run(UNLOCK);
    assert_ne!(upgrade.text(), "NULL");
    b.gives("SELECT count(*) FROM beehive_events", "0");
}

#[test]
fn of_two_upgrades_one_gets_a_deadlock_and_keeps_its_shared_hold() {
    let (_db, a, b) = two_readers();
    let calls = [a.block(TO_EXCLUSIVE), b.spawn(TO_EXCLUSIVE)];
    eventually("one fails", || calls.iter().any(|it| it.is_finished()));
    let [one, two] = calls;
    let (loser, winner) = if one.is_finished() {
        (one, two)
    } else {
        (two, one)
    };
    let (mut loser, _) = loser.fails("40P01");
    assert_eq!(loser.holders("x"), "a b");
    loser.run(UNLOCK);
    assert_ne!(winner.text(), "NULL");
}

#[test]
fn an_upgrade_takes_over_expired_sharers_however_many() {
    let (_db, mut a, mut b) = two_readers();
    b.run(UNLOCK);
    a.run("SELECT beehive_renew('x', lease => '1 ms')");
    b.run(
        "SELECT count(beehive_acquire('x', thread => n::text, shared => true, lease => '1 ms'))
         FROM generate_series(1, 1200) n",
    );
    b.wait_for_expiry("x");
    a.int(TO_EXCLUSIVE);
    a.sees("x", "node, mode", "a|exclusive");
    a.gives("SELECT count(*) FROM beehive_events", "1200");
}

#[test]
fn a_conversion_keeps_the_rest_of_the_hold() {
    let db = Database::new();
    let mut a = db.node("a");
    let acquire =
        "SELECT beehive_acquire('x', lease => '1 hour', description => 'why', metadata => '1',
                                          keep_alive => true, if_held => 'reenter')";
    a.run(&format!("{acquire}; {acquire}"));
    let expected = format!("01:00:00|why|1|2|{}", a.pid());
    for conversion in [TO_SHARED, TO_EXCLUSIVE] {
        a.run(conversion);
        a.sees(
            "x",
            "lease, description, metadata, hold_count, pid",
            &expected,
        );
    }
    drop(a);
    assert!(db.node("b").is(WRITE));
}

#[test]
fn only_the_callers_own_ordinary_hold_is_converted() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let token = a.takes("x");
    b.run("SELECT beehive_request('x')");
    b.fails(TO_SHARED, "55000");
    b.fails(TO_EXCLUSIVE, "55000");
    for wrong in ["token => 1", "token => NULL", "thread => 't'"] {
        a.fails(
            &format!("SELECT beehive_convert('x', shared => true, {wrong})"),
            "55000",
        );
    }
    a.int(&format!(
        "SELECT beehive_convert('x', shared => true, token => {token})"
    ));
    a.run("SELECT beehive_job_start('job')");
    a.fails("SELECT beehive_convert('job', shared => true)", "55006");
}

/// A writer that got in between the read and the write would lose an update.
#[test]
fn no_writer_gets_in_during_a_conversion() {
    let db = Database::new();
    let mut admin = db.connect();
    admin.run("CREATE TABLE counter AS SELECT 0 AS n");
    race(&mut db.nodes(4), |index, node| {
        for _ in 0..40 {
            node.run(WRITE);
            let seen = node.int("SELECT n FROM counter");
            if index % 2 == 0 {
                node.run(TO_SHARED);
                node.run(TO_EXCLUSIVE);
            }
            node.run(&format!("UPDATE counter SET n = {seen} + 1; {UNLOCK}"));
        }
    });
    admin.gives("SELECT n FROM counter", "160");
}

//! `beehive_describe`: one line for a person.

use beehive_tests::{Conn, Database, Locks, assert_mentions};

use crate::support::{Jobs, workers};

#[track_caller]
fn assert_described(conn: &mut Conn, name: &str, words: &[&str]) -> String {
    let line = conn.text(&format!("SELECT beehive_describe('{name}')"));
    assert!(line != "NULL" && !line.contains(['\n', '\r']), "{line}");
    assert_mentions(line.as_str(), words);
    line
}

#[test]
fn it_says_who_since_when_until_when_what_for_and_who_waits() {
    let db = Database::new();
    let mut conn = db.node("web-1");
    conn.run(
        "SELECT beehive_try_acquire('x', lease => '400 days', thread => 'worker-7',
                                    description => 'monthly invoices'),
                beehive_request('x', 'web-2')",
    );
    let blocked = db.node("web-3").block("SELECT beehive_acquire('x')");
    let since = conn.text("SELECT acquired_at::date FROM beehive_locks");
    let until = conn.text("SELECT expires_at::date FROM beehive_locks");
    let words = ["web-1", "worker-7", "monthly invoices", "web-2", "web-3"];
    assert_described(&mut conn, "x", &[&words[..], &[&since, &until]].concat());
    conn.run(&format!("SELECT pg_cancel_backend({})", blocked.pid()));
    blocked.fails("57014");
}

#[test]
fn it_tells_the_states_apart() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("web-1"), db.node("b"));
    let missing = assert_described(&mut b, "x", &[]);
    a.run("SELECT beehive_create('x')");
    assert_ne!(assert_described(&mut b, "x", &["free"]), missing);
    a.run("BEGIN; SELECT beehive_try_acquire('x')");
    assert_described(&mut b, "x", &["web-1", "commit"]);
    a.run("ROLLBACK");
    a.takes_and_outlives("x");
    assert_described(&mut b, "x", &["web-1", "expired"]);
}

#[test]
fn it_says_that_a_job_has_finished() {
    let (mut a, mut b) = workers();
    assert!(a.starts("permanent => true"));
    assert!(!assert_described(&mut b, "job", &[]).contains("finished"));
    assert!(a.finishes());
    assert_described(&mut b, "job", &["finished"]);
}

#[test]
fn it_is_one_line_whatever_the_hold_contains() {
    let mut conn = Database::new().node("two\nlines");
    conn.run("SELECT beehive_try_acquire('a\nb', description => 'first\r\nsecond')");
    assert_described(&mut conn, "a\nb", &["first", "second"]);
}

#[test]
fn it_stays_short_for_a_crowd() {
    let mut conn = Database::new().connect();
    conn.run(
        "SELECT beehive_acquire('x', 'reader-' || n, shared => true) FROM generate_series(1, 500) n;
         SELECT beehive_request('x', 'writer-' || n) FROM generate_series(1, 500) n",
    );
    let line = assert_described(&mut conn, "x", &["reader-", "writer-1"]);
    assert!(line.len() < 4000, "{} bytes", line.len());
}

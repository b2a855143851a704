//! `beehive_recall`: a hold that cannot be renewed, and passes on only once its holder has stopped.

use beehive_tests::{Conn, Database, Inspect, Locks, assert_mentions, role_with};
use serde_json::{Value, json};

const RECALL: &str = "SELECT beehive_recall('x', reason => 'hung')";
const NOTICES: &str = "SELECT count(*) FROM beehive_private.entries WHERE lane = 5";

fn holder_and_rival() -> (Database, Conn, Conn) {
    let db = Database::new();
    let (a, b) = (db.node("a"), db.node("b"));
    (db, a, b)
}

fn attend(held: &[i64], wait: &str) -> String {
    format!("CALL beehive_attend(held => ARRAY{held:?}::bigint[], wait => {wait})")
}

#[test]
fn nothing_renews_it_and_it_excludes_others_until_it_is_released() {
    let (db, mut a, mut b) = holder_and_rival();
    let token = a.takes("x");
    a.run("SELECT beehive_heartbeat()");
    let expiry = "SELECT expires_at FROM beehive_status('x')";
    let before = b.text(expiry);
    let user = role_with(&db, "app", "user");
    db.connect_as(&user).fails(RECALL, "42501");
    b.gives(RECALL, "1");
    b.gives("SELECT beehive_recall('x', reason => 'again')", "1");

    for call in ["renew('x')", "convert('x', shared => true)", "request('x')"] {
        let error = a.fails(&format!("SELECT beehive_{call}"), "55000");
        assert_mentions(error.message(), &["recalled", "hung"]);
    }
    assert!(!a.tries("x"));
    for if_held in ["renew", "reenter", "refuse", "replace"] {
        let again = format!("SELECT beehive_acquire('x', wait => '0', if_held => '{if_held}')");
        a.gives(&again, "NULL");
    }
    a.gives("SELECT count(*) FROM beehive_balance('g', '{x}')", "0");
    a.gives("SELECT beehive_heartbeat(), beehive_is_held('x')", "{x}|f");
    let news: Value = a.text(&attend(&[], "'0'")).parse().unwrap();
    assert!(!news["gained"].to_string().contains("\"x\""), "{news}");
    // Neither drops the notice of a hold that still stands.
    a.run("SELECT beehive_release('x', token => 1), beehive_release('x', thread => 'other')");
    a.gives("SELECT beehive_heartbeat()", "{x}");
    assert_eq!(b.text(expiry), before);
    b.sees(
        "x",
        "state, token, recalled_at <= now()",
        &format!("held|{token}|t"),
    );
    assert_mentions(&*b.text("SELECT beehive_describe('x')"), &["recalled at"]);
    b.gives(
        "SELECT event, node, by_node, reason FROM beehive_events",
        "recall|a|b|hung",
    );

    a.run("BEGIN; SELECT beehive_guard('x'); COMMIT");
    assert!(!b.tries("x"));
    let waiter = b.block("SELECT beehive_acquire('x') > 0");
    a.run("SELECT beehive_unlock('x')");
    assert_eq!(waiter.text(), "t");
    a.gives("SELECT beehive_heartbeat()", "{}");
    a.gives(NOTICES, "0");
    a.sees("x", "node, recalled_at", "b|NULL");
}

#[test]
fn it_passes_on_when_its_lease_ends_whatever_its_node_sends() {
    let (_db, mut a, mut b) = holder_and_rival();
    a.run("SELECT beehive_acquire('x', lease => '1 s')");
    b.gives(RECALL, "1");
    let end = b.text("SELECT expires_at FROM beehive_status('x')");
    let waiter = b.spawn("SELECT beehive_acquire('x') > 0");
    while !waiter.is_finished() {
        a.gives("SELECT beehive_heartbeat(), pg_sleep(0.05)", "{x}|");
    }
    assert_eq!(waiter.text(), "t");
    a.sees("x", &format!("node, acquired_at >= '{end}'"), "b|t");
    a.gives("SELECT beehive_release('x'), beehive_heartbeat()", "f|{}");
    a.gives(NOTICES, "0");
}

#[test]
fn its_own_holder_waits_for_a_new_hold_like_any_other() {
    let (_db, mut a, mut b) = holder_and_rival();
    let token = a.int("SELECT beehive_acquire('x', lease => '1.5 s')");
    b.gives(RECALL, "1");
    assert!(a.int("SELECT beehive_acquire('x')") > token);
    a.gives("SELECT beehive_heartbeat()", "{}");
}

#[test]
fn a_heartbeat_that_is_yet_to_commit_counts() {
    let (_db, mut a, mut b) = holder_and_rival();
    a.run("SELECT beehive_acquire('x'), beehive_heartbeat()");
    let before = b.now();
    a.gives("BEGIN; SELECT beehive_heartbeat()", "{}");
    b.gives(RECALL, "1");
    a.run("COMMIT");
    b.sees("x", &format!("expires_at - lease >= '{before}'"), "t");
}

#[test]
fn it_is_reported_before_it_commits_and_a_rollback_undoes_it() {
    let (_db, mut a, mut b) = holder_and_rival();
    let token = a.takes("x");
    b.run(&format!("BEGIN; {RECALL}"));
    a.gives("SELECT beehive_heartbeat()", "{x}");
    let news: Value = a.text(&attend(&[token], "'0'")).parse().unwrap();
    assert_eq!(news["lost"], json!([token]));
    let renewal = a.block("SELECT beehive_renew('x') > now()");
    b.run("ROLLBACK");
    let (mut a, renewed) = renewal.finish();
    assert_eq!(renewed, "t");
    a.gives("SELECT beehive_heartbeat()", "{}");
}

#[test]
fn it_wakes_a_node_that_attends_and_tells_it_why() {
    let (_db, mut a, mut b) = holder_and_rival();
    let token = a.int("SELECT beehive_acquire('x', lease => '1 h')");
    let pending = a.block(&attend(&[token], "NULL"));
    b.run("SELECT beehive_recall('x', reason => repeat('é', 4096))");
    let news: Value = pending.text().parse().unwrap();
    assert_eq!(
        (&news["lost"], &news["gained"]),
        (&json!([token]), &json!([]))
    );
    assert_eq!(news["reasons"], json!({token.to_string(): "é".repeat(255)}));
    b.gives("SELECT length(reason) FROM beehive_events", "4096");
}

#[test]
fn it_takes_any_number_of_shared_holds_or_those_that_match() {
    let (_db, mut a, mut b) = holder_and_rival();
    a.run(
        "SELECT beehive_acquire('x', 'n' || n, shared => true) FROM generate_series(1, 300) AS n",
    );
    let recalled = "SELECT count(*), count(recalled_at) FROM beehive_held_locks";
    b.gives(
        "SELECT beehive_recall('x', 'n7'), beehive_recall('x', token => NULL)",
        "1|0",
    );
    b.gives(recalled, "300|1");
    b.gives(RECALL, "300");
    b.gives(recalled, "300|300");
    b.gives("SELECT count(*) FROM beehive_events", "300");
    a.gives("SELECT beehive_heartbeat('n300')", "{x}");
    a.gives(
        "SELECT beehive_acquire('x', 'n1', wait => '0', shared => true)",
        "NULL",
    );
    b.gives("SELECT beehive_force_unlock('x')", "300");
    b.gives(NOTICES, "300");
}

#[test]
fn a_recalled_path_excludes_its_ancestors_until_it_expires() {
    let (_db, mut a, mut b) = holder_and_rival();
    a.run("SELECT beehive_acquire_path('t/1', lease => '1 s')");
    b.gives("SELECT beehive_recall('t/1')", "1");
    let end = b.text("SELECT expires_at FROM beehive_status('t/1')");
    a.fails("SELECT beehive_renew('t/1')", "55000");
    b.run("SELECT beehive_acquire('t')");
    b.sees("t", &format!("acquired_at >= '{end}'"), "t");
    b.gives(NOTICES, "1");
}

#[test]
fn a_recalled_job_cannot_be_extended_but_can_be_ended() {
    let (_db, mut a, mut b) = holder_and_rival();
    let name = a.text("SELECT beehive_job_start('x', lease => '1 h')");
    b.gives(&format!("SELECT beehive_recall('{name}')"), "1");
    a.gives(
        &format!("SELECT beehive_job_extend('{name}', '2 h')"),
        "NULL",
    );
    b.gives("SELECT beehive_job_start('x')", "NULL");
    a.gives(&format!("SELECT beehive_job_fail('{name}')"), "t");
    a.gives(NOTICES, "0");
    b.gives("SELECT beehive_job_start('x')", &name);
}

#[test]
fn a_keeper_is_closed_one_lease_later_and_only_then_loses_its_lock() {
    const KEEP: &str = "SELECT beehive_acquire('x', lease => '1 s', keep_alive => true)";
    let (db, mut a, mut b) = holder_and_rival();
    a.run(KEEP);
    b.gives(RECALL, "1");
    b.wait_until("SELECT expires_at < now() FROM beehive_held_locks");
    // Neither time nor its own try closes it.
    assert!(!a.tries("x"));
    b.run(KEEP);
    assert!(a.try_rows("SELECT").is_err());
    b.gives(
        "SELECT event, node FROM beehive_events",
        "recall|a\neviction|a",
    );

    let waiter = db.node("c").block("SELECT beehive_acquire('x') > 0");
    let mut admin = db.connect();
    let before = admin.now();
    admin.run(RECALL);
    assert_eq!(waiter.text(), "t");
    admin.sees(
        "x",
        &format!("acquired_at - interval '1 s' >= '{before}'"),
        "t",
    );
}

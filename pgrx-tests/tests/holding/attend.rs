//! `beehive_attend`: one call for all that a node has.

use beehive_tests::{Conn, Database, Inspect, Locks, Pending, Replication, Server, together};
use serde_json::{Value, json};

fn call(held: &[i64], wait: &str) -> String {
    format!("CALL beehive_attend(held => ARRAY{held:?}::bigint[], wait => {wait})")
}

fn attend(conn: &mut Conn, held: &[i64]) -> Value {
    conn.text(&call(held, "'0'")).parse().unwrap()
}

fn news(pending: Pending) -> Value {
    pending.text().parse().unwrap()
}

fn gained(news: &Value) -> Vec<&str> {
    let holds = news["gained"].as_array().unwrap().iter();
    holds.map(|hold| hold["name"].as_str().unwrap()).collect()
}

#[test]
fn it_renews_many_holds_with_no_transaction_id() {
    let db = Database::new();
    let mut a = db.node("a");
    let tokens = a.rows("SELECT beehive_acquire('x' || n) FROM generate_series(1, 1000) AS n");
    let tokens = Vec::from_iter(tokens.iter().map(|token| token.parse().unwrap()));
    attend(&mut a, &tokens);
    let tuple = "SELECT xmin::text FROM beehive_private.entries WHERE name = 'a'";
    let mut tuples = Vec::from_iter((0..10).map(|_| {
        let before = a.now();
        let news = attend(&mut a, &tokens);
        assert_eq!((&news["gained"], &news["lost"]), (&json!([]), &json!([])));
        assert!(a.is(&format!(
            "SELECT min(renewed_at) > '{before}' FROM beehive_held_locks"
        )));
        a.text(tuple)
    }));
    tuples.dedup();
    // One renewal in five minutes is an ordinary update.
    assert!(tuples.len() <= 2, "{tuples:?}");
}

#[test]
fn it_takes_a_lock_or_a_path_when_its_turn_comes() {
    for (take, request) in [
        ("beehive_acquire('t/1')", "beehive_request('t/1')"),
        (
            "beehive_acquire('t/1')",
            "beehive_request('t/1', permits => 2)",
        ),
        ("beehive_acquire('t')", "beehive_request_path('t/1')"),
        (
            "beehive_acquire_path('t/1/x')",
            "beehive_request_path('t/1')",
        ),
    ] {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        a.run(&format!("SELECT {take}"));
        b.run(&format!("SELECT {request}"));
        let waiting = attend(&mut b, &[]);
        assert_eq!(
            (gained(&waiting).len(), &waiting["requests"]),
            (0, &json!(1))
        );
        let pending = b.block(&call(&[], "NULL"));
        a.run("SELECT beehive_release_node()");
        let news = news(pending);
        assert_eq!((gained(&news), &news["requests"]), (vec!["t/1"], &json!(0)));
        a.gives(
            "SELECT beehive_token('t/1', 'b')",
            &news["gained"][0]["token"].to_string(),
        );
    }
}

#[test]
fn it_takes_over_an_expired_hold_and_evicts_a_frozen_client() {
    for begin in ["", "BEGIN;"] {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        a.run(&format!(
            "{begin} SELECT beehive_acquire('x', lease => '200 ms')"
        ));
        b.run("SELECT beehive_request('x')");
        assert_eq!(gained(&news(b.spawn(&call(&[], "NULL")))), ["x"]);
    }
}

#[test]
fn it_returns_for_what_another_connection_or_an_administrator_does() {
    let db = Database::new();
    let mut other = db.node("a");
    let token = other.int("SELECT beehive_acquire('x')");
    let pending = db.node("a").block(&call(&[token], "NULL"));
    other.run("SELECT beehive_request('y')");
    assert_eq!(gained(&news(pending)), ["y"]);

    other.run("SELECT beehive_unlock('y')");
    let pending = db.node("a").block(&call(&[token], "NULL"));
    db.connect().run("SELECT beehive_force_unlock('x')");
    assert_eq!(news(pending)["lost"], json!([token]));
}

#[test]
fn a_hold_is_lost_as_soon_as_it_is_being_taken_but_not_while_its_node_renews_it() {
    let db = Database::new();
    let (mut a, mut other) = (db.node("a"), db.node("a"));
    let token = a.int("SELECT beehive_acquire('x')");
    other.run("BEGIN; SELECT beehive_renew('x', lease => '1 hour')");
    assert_eq!(attend(&mut a, &[token])["lost"], json!([]));
    other.run("ROLLBACK; BEGIN; SELECT beehive_force_unlock('x')");
    assert_eq!(attend(&mut a, &[token])["lost"], json!([token]));
}

#[test]
fn news_is_repeated_until_the_caller_knows_it() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_request('x', thread => 't')");
    let first = attend(&mut a, &[7]);
    assert_eq!(
        (&first["lost"], &first["gained"][0]["thread"]),
        (&json!([7]), &json!("t"))
    );
    assert_eq!(attend(&mut a, &[7])["gained"], first["gained"]);
    let token = first["gained"][0]["token"].as_i64().unwrap();
    assert_eq!(attend(&mut a, &[token])["gained"], json!([]));
}

#[test]
fn it_returns_in_time_to_renew_and_refuses_a_transaction_block() {
    let mut a = Database::new().node("a");
    let token = a.int("SELECT beehive_acquire('x', lease => '1 s')");
    assert_eq!(
        a.text(&call(&[token], "NULL")).parse::<Value>().unwrap()["next_in"],
        json!(0.0)
    );
    a.fails(
        "CALL beehive_attend(held => array_fill(1::bigint, '{200000}'))",
        "22023",
    );
    a.run("BEGIN");
    a.fails("CALL beehive_attend()", "2D000");
}

#[test]
fn the_time_to_the_next_call_grows_with_the_position() {
    let db = Database::new();
    let mut conn = db.connect();
    conn.run("SELECT beehive_acquire('x', 'holder')");
    conn.run("SELECT beehive_request('x', 'n' || n) FROM generate_series(1, 200) AS n");
    let [last, first] =
        ["n200", "n1"].map(|node| attend(&mut db.node(node), &[])["next_in"].as_f64().unwrap());
    assert!(
        first <= 0.25 && (0.2..=1.0).contains(&last),
        "{first} and {last}"
    );
}

#[test]
fn a_node_gets_more_locks_than_the_board_has_bells_for() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_acquire('x' || n) FROM generate_series(1, 40) AS n");
    b.run("SELECT beehive_request('x' || n) FROM generate_series(1, 40) AS n");
    for name in ["x1", "x40", "x9"] {
        let pending = db.node("b").block(&call(&[], "NULL"));
        a.run(&format!("SELECT beehive_unlock('{name}')"));
        assert_eq!(gained(&news(pending)), [name]);
        b.run(&format!("SELECT beehive_unlock('{name}')"));
    }
}

#[test]
fn a_crowd_takes_turns_beside_blocked_calls() {
    let db = Database::new();
    db.connect()
        .run("CREATE TABLE inside (only_one boolean PRIMARY KEY)");
    together(12, |index| {
        let mut conn = db.node(&format!("n{index}"));
        for _ in 0..25 {
            if index % 4 == 0 {
                conn.run("CALL beehive_lock('x')");
            } else {
                conn.run("SELECT beehive_request('x')");
                assert_eq!(
                    gained(&conn.text(&call(&[], "NULL")).parse().unwrap()),
                    ["x"]
                );
            }
            conn.run("INSERT INTO inside VALUES (true)");
            conn.run("DELETE FROM inside; SELECT beehive_unlock('x')");
        }
    });
}

#[test]
fn in_the_pause_after_a_failover_known_holds_carry_on_and_lost_ones_are_reported() {
    let mut primary = Server::builder().set("fsync", "off").start();
    let mut a = primary.create_database("app").node("a");
    let known = a.int("SELECT beehive_acquire('known', lease => '30 s')");
    a.run("UPDATE beehive_private.entries SET renewed_at = renewed_at - interval '1 min'");
    let released = a.int("SELECT beehive_acquire('released')");
    attend(&mut a, &[known, released]);
    let mut standby = primary.standby(Replication::Asynchronous);
    standby.catch_up_with(&primary);
    standby.stop();
    let missed = a.int("SELECT beehive_acquire('missed', lease => '20 s')");
    a.run("SELECT beehive_unlock('released')");
    primary.kill();
    standby.start();
    standby.promote();

    let mut a = standby.database("app").node("a");
    // Only its node's heartbeat shows that the hold was live.
    a.fails("SELECT beehive_renew('known')", "57P03");
    a.run("SELECT beehive_request('new')");
    let news = attend(&mut a, &[known, missed]);
    assert_eq!(
        (&news["lost"], &news["gained"]),
        (&json!([missed]), &json!([]))
    );
    a.run("SELECT beehive_end_quiet()");
    let news = attend(&mut a, &[known]);
    assert_eq!(
        (&news["lost"], gained(&news)),
        (&json!([]), vec!["released", "new"])
    );
}

#[test]
fn a_hold_that_heartbeats_no_longer_renew_is_lost() {
    let db = Database::new();
    let (mut a, mut admin) = (db.node("a"), db.connect());
    let token = a.int("SELECT beehive_acquire('x', thread => '1')");
    admin.run("BEGIN; SELECT beehive_force_unlock('x')");
    a.run("SELECT beehive_release('x')");
    admin.run("ROLLBACK");
    assert_eq!(attend(&mut a, &[token])["lost"], json!([token]));
}

#[test]
fn a_request_that_may_pass_an_earlier_one_of_its_node_is_granted() {
    for calls in [
        "beehive_acquire_path('x/y/z', thread => '2'), beehive_request_path('x/y', thread => '1'),
         beehive_request_path('x/y', thread => '2')",
        "beehive_set_permits('x/y', 1), beehive_request('x/y', thread => '1', shared => true, weight => 2),
         beehive_request('x/y', thread => '2', shared => true)",
    ] {
        let mut a = Database::new().node("a");
        a.run(&format!("SELECT {calls}"));
        attend(&mut a, &[]);
        a.gives("SELECT thread FROM beehive_status('x/y')", "2");
    }
}

#[test]
fn it_returns_before_the_servers_timeouts_would_cancel_it() {
    for setting in ["statement_timeout", "lock_timeout"] {
        let mut a = Database::new().node("a");
        let token = a.int("SELECT beehive_acquire('x')");
        a.run(&format!("SET {setting} = '3 s'"));
        assert_eq!(news(a.spawn(&call(&[token], "NULL")))["lost"], json!([]));
    }
}

//! What `beehive_heartbeat` keeps alive, and the view `beehive_nodes`.

use beehive_tests::{Conn, Database, Inspect, enqueue, together, user};

use crate::{HEARTBEAT, TRY, UNLOCK, expired_hold_of_a};

#[test]
fn it_renews_every_hold_of_the_node_by_its_own_lease_and_no_other() {
    let mut a = Database::new().node("a");
    a.run(
        "SELECT beehive_acquire('x', lease => '1 min'), beehive_acquire('y', thread => 't'),
                beehive_acquire('z', shared => true, lease => '1 day'),
                beehive_acquire('z', 'b', shared => true)",
    );
    let tokens = "SELECT token, hold_count, acquired_at FROM beehive_locks ORDER BY 1";
    let (before, sent) = (a.rows(tokens), a.now());
    assert_eq!(a.text(HEARTBEAT), "{}");
    assert_eq!(
        a.rows(&format!(
            "SELECT name, node, expires_at - lease BETWEEN '{sent}' AND clock_timestamp()
             FROM beehive_held_locks ORDER BY 1, 2"
        )),
        ["x|a|t", "y|a|t", "z|a|t", "z|b|f"]
    );
    assert_eq!(a.rows(tokens), before);
}

#[test]
fn it_revives_an_expired_hold_that_nobody_took() {
    let (_, mut a, mut b) = expired_hold_of_a("2 s");
    assert_eq!(a.text(HEARTBEAT), "{}");
    assert!(!b.is(TRY));
}

#[test]
fn holds_and_requests_last_while_it_beats_and_one_lease_longer() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('y', 'other')");
    a.run("SELECT beehive_acquire('x', lease => '2 s'), beehive_request('y', lease => '2 s')");
    let b = enqueue(&db, "b", "SELECT beehive_acquire('x')");
    let mut last_sent = String::new();
    for _ in 0..30 {
        last_sent = a.now();
        assert_eq!(a.text(HEARTBEAT), "{}");
        a.outlast("100 ms");
    }
    assert_eq!(a.queue("y"), "a");
    b.finish();
    assert_eq!(
        a.status("x", &format!("node, acquired_at - '{last_sent}' >= '2 s'")),
        "b|t"
    );
    a.wait_for_queue("y", "");
}

#[test]
fn a_rollback_undoes_it() {
    let (_, mut a, mut b) = expired_hold_of_a("300 ms");
    let before = a.status("x", "expires_at");
    a.run(&format!("BEGIN; {HEARTBEAT}; ROLLBACK"));
    assert_eq!(a.status("x", "expires_at"), before);
    assert!(b.is(TRY));
}

#[test]
fn an_earlier_heartbeat_does_not_change_a_later_lease() {
    let mut a = Database::new().node("a");
    a.run(HEARTBEAT);
    a.run("SELECT beehive_acquire('x', lease => '1 min')");
    assert_eq!(a.status("x", "expires_at - acquired_at"), "00:01:00");
}

#[test]
fn it_prolongs_a_leased_job_but_no_retention() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_job_start('leased', lease => '1 min'), beehive_job_start('retained')");
    let expiries =
        |conn: &mut Conn| ["leased", "retained"].map(|job| conn.status(job, "expires_at"));
    let before = expiries(&mut a);
    a.run(HEARTBEAT);
    let after = expiries(&mut a);
    assert_ne!(after[0], before[0]);
    assert_eq!(after[1], before[1]);
}

#[test]
fn it_touches_no_more_pages_for_ten_thousand_holds_than_for_one() {
    let db = Database::new();
    let [one, many] = [("one", 1), ("many", 10_000)].map(|(node, holds)| {
        let mut conn = db.node(node);
        conn.run(&format!(
            "SELECT count(beehive_acquire('{node}' || n)) FROM generate_series(1, {holds}) n"
        ));
        conn.run(HEARTBEAT);
        (0..3).map(|_| conn.pages_touched(HEARTBEAT)).min().unwrap()
    });
    // The indexes are a level deeper by then.
    assert!(many <= one + 10, "{many} pages against {one}");
}

#[test]
fn first_heartbeats_of_one_node_on_many_connections_list_it_once() {
    let db = Database::new();
    together(4, |_| {
        let mut conn = db.connect();
        for node in 0..100 {
            assert_eq!(
                conn.text(&format!("SELECT beehive_heartbeat('{node}')")),
                "{}"
            );
        }
    });
    assert_eq!(
        db.connect()
            .text("SELECT count(*), count(DISTINCT node) FROM beehive_nodes"),
        "100|100"
    );
}

#[test]
fn the_view_lists_a_node_with_its_holds_even_if_it_has_none() {
    let mut a = Database::new().node("a");
    let sent = a.now();
    a.run(HEARTBEAT);
    let nodes = format!(
        "SELECT node, holds, last_seen_at BETWEEN '{sent}' AND clock_timestamp() FROM beehive_nodes"
    );
    assert_eq!(a.text(&nodes), "a|0|t");
    a.run("SELECT beehive_acquire('x'), beehive_acquire('y', thread => 't')");
    assert_eq!(a.text(&nodes), "a|2|t");
    a.run(UNLOCK);
    assert_eq!(a.text(&nodes), "a|1|t");
    let sent = a.now();
    a.run(HEARTBEAT);
    assert!(a.is(&format!(
        "SELECT last_seen_at >= '{sent}' FROM beehive_nodes"
    )));
}

#[test]
fn another_role_cannot_keep_the_nodes_holds_alive() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(TRY);
    let before = a.status("x", "expires_at");
    user(&db, "other", "a").fails(HEARTBEAT, "42501");
    assert_eq!(a.status("x", "expires_at"), before);
}

/// Connections of two roles that both go by the node `n`.
fn two_roles_of_one_node() -> [Conn; 2] {
    let db = Database::new();
    ["ra", "rb"].map(|stem| user(&db, stem, "n"))
}

#[test]
fn it_finds_its_roles_only_hold_among_thousands_of_another_role() {
    for name in ["a", "z"] {
        let [mut ra, mut rb] = two_roles_of_one_node();
        ra.run("SELECT beehive_acquire('m' || n) FROM generate_series(1, 2000) n");
        rb.run(&format!("SELECT beehive_acquire('{name}')"));
        let sent = rb.now();
        assert_eq!(rb.text(HEARTBEAT), "{}");
        let renewed =
            format!("SELECT name FROM beehive_locks WHERE expires_at - lease >= '{sent}'");
        assert_eq!(rb.rows(&renewed), [name]);
    }
}

#[test]
fn it_finds_another_roles_only_hold_among_hundreds_of_free_locks() {
    let [mut ra, mut rb] = two_roles_of_one_node();
    for call in ["acquire", "release", "acquire", "release"] {
        ra.run(&format!(
            "SELECT beehive_{call}('m' || n) FROM generate_series(1, 200) n"
        ));
    }
    assert!(ra.is(TRY));
    rb.fails(HEARTBEAT, "42501");
}

#[test]
fn a_bad_node_is_refused() {
    let mut conn = Database::new().connect();
    for node in ["NULL", "''", "repeat('n', 256)"] {
        conn.fails(&format!("SELECT beehive_heartbeat({node})"), "22023");
    }
}

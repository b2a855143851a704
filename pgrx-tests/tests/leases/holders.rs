//! Who the holder is: nodes, threads and the default node.

use std::collections::BTreeSet;

use beehive_tests::{Database, Locks, Server, assert_hinted};

use crate::rivals;

const NODE_ID: &str = "SELECT beehive_node_id()";

#[test]
fn connections_from_one_host_are_different_nodes_by_default() {
    let db = Database::new();
    let (mut first, mut second) = (db.connect(), db.connect());
    assert!(first.tries("x"));
    assert!(!second.tries("x"));
    second.sees("x", "node", &first.text(NODE_ID));
}

#[test]
fn a_connections_own_id_changes_only_at_discard_all() {
    let mut conn = Database::new().connect();
    let id = conn.text(&format!("BEGIN; {NODE_ID}; ROLLBACK"));
    conn.gives(NODE_ID, &id);
    conn.run("SET TIME ZONE 'Asia/Tokyo'; SET DateStyle = German; SET application_name = other");
    conn.gives(NODE_ID, &id);
    conn.run("DISCARD ALL");
    assert_ne!(conn.text(NODE_ID), id);
}

#[test]
fn no_id_is_given_twice_across_restarts() {
    let mut server = Server::builder().set("fsync", "off").start();
    let db = server.create_database("ids");
    let mut ids = BTreeSet::new();
    for _ in 0..2 {
        ids.extend((0..10).map(|_| db.connect().text(NODE_ID)));
        server.restart();
    }
    assert_eq!(ids.len(), 20);
}

#[test]
fn the_setting_is_the_default_node_unless_it_is_empty() {
    let mut conn = Database::new().connect();
    let own = conn.text(NODE_ID);
    conn.run("SET beehive.node_id = 'web-1'");
    conn.gives(NODE_ID, "web-1");
    conn.gives(
        &format!("BEGIN; SET LOCAL beehive.node_id = 'web-2'; {NODE_ID}; COMMIT"),
        "web-2",
    );
    conn.gives(NODE_ID, "web-1");
    conn.run("SET beehive.node_id = ''");
    conn.gives(NODE_ID, &own);
}

#[test]
fn the_node_may_come_in_the_connection_options() {
    let db = Database::new();
    let mut config = db.config("postgres");
    config.options("-c beehive.node_id=web-1");
    let mut conn = beehive_tests::Conn::open(config).expect("connects");
    conn.takes("x");
    conn.sees("x", "node", "web-1");
}

#[test]
fn the_argument_overrides_the_setting() {
    let (mut a, mut b) = rivals();
    assert!(a.is("SELECT beehive_try_acquire('x', 'b')"));
    assert!(!a.tries("x"));
    assert!(b.is("SELECT beehive_is_held('x')"));
}

#[test]
fn a_hold_outlives_its_connection() {
    let db = Database::new();
    let (mut first, mut b) = (db.node("a"), db.node("b"));
    let (token, pid) = (first.takes("x"), first.pid());
    drop(first);
    b.wait_until(&format!(
        "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid})"
    ));
    assert!(!b.tries("x"));
    assert_eq!(db.node("a").takes("x"), token);
}

#[test]
fn threads_of_one_node_exclude_each_other() {
    let mut a = Database::new().node("a");
    assert!(a.is("SELECT beehive_try_acquire('x', thread => '1')"));
    for other in ["thread => '2'", "thread => NULL", "'b', thread => '1'"] {
        a.gives(
            &format!(
                "SELECT beehive_try_acquire('x', {other}), beehive_is_held('x', {other}),
                        beehive_token('x', {other}), beehive_release('x', {other})"
            ),
            "f|f|NULL|f",
        );
        a.fails(&format!("SELECT beehive_renew('x', {other})"), "55000");
        a.fails(&format!("SELECT beehive_unlock('x', {other})"), "55000");
    }
    a.run("SELECT beehive_renew('x', thread => '1'), beehive_unlock('x', thread => '1')");
    assert!(a.is("SELECT beehive_try_acquire('x', thread => '2')"));
}

#[test]
fn an_empty_thread_is_no_thread() {
    let mut a = Database::new().node("a");
    assert!(a.is("SELECT beehive_try_acquire('x', thread => '')"));
    a.sees("x", "thread, beehive_is_held('x')", "NULL|t");
}

#[test]
fn node_and_thread_are_never_run_together() {
    let mut conn = Database::new().connect();
    assert!(conn.is("SELECT beehive_try_acquire('x', 'ab', thread => 'c')"));
    conn.gives(
        "SELECT bool_or(beehive_try_acquire('x', node, thread => thread))
         FROM (VALUES ('a', 'bc'), ('abc', NULL), ('ab/c', NULL), ('ab:c', NULL), ('c', 'ab'),
                      ('AB', 'c'), ('ab', 'C'), ('ab ', 'c')) holder (node, thread)",
        "f",
    );
}

#[test]
fn require_node_refuses_only_the_connections_own_id() {
    let mut conn = Database::new().connect();
    conn.run("SET beehive.require_node = on");
    assert_hinted(&conn.fails("SELECT beehive_try_acquire('x')", "22023"));
    assert!(conn.is("SELECT beehive_try_acquire('x', 'web-1')"));
    conn.run("SET beehive.node_id = 'web-1'");
    assert!(conn.tries("x"));
}

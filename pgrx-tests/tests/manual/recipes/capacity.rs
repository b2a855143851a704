//! A stored limit, and a downgrade.

use beehive_tests::{Database, Inspect, Psql};

use super::page;

#[test]
fn an_operator_makes_room_for_a_waiting_caller() {
    let [set, acquire, look] = page::stored_limit();
    let db = Database::new();
    let operator = |gpus| Psql::start(&db).with("gpus", gpus);
    operator("4").run(set);
    let [mut a, mut b] = ["a", "b"].map(|node| Psql::node(&db, node).with("needed", "3"));
    a.run(acquire);
    b.block(&db, acquire);
    assert_eq!(a.run(look), "4|3|3");
    operator("6").run(set);
    b.reply();
    assert_eq!(a.run(look), "6|6|0");
}

#[test]
fn a_writer_becomes_a_reader_while_another_writer_waits() {
    let [write, read] = page::downgrade();
    let db = Database::new();
    let [mut a, mut b] = ["a", "b"].map(|node| Psql::node(&db, node));
    let token = a.run(write);
    b.block(&db, write);
    assert_eq!(a.run(read), token);
    let mut observer = db.connect();
    assert_eq!(observer.status("index", "node, mode"), "a|shared");
    observer.run("SELECT beehive_unlock('index', 'a')");
    assert_ne!(b.reply(), "");
}

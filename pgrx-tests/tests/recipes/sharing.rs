//! Several at a time: shards and exports.

use beehive_tests::{Database, Inspect, Psql};

use crate::page;

#[test]
fn workers_share_the_shards_and_inherit_those_of_a_dead_one() {
    let [claim] = page::shards();
    let db = Database::new();
    let shards_of = |node| {
        let mut shards: Vec<_> = Psql::node(&db, node)
            .run(claim)
            .lines()
            .map(str::to_owned)
            .collect();
        shards.sort();
        shards
    };
    let [a, b, c] = ["a", "b", "c"].map(shards_of);
    assert_eq!([a.len(), b.len(), c.len()], [4, 4, 2]);
    let mut observer = db.connect();
    assert_eq!(
        observer.int("SELECT count(DISTINCT name) FROM beehive_held_locks"),
        10
    );

    observer.run(
        "SELECT beehive_renew(name, node, lease => '1 ms') FROM beehive_locks WHERE node = 'a'",
    );
    a.iter().for_each(|shard| observer.wait_for_expiry(shard));
    assert_eq!(shards_of("b"), b);
    let grown = shards_of("c");
    assert_eq!(grown.len(), 4);
    assert!(c.iter().all(|shard| grown.contains(shard)));
    assert!(grown.iter().all(|shard| !b.contains(shard)));
}

#[test]
fn a_fourth_export_waits_until_one_of_three_ends() {
    let [begin, end] = page::exports();
    let db = Database::new();
    let mut exports = [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2")]
        .map(|(node, export)| Psql::node(&db, node).with("export", export));
    for export in &mut exports[..3] {
        assert_ne!(export.run(begin), "");
    }
    exports[3].block(&db, begin);
    exports[0].run(end);
    assert_ne!(exports[3].reply(), "");
    assert_eq!(db.connect().holders("exports"), "a b b");
}

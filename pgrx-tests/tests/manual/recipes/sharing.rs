//! Several at a time: exports.

use beehive_tests::{Database, Inspect, Psql};

use super::page;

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

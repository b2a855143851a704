//! A namespace, its table and that table's regions.

use beehive_tests::{Database, Inspect, Psql};

use super::page;

#[test]
fn regions_run_side_by_side_and_the_table_runs_alone() {
    let [lock_region, lock_table, unlock] = page::hierarchy();
    let db = Database::new();
    let mut observer = db.connect();
    let [mut east, mut west, mut north] = ["east", "west", "north"].map(|region| {
        let path = format!("sales/orders/{region}");
        (Psql::node(&db, region).with("region", region)).with("path", &path)
    });
    east.run(lock_region);
    west.run(lock_region);

    let mut table = Psql::node(&db, "table").with("path", "sales/orders");
    table.block(&db, lock_table);
    north.block(&db, lock_region);
    east.run(unlock);
    assert_eq!(observer.queue("sales/orders"), "table");
    west.run(unlock);
    table.reply();
    assert_eq!(
        observer.rows("SELECT node FROM beehive_held_locks"),
        ["table"]
    );
    table.run(unlock);
    north.reply();
    assert_eq!(observer.holders("sales/orders/north"), "north");
}

#[test]
fn a_region_that_had_to_wait_keeps_out_its_namespace() {
    let [lock_region, _, unlock] = page::hierarchy();
    let db = Database::new();
    let [mut first, mut second] = ["a", "b"].map(|node| {
        (Psql::node(&db, node).with("region", "east")).with("path", "sales/orders/east")
    });
    first.run(lock_region);
    second.block(&db, lock_region);
    first.run(unlock);
    second.reply();
    assert!(
        !db.node("maintenance")
            .is("SELECT beehive_try_acquire('sales')")
    );
}

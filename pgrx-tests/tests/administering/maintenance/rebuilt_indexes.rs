//! The library adds every row to its partial indexes, so their condition must admit every row too.

use beehive_tests::{Database, Locks};

#[test]
fn limits_and_paths_still_exclude_once_the_server_has_built_the_indexes() {
    for command in ["REINDEX TABLE", "VACUUM FULL"] {
        let db = Database::new();
        let (mut a, mut b) = (db.node("a"), db.node("b"));
        a.run(
            "SELECT beehive_set_permits('pool', 1);
             SELECT beehive_acquire('pool', shared => true), beehive_acquire_path('tenant/42')",
        );
        a.run(&format!("{command} beehive_private.entries"));
        b.gives(
            "SELECT beehive_acquire('pool', shared => true, wait => '0'),
                    beehive_acquire_path('tenant', wait => '0')",
            "NULL|NULL",
        );
    }
}

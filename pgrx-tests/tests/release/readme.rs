//! The README's SQL.

use beehive_tests::{Database, POSTGRES};

use crate::page::{Page, run_as};

/// A database that is as the script expects to find it.
fn database_for(sql: &str) -> Database {
    if sql.contains("CREATE EXTENSION") {
        Database::without_extension("")
    } else {
        Database::new()
    }
}

#[test]
fn the_first_example_gets_a_newcomer_a_lock() {
    let example = &Page::open("README.md").rest()[0];
    let database = database_for(example);
    run_as(&database, POSTGRES, example);
    assert!(
        database
            .connect()
            .is("SELECT EXISTS (SELECT FROM beehive_locks)")
    );
}

#[test]
fn all_the_examples_run_in_order() {
    let script = Page::open("README.md").rest().join("\n");
    run_as(&database_for(&script), POSTGRES, &script);
}

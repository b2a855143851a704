//! The README's SQL, in a database like the one that `make run` opens.

use beehive_tests::{Database, POSTGRES};

use crate::page::{Page, run_as};

#[test]
fn the_first_example_gets_a_newcomer_a_lock_and_refuses_a_rival() {
    let example = &Page::open("README.md").rest()[0];
    let printed = run_as(&Database::new(), POSTGRES, example);
    assert!(printed.starts_with("t\nf\n"), "{printed}");
    assert!(printed.contains("|held|"), "{printed}");
}

#[test]
fn all_the_examples_run_in_order() {
    let script = Page::open("README.md").rest().join("\n");
    run_as(&Database::new(), POSTGRES, &script);
}

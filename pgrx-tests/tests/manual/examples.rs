//! The pages whose examples show their results.

use beehive_tests::{Database, Locks, POSTGRES, Server};

use crate::page::Page;
use crate::reader::Reader;

/// A reader on a database like the one that `make run` opens, with no locks in it.
fn new_reader(server: &Server) -> Reader {
    let start_over = "DROP EXTENSION IF EXISTS beehive; CREATE EXTENSION beehive";
    server.connect().run(start_over);
    Reader::new(&server.database(POSTGRES))
}

/// A reader may paste a page's examples from top to bottom, or just one of them.
fn assert_results_are_as_shown(page: &str) {
    let examples = Page::open(page).rest();
    assert!(!examples.is_empty(), "{page} has no examples");
    // Examples create roles, which outlast the extension. So each way gets its own server.
    let [together, alone] = [(); 2].map(|()| Server::builder().set("fsync", "off").start());

    let (mut reader, mut differences) = (new_reader(&together), Vec::new());
    for example in &examples {
        differences.extend(reader.differences(example));
        differences.extend(new_reader(&alone).differences(example));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn the_readmes_results_are_as_shown() {
    assert_results_are_as_shown("README.md");
}

#[test]
fn the_references_results_are_as_shown() {
    assert_results_are_as_shown("docs/reference.md");
}

#[test]
fn troubleshootings_results_are_as_shown() {
    assert_results_are_as_shown("docs/troubleshooting.md");
}

#[test]
fn the_readmes_guarded_transaction_fails_if_the_hold_ends_during_its_writes() {
    let examples = Page::open("README.md").rest();
    let halves = (examples.iter()).find_map(|sql| sql.split_once("-- Your writes go here."));
    let (begin, commit) = halves.expect("the example of a guard");
    let db = Database::new();
    let mut conn = db.connect();
    // One at a time, as psql sends them.
    begin.split(';').for_each(|statement| conn.run(statement));
    db.connect().gives(
        "SELECT beehive_force_unlock(name) FROM beehive_held_locks",
        "1",
    );
    conn.fails(commit, "55000");
}

//! The README's SQL, in a database like the one that `make run` opens.

use beehive_tests::{Conn, Database, Inspect, Locks, POSTGRES};

use crate::page::{Page, run_as};

#[test]
fn the_first_example_gets_a_newcomer_a_lock_and_refuses_a_rival() {
    let example = &Page::open("README.md").rest()[0];
    let printed = run_as(&Database::new(), POSTGRES, example);
    assert!(printed.starts_with("t\nf\n"), "{printed}");
    assert!(printed.contains("|held|"), "{printed}");
}

/// Whether a result is what the comment beside its statement says.
fn is_as_commented(result: &str, comment: &str, conn: &mut Conn) -> bool {
    let says = |words: &str| comment.starts_with(words);
    match comment.split([' ', ',', ':']).next() {
        Some(boolean @ ("t" | "f")) => result == boolean,
        _ if comment.ends_with("{}") => result == "{}",
        _ if says("a token") => result.parse::<i64>().is_ok_and(|token| token > 0),
        _ if says("a name") => conn.holders(result).starts_with("web-"),
        _ if says("the new expiry") => conn.is(&format!(
            "SELECT '{result}' IN (SELECT expires_at FROM beehive_held_locks)"
        )),
        _ => panic!("this test cannot check the comment {comment:?}: teach it"),
    }
}

#[test]
fn all_the_examples_run_in_order_and_give_what_their_comments_say() {
    let script = Page::open("README.md").rest().join("\n");
    let mut conn = Database::new().connect();
    let (mut statement, mut checked) = (String::new(), 0);
    for line in script.lines() {
        let (sql, comment) = line.split_once("-- ").unwrap_or((line, ""));
        statement.push_str(sql);
        statement.push('\n');
        if !sql.trim_end().ends_with(';') {
            continue;
        }
        let result = conn.rows(&std::mem::take(&mut statement)).join("\n");
        if !comment.is_empty() && !sql.starts_with("COMMIT") {
            assert!(
                is_as_commented(&result, comment, &mut conn),
                "{line}\ngave {result}"
            );
            checked += 1;
        }
    }
    assert!(checked >= 5, "only {checked} results were checked");
}

#[test]
fn the_guarded_transaction_fails_if_the_hold_ends_during_its_writes() {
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

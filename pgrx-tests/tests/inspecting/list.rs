//! `beehive_list`.

use beehive_tests::{Conn, Database, Inspect, Locks, literal};

use crate::take_numbered;

/// The names of the rows, in the order in which they come.
fn names(conn: &mut Conn, arguments: &str) -> String {
    let sql = format!("SELECT name FROM beehive_list({arguments})");
    conn.rows(&sql).join(" ")
}

/// Locks in every state, and rows that are not locks. The connection is in the open transaction.
fn mixed() -> (Database, Conn) {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_try_acquire('j/held', metadata => '[1]'), beehive_create('j/free')");
    a.run("SELECT beehive_acquire('j/shared', shared => true), beehive_try_acquire('k')");
    b.run("SELECT beehive_acquire('j/shared', shared => true, thread => 't')");
    b.run("SELECT beehive_request('j/held'), beehive_heartbeat('j/node')");
    b.takes_and_outlives("j/expired");
    b.run("BEGIN; SELECT beehive_try_acquire('j/pending')");
    (db, b)
}

#[test]
fn with_no_argument_it_gives_the_rows_of_the_view() {
    let (db, _open) = mixed();
    let mut conn = db.node("somebody");
    conn.run("SELECT beehive_set_permits('limited', 2), beehive_acquire_path('t/42/doc')");
    let rows = conn.rows("SELECT * FROM beehive_list()");
    assert_eq!(rows.len(), 9);
    assert_eq!(rows, conn.rows("SELECT * FROM beehive_locks"));
}

#[test]
fn each_argument_narrows_the_rows() {
    let (db, _open) = mixed();
    let mut conn = db.connect();
    for (arguments, expected) in [
        (
            "'j/'",
            "j/expired j/free j/held j/pending j/shared j/shared",
        ),
        ("'j/held'", "j/held"),
        ("'j/held/'", ""),
        ("'', after => 'j/shared'", "k"),
        ("'j/', after => 'j/p'", "j/pending j/shared j/shared"),
        ("'k', after => 'a'", "k"),
        ("'j', after => 'z'", ""),
        ("node => 'a'", "j/held j/shared k"),
        ("'j/', 'b'", "j/expired j/pending j/shared"),
        ("node => 'b', state => 'held'", "j/shared"),
        ("node => 'j/node'", ""),
        ("state => 'free'", "j/free"),
        ("state => 'EXPIRED'", "j/expired"),
        ("state => 'pending'", "j/pending"),
        ("node => 'a', state => 'free'", ""),
        ("state => 'held', max_rows => 1", "j/held"),
    ] {
        assert_eq!(names(&mut conn, arguments), expected, "{arguments}");
    }
}

#[test]
fn a_prefix_is_plain_text_and_the_order_is_that_of_bytes() {
    let utf8 = [
        "%",
        "A",
        "_",
        "a",
        "a%",
        "a\\",
        "a_",
        "ab",
        "é",
        "\u{10ffff}",
        "\u{10ffff}a",
    ];
    let latin = ["a", "z", "é", "þ", "þÿ", "þÿa", "ÿ", "ÿa", "ÿÿ"];
    for (encoding, all) in [("UTF8", &utf8[..]), ("LATIN1", &latin)] {
        let options = format!("TEMPLATE template0 LOCALE 'C' ENCODING '{encoding}'");
        let mut conn = Database::without_extension(&options).node("n");
        conn.run("CREATE EXTENSION beehive");
        all.iter().rev().for_each(|name| assert!(conn.tries(name)));
        for given in all {
            let those = |keep: &dyn Fn(&str) -> bool| {
                Vec::from_iter(all.iter().copied().filter(|name| keep(name))).join(" ")
            };
            for node in ["NULL", "'n'"] {
                let under = names(&mut conn, &format!("{}, {node}", literal(given)));
                assert_eq!(under, those(&|name| name.starts_with(given)));
                let after = names(
                    &mut conn,
                    &format!("NULL, {node}, after => {}", literal(given)),
                );
                assert_eq!(after, those(&|name| name > *given));
            }
        }
    }
}

#[test]
fn a_page_ends_with_all_the_rows_of_its_last_lock() {
    let mut conn = Database::new().node("a");
    conn.run(
        "SELECT beehive_acquire(name, thread => n::text, shared => true)
         FROM (VALUES ('p', 1), ('q', 3), ('r', 1)) locks (name, holds), generate_series(1, holds) n",
    );
    assert_eq!(names(&mut conn, "max_rows => 1"), "p");
    assert_eq!(names(&mut conn, "max_rows => 2"), "p q q q");
    assert_eq!(names(&mut conn, "after => 'q', max_rows => 2"), "r");
}

#[test]
fn pages_add_up_to_the_whole_list_for_a_small_node_and_a_large_one() {
    let db = Database::new();
    take_numbered(&mut db.node("large"), "n", 12_000);
    take_numbered(&mut db.node("small"), "n5-", 700);
    let mut conn = db.connect();
    for node in ["NULL", "'large'", "'small'"] {
        let (mut listed, mut last) = (Vec::new(), String::new());
        loop {
            let page = conn.rows(&format!(
                "SELECT name FROM beehive_list(node => {node}, after => '{last}', max_rows => 650)"
            ));
            let Some(name) = page.last() else { break };
            assert!(page.len() <= 650);
            last.clone_from(name);
            listed.extend(page);
        }
        let expected = conn.rows(&format!(
            "SELECT name FROM beehive_locks WHERE node = coalesce({node}, node)
             ORDER BY name COLLATE \"C\""
        ));
        assert_eq!(listed, expected, "{node}");
    }
}

#[test]
fn the_pages_that_it_reads_do_not_follow_the_table() {
    let db = Database::new();
    let mut conn = db.node("crowd");
    take_numbered(&mut db.node("few"), "m/", 10);
    let queries = [
        "'m/'",
        "'none'",
        "node => 'few'",
        "'m/', 'crowd'",
        "after => 'm', max_rows => 10",
    ];
    let mut pages = |each_side| {
        take_numbered(&mut conn, "a", each_side);
        take_numbered(&mut conn, "z", each_side);
        queries.map(|arguments| {
            let sql = format!("SELECT * FROM beehive_list({arguments})");
            conn.run(&sql);
            conn.pages_touched(&sql)
        })
    };
    let (small, large) = (pages(500), pages(20_000));
    for ((arguments, small), large) in queries.iter().zip(small).zip(large) {
        assert!(
            large <= 2 * small,
            "{arguments}: {small} pages, then {large}"
        );
    }
}

#[test]
fn bad_arguments_are_named() {
    let mut conn = Database::new().connect();
    for (arguments, word) in [
        ("state => 'locked'", "state"),
        ("node => ''", "node"),
        ("max_rows => 0", "max_rows"),
        ("max_rows => -1", "max_rows"),
        ("repeat('x', 256)", "prefix"),
        ("after => repeat('x', 256)", "after"),
    ] {
        let error = conn.fails(&format!("SELECT beehive_list({arguments})"), "22023");
        assert!(error.message().contains(word), "{error}");
    }
}

#[test]
fn listing_and_following_take_the_level_monitor_and_no_write() {
    let db = Database::new();
    db.node("a").takes("x");
    let role = db.create_role("lister");
    let mut conn = db.connect_as(&role);
    conn.fails("SELECT beehive_list()", "42501");
    conn.fails("CALL beehive_follow('x')", "42501");
    db.connect()
        .run(&format!("SELECT beehive_grant('{role}', 'monitor')"));
    conn.run("SET default_transaction_read_only = on");
    assert_eq!(names(&mut conn, ""), "x");
    conn.run("CALL beehive_follow('x')");
    conn.fails("SELECT beehive_balance('g', '{x}')", "42501");
}

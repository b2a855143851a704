//! Names are compared byte for byte, and come back as they went in.

use beehive_tests::{Database, Locks, assert_mentions, literal};

use crate::rivals;

/// Names that a careless comparison, format string or quoting would confuse or break on.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "lock", "Lock", "LOCK", "lock ", " lock", "lock\n", "lock\t", "lock\u{200b}", " ", "  ",
    "caf\u{e9}", "cafe\u{301}", "cafe", "straße", "strasse", "İ", "i", "ı", "ｉ",
    "замок", "κλειδαριά", "锁", "鎖", "자물쇠", "قفل", "מנעול", "ताला", "กุญแจ", "🔒", "👩‍🔧", "\u{10ffff}",
    "%", "_", "l%", "%s%n", "{}", "{a,b}", "'", "\"", "\\", "a'; --", "$$", "NULL", "0", "00", "\u{1}",
];

#[test]
fn every_name_is_its_own_lock() {
    let (mut a, mut b) = rivals();
    for (index, name) in NAMES.iter().enumerate() {
        let (first, second) = match index % 2 {
            0 => (&mut a, &mut b),
            _ => (&mut b, &mut a),
        };
        first.sees(name, "name", "");
        first.takes(name);
        assert!(!second.tries(name), "{name:?}");
        second.sees(name, "name", name);
    }
    a.gives(
        "SELECT count(*) FROM beehive_held_locks",
        &NAMES.len().to_string(),
    );
}

#[test]
fn every_name_serves_as_a_node_a_thread_and_a_description() {
    let mut conn = Database::new().connect();
    for name in NAMES {
        let text = literal(name);
        conn.gives(
            &format!(
                "SELECT beehive_acquire('x', {text}, thread => {text}, shared => true) > 0,
                        beehive_try_acquire({text}, {text}, thread => {text}, description => {text})"
            ),
            "t|t",
        );
        let columns = "node, thread, description";
        conn.sees(name, columns, &format!("{name}|{name}|{name}"));
    }
    conn.gives(
        "SELECT count(*) FROM beehive_status('x')",
        &NAMES.len().to_string(),
    );
}

#[test]
fn errors_name_any_lock() {
    let mut a = Database::new().node("a");
    for name in ["замок", "🔒", "%s%n", "{}"] {
        let error = a.fails(&format!("SELECT beehive_renew('{name}')"), "55000");
        assert_mentions(error.message(), &[name]);
    }
}

#[test]
fn long_names_that_differ_in_one_character_are_different_locks() {
    let (mut a, mut b) = rivals();
    a.takes(&"🔒".repeat(255));
    b.gives(
        "SELECT bool_and(beehive_try_acquire(overlay(repeat('🔒', 255) PLACING '🔓' FROM n),
                                             'node-' || n))
         FROM generate_series(1, 255) n",
        "t",
    );
}

#[test]
fn the_arguments_collation_does_not_fold_names() {
    let (mut a, mut b) = rivals();
    if !a.is("SELECT EXISTS (SELECT FROM pg_collation WHERE collname = 'und-x-icu')") {
        eprintln!("skipped: this PostgreSQL was built without ICU, so no collation folds case");
        return;
    }
    a.run(
        "CREATE COLLATION any_case
         (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
    );
    assert!(a.is("SELECT 'lock' = 'LOCK' COLLATE any_case"));
    assert!(a.is("SELECT beehive_try_acquire('lock' COLLATE any_case)"));
    assert!(b.is("SELECT beehive_try_acquire('LOCK' COLLATE any_case)"));
    assert!(!b.tries("lock"));
    b.gives(
        "SELECT node FROM beehive_status('LOCK' COLLATE any_case)",
        "b",
    );
}

#[test]
fn each_database_has_its_own_locks() {
    let (mut here, mut there) = (Database::new().node("a"), Database::new().node("b"));
    here.run("BEGIN; SELECT beehive_try_acquire('x')");
    assert!(there.tries("x"));
    here.run("COMMIT");
    here.sees("x", "node", "a");
    there.gives("SELECT beehive_release_node('a')", "0");
}

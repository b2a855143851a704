//! Databases whose encoding is not UTF8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use beehive_tests::{Database, Locks, assert_mentions, output_of};

/// Encodings, each with a word that it can spell.
const WORDS: [(&str, &str); 4] = [
    ("LATIN1", "größe"),
    ("WIN1251", "замок"),
    ("EUC_JP", "錠前"),
    ("SQL_ASCII", "größe"),
];

fn database_in(encoding: &str) -> Database {
    println!("in {encoding}");
    let db = Database::without_extension(&format!("TEMPLATE template0 ENCODING '{encoding}'"));
    db.connect().run("CREATE EXTENSION beehive");
    db
}

#[test]
fn text_goes_in_and_comes_out_unchanged() {
    for (encoding, word) in WORDS {
        let db = database_in(encoding);
        let (mut a, mut b) = (db.node(word), db.node("b"));
        a.run(&format!(
            "SELECT beehive_try_acquire('{word}', thread => '{word}', description => '{word}',
                                        metadata => jsonb_build_object('{word}', '{word}'))"
        ));
        assert!(!b.tries(word));
        let columns = format!("name, node, thread, description, metadata ->> '{word}'");
        b.sees(word, &columns, &[word; 5].join("|"));

        let error = b.fails(&format!("SELECT beehive_renew('{word}')"), "55000");
        assert_mentions(error.message(), &[word]);
        assert_mentions(error.detail(), &[word]);
        let line = b.text(&format!("SELECT beehive_describe('{word}')"));
        assert_mentions(line.as_str(), &[word]);
        b.gives("SELECT jsonb_typeof(beehive_report())", "object");

        b.run(&format!(
            "SELECT beehive_force_unlock('{word}', reason => '{word}')"
        ));
        b.gives(
            "SELECT name, node, reason FROM beehive_events",
            &[word; 3].join("|"),
        );
        a.gives("SELECT unnest(beehive_heartbeat())", word);
        a.gives(
            &format!(
                "SELECT beehive_job_start('{word}', date_format => 'yyyy''{word}''',
                                          at => '2024-06-01')"
            ),
            &format!("{word}2024{word}"),
        );
    }
}

#[test]
fn the_limit_counts_characters_of_the_databases_encoding() {
    for (encoding, letter) in [("LATIN1", "é"), ("EUC_JP", "錠")] {
        let mut a = database_in(encoding).node("a");
        assert!(a.tries(&letter.repeat(255)));
        a.fails(
            &format!("SELECT beehive_try_acquire(repeat('{letter}', 256))"),
            "22023",
        );
    }
}

#[test]
fn bytes_that_are_no_characters_are_names_in_sql_ascii() {
    let mut conn = database_in("SQL_ASCII").connect();
    conn.gives(
        r"SELECT beehive_try_acquire(E'\xfe', E'\xfe'), beehive_try_acquire(E'\xff', E'\xff'),
                 beehive_try_acquire(E'\xfe', E'\xff')",
        "t|t|f",
    );
    conn.gives(
        "SELECT ascii(name), ascii(node) FROM beehive_locks ORDER BY 1",
        "254|254\n255|255",
    );
    conn.gives(
        r"SELECT length(beehive_describe(E'\xfe')) > 0, jsonb_typeof(beehive_report())",
        "t|object",
    );
}

#[test]
fn clients_in_different_encodings_mean_the_same_lock() {
    let db = Database::new();
    db.node("a").takes("größe");
    let latin1 = b"SELECT beehive_try_acquire('gr\xf6\xdfe', 'b')";
    let mut psql = db.psql();
    psql.env("PGCLIENTENCODING", "LATIN1").arg("--command");
    assert_eq!(output_of(psql.arg(OsStr::from_bytes(latin1))), "f");
}

#[test]
fn a_long_error_of_a_job_is_cut_between_two_characters() {
    for (encoding, letter) in [("LATIN1", "é"), ("EUC_JP", "錠")] {
        let mut a = database_in(encoding).node("a");
        // The first character has one byte, so a cut after an even number of bytes would split one.
        let error = format!("'>' || repeat('{letter}', 5000)");
        a.run(&format!(
            "SELECT beehive_job_fail(beehive_job_start('job'), error => {error})"
        ));
        let stored = a.text("SELECT error FROM beehive_job_runs");
        assert_eq!(stored, format!(">{}", letter.repeat(4095)));
    }
}

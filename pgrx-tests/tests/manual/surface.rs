//! No change to what the extension installs is accidental.

use std::{env, fs};

use beehive_tests::{Conn, Database};

use crate::{path, read};

const SNAPSHOT: &str = "pgrx-tests/tests/manual/surface.txt";

/// Describes the extension in this connection's database, in the snapshot's form.
fn describe(conn: &mut Conn) -> String {
    // The settings exist once the library is loaded.
    conn.run("LOAD 'beehive'");
    conn.rows(include_str!("surface.sql")).join("\n") + "\n"
}

#[test]
fn what_is_installed_matches_the_snapshot() {
    let installed = describe(&mut Database::new().connect());
    if env::var_os("BEEHIVE_UPDATE_SNAPSHOT").is_some() {
        fs::write(path(SNAPSHOT), &installed).expect("the snapshot is writable");
    }
    let expected = read(SNAPSHOT);
    assert!(
        installed == expected,
        "the SQL surface has changed.\ngone: {:#?}\nnew: {:#?}\n\
         If that is meant, and a released version has its script in sql/upgrade, run\n\
         BEEHIVE_UPDATE_SNAPSHOT=1 make test SUITE=manual TEST=snapshot",
        lines_only_in(&expected, &installed),
        lines_only_in(&installed, &expected),
    );
}

fn lines_only_in<'a>(text: &'a str, other: &str) -> Vec<&'a str> {
    text.lines()
        .filter(|line| !other.lines().any(|known| known == *line))
        .collect()
}

#[test]
fn every_function_and_view_has_a_comment() {
    let objects = Database::new().connect().rows(
        "SELECT pg_describe_object(classid, objid, 0), description <> ''
         FROM pg_depend LEFT JOIN pg_description ON (classoid, objoid, pg_description.objsubid) = (classid, objid, 0)
         WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'beehive')
           AND (pg_identify_object(classid, objid, 0)).type IN ('function', 'procedure', 'view')",
    );
    assert!(objects.contains(&"view beehive_locks|t".into()));
    let bare: Vec<_> = objects.iter().filter(|row| !row.ends_with("|t")).collect();
    assert!(bare.is_empty(), "no COMMENT on {bare:#?}");
}

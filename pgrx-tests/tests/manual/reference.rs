//! docs/reference.md describes all that the extension installs or raises, and nothing else.

use std::collections::BTreeSet;

use beehive_tests::Database;

use crate::reader::one_line;
use crate::{files, read};

const PAGE: &str = "docs/reference.md";

/// The text between this heading and the next of any depth.
fn section(heading: &str) -> String {
    let page = read(PAGE);
    let Some((_, rest)) = page.split_once(&format!("# {heading}\n")) else {
        panic!("{PAGE} has no heading {heading}");
    };
    rest.split("\n#").next().expect("a first part").to_owned()
}

/// The text's code blocks, each on one line that begins with its language.
fn blocks(text: &str) -> Vec<String> {
    text.split("```").skip(1).step_by(2).map(one_line).collect()
}

/// The first cell of each row of the text's first table, below its header.
fn first_column(text: &str) -> BTreeSet<&str> {
    let is_row = |line: &&str| line.starts_with('|');
    let table = text.lines().skip_while(|line| !is_row(line));
    let rows = table.take_while(is_row).skip(2);
    rows.filter_map(|row| Some(row.split('|').nth(1)?.trim().trim_matches('`')))
        .collect()
}

/// A declaration without the casts and the long type names that PostgreSQL prints.
fn as_in_the_reference(declaration: &str) -> String {
    let shorter = [
        ("'-9223372036854775807'::bigint", "unchecked"),
        ("NULL::bigint[]", "NULL"),
        ("timestamp with time zone", "timestamptz"),
        (" DEFAULT ", " = "),
        ("IN ", ""),
    ];
    let text = (shorter.iter()).fold(declaration.to_owned(), |text, (a, b)| text.replace(a, b));
    let mut parts = text.split("::");
    let first = parts.next().expect("a first part").to_owned();
    first + &String::from_iter(parts.map(|part| part.trim_start_matches(char::is_alphabetic)))
}

#[test]
fn each_call_has_its_signature_and_is_in_its_chapters_example() {
    let calls = Database::new().connect().rows(
        "SELECT proname, concat(CASE prokind WHEN 'p' THEN 'CALL ' END, proname,
                    '(', pg_get_function_arguments(oid), ')', ' returns ' || pg_get_function_result(oid))
         FROM pg_proc WHERE pronamespace = 'public'::regnamespace",
    );
    assert!(!calls.is_empty());
    let (page, index) = (read(PAGE), section("Reference"));
    for call in calls {
        let (name, declaration) = call.split_once('|').expect("two columns");
        let expected = format!("text {}", as_in_the_reference(declaration));
        assert_eq!(blocks(&section(name)), [expected]);

        let heading = format!("\n### {name}\n");
        let chapter = page.split("\n## ").find(|text| text.contains(&heading));
        let chapter = chapter.expect("a chapter");
        let example = &blocks(chapter)[0];
        let is_example = example.starts_with("sql ") && example.contains(&format!(" {name}("));
        assert!(is_example, "its chapter's example does not call {name}");
        assert!(example.contains("-->"), "{name} shows no result");
        let link = format!("[{}](#", chapter.lines().next().expect("a title"));
        assert!(index.contains(&link), "nothing at the top leads to {name}");
    }
}

#[test]
fn each_column_of_each_view_is_described() {
    let columns = Database::new().connect().rows(
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'",
    );
    assert!(!columns.is_empty());
    for column in columns {
        let (view, column) = column.split_once('|').expect("two columns");
        let mut text = section(view);
        if view == "beehive_held_locks" {
            text = section("beehive_locks");
        }
        let is_named = text.contains(&format!("`{column}`"));
        assert!(is_named, "{view} lacks its column {column}");
    }
}

#[test]
fn each_call_or_view_that_has_a_heading_exists() {
    let installed = Database::new().connect().rows(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
         UNION SELECT viewname FROM pg_views WHERE schemaname = 'public'",
    );
    let page = read(PAGE);
    let headings = page.lines().filter_map(|line| line.strip_prefix("### "));
    let described = BTreeSet::from_iter(headings.filter(|name| name.starts_with("beehive_")));
    assert_eq!(described, installed.iter().map(String::as_str).collect());
}

#[test]
fn the_settings_are_the_installed_ones_with_their_defaults() {
    let installed = Database::new().connect().rows(
        "LOAD 'beehive';
         SELECT format('| `%s` | %s | %s |', name, coalesce(nullif(boot_val, ''), 'empty'),
                       CASE context WHEN 'user' THEN 'anyone' WHEN 'sighup' THEN 'server''s configuration' ELSE context END)
         FROM pg_settings WHERE name LIKE 'beehive.%'",
    );
    let text = section("Settings");
    for row in &installed {
        assert!(text.contains(row), "no row begins with {row}");
    }
    assert_eq!(first_column(&text).len(), installed.len());
}

/// Whether a quoted string is a SQLSTATE. None of those that beehive could raise begins with 6 to 9,
/// which tells them from a number such as 65535.
fn is_sqlstate(text: &str) -> bool {
    let is_code = |it: &u8| it.is_ascii_digit() || it.is_ascii_uppercase();
    text.len() == 5
        && text.as_bytes().iter().all(is_code)
        && text.contains(|it: char| it.is_ascii_digit())
        && !text.starts_with(['6', '7', '8', '9'])
}

#[test]
fn the_sqlstates_are_those_that_the_source_raises() {
    let sources = [files("src", "rs"), files("sql/install", "sql")].concat();
    let sources = Vec::from_iter(sources.iter().map(|name| read(name)));
    let quoted = sources.iter().flat_map(|text| text.split(['"', '\'']));
    let raised = BTreeSet::from_iter(quoted.filter(|text| is_sqlstate(text)));
    assert_eq!(first_column(&section("Errors")), raised);
}

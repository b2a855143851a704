//! Runs the manual's SQL examples, and compares each result with what follows `-->`.
//!
//! A result is its rows with `|` between values, under the columns' names if there are several.
//! It may also be `(no rows)`, or `ERROR`, a SQLSTATE and the message. Spacing and line breaks are
//! free. Two things differ from one reader to the next:
//!
//! - Sixteen hexadecimal digits are a token, or a `version` of `beehive_follow`. Each stands for one
//!   real value, in later statements too, and no two stand for the same.
//! - A time on [`SHOWN_DAY`] is as far from the real present as it is from [`SHOWN_NOW`].

use std::collections::BTreeMap;

use beehive_tests::postgres::SimpleQueryMessage;
use beehive_tests::{Conn, Database};

const SHOWN_DAY: &str = "2026-03-20 ";
const SHOWN_NOW: &str = "2026-03-20 09:00:00.25+00";
const UTC: &str = "+00";
const PLACEHOLDER_DIGITS: usize = 16;

/// Someone who pastes examples into one connection.
pub struct Reader {
    conn: Conn,
    /// Reads the clock, which `conn` cannot do in a failed transaction.
    observer: Conn,
    began_at: String,
    /// The real value of each token or `version` that the examples have shown.
    real_values: BTreeMap<String, String>,
}

impl Reader {
    pub fn new(database: &Database) -> Self {
        let mut observer = database.connect();
        Self {
            conn: database.connect(),
            began_at: observer.text("SELECT now()"),
            observer,
            real_values: BTreeMap::new(),
        }
    }

    /// Runs an example, and describes each statement whose result is not the one shown.
    pub fn differences(&mut self, example: &str) -> Vec<String> {
        let differs = |(sql, shown): (String, String)| {
            let real = self.result_of(&sql);
            let is_same = self.matches(&one_line(&shown), &one_line(&real));
            (!is_same).then(|| format!("{sql}  shows: {shown}\n  gives: {real}"))
        };
        statements(example)
            .into_iter()
            .filter_map(differs)
            .collect()
    }

    fn result_of(&mut self, sql: &str) -> String {
        let substitute = |sql: String, (shown, real): (&String, &String)| sql.replace(shown, real);
        let sql = self.real_values.iter().fold(sql.to_owned(), substitute);
        match self.conn.simple_query(&sql) {
            Ok(messages) => print(&messages),
            Err(error) => {
                let error = error.as_db_error().expect("an error of the server's");
                format!("ERROR {}: {}", error.code().code(), error.message())
            }
        }
    }

    fn matches(&mut self, mut shown: &str, mut real: &str) -> bool {
        while !shown.is_empty() {
            let split = if shown.starts_with(SHOWN_DAY) {
                split_time
            } else {
                split_word
            };
            let ((shown_part, shown_rest), (real_part, real_rest)) = (split(shown), split(real));
            let is_same = if shown.starts_with(SHOWN_DAY) {
                self.is_same_time(shown_part, real_part)
            } else if is_placeholder(shown_part) {
                self.is_same_value(shown_part, real_part)
            } else {
                shown_part == real_part
            };
            if !is_same {
                return false;
            }
            (shown, real) = (shown_rest, real_rest);
        }
        real.is_empty()
    }

    fn is_same_time(&mut self, shown: &str, real: &str) -> bool {
        // A lease goes by the monotonic clock, so its end can be a little off the wall clock's.
        let is_present = format!(
            "SELECT timestamptz '{real}' - (timestamptz '{shown}' - '{SHOWN_NOW}')
             BETWEEN timestamptz '{}' - interval '1 s' AND now() + interval '1 s'",
            self.began_at
        );
        (self.observer.try_rows(&is_present)).is_ok_and(|rows| rows == ["t"])
    }

    fn is_same_value(&mut self, shown: &str, real: &str) -> bool {
        if is_placeholder(real) && !self.real_values.values().any(|known| known == real) {
            (self.real_values.entry(shown.to_owned())).or_insert_with(|| real.to_owned());
        }
        self.real_values.get(shown).is_some_and(|it| it == real)
    }
}

/// Each statement of an example, with the result that it shows.
fn statements(example: &str) -> Vec<(String, String)> {
    let (mut statements, mut sql) = (Vec::<(String, String)>::new(), String::new());
    for line in example.lines() {
        let (code, comment) = line.split_once("--").unwrap_or((line, ""));
        if !code.trim().is_empty() {
            sql.extend([code, "\n"]);
        }
        if code.trim_end().ends_with(';') {
            statements.push((std::mem::take(&mut sql), String::new()));
        }
        if let Some(result) = comment.strip_prefix('>') {
            let (_, shown) = statements.last_mut().expect("a statement before `-->`");
            shown.push_str(result);
        }
    }
    assert_eq!(sql, "", "this statement has no semicolon");
    statements
}

/// A statement's result as the manual shows it. That of a void function is empty.
fn print(messages: &[SimpleQueryMessage]) -> String {
    let Some(SimpleQueryMessage::RowDescription(columns)) = messages.first() else {
        return String::new();
    };
    let mut lines = Vec::new();
    for message in messages {
        if let SimpleQueryMessage::Row(row) = message {
            let values = (0..row.len()).map(|column| row.get(column).unwrap_or("NULL"));
            lines.push(Vec::from_iter(values).join(" | "));
        }
    }
    if lines.is_empty() {
        return "(no rows)".to_owned();
    }
    if columns.len() > 1 {
        let names = Vec::from_iter(columns.iter().map(|column| column.name()));
        lines.insert(0, names.join(" | "));
    }
    lines.join("\n")
}

/// The text with one space in place of each run of spaces and line breaks.
pub fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Splits off the first word or number, or else the first character.
fn split_word(text: &str) -> (&str, &str) {
    let first = text.chars().next().map_or(0, char::len_utf8);
    let word = text.find(|it: char| !it.is_ascii_alphanumeric());
    text.split_at(word.unwrap_or(text.len()).max(first))
}

fn split_time(text: &str) -> (&str, &str) {
    text.split_at(text.find(UTC).map_or(0, |at| at + UTC.len()))
}

fn is_placeholder(word: &str) -> bool {
    word.len() == PLACEHOLDER_DIGITS && word.bytes().all(|digit| digit.is_ascii_hexdigit())
}

#[test]
fn a_wrong_result_is_noticed() {
    let wrong = [
        "SELECT true; --> f",
        "SELECT 12; --> 1",
        "SELECT 1;",
        "SELECT 1 AS a, 2 AS b; --> a | c 1 | 2",
        "SELECT 1 WHERE false; --> 1",
        "SELECT 1 / 0; --> ERROR 22023: division by zero",
        "SELECT NULL; --> 1773997200000001",
        "SELECT now() + '1 min'; --> 2026-03-20 09:05:00.25+00",
        "SELECT beehive_acquire('a', 'web-1'); --> 1773997200000001
         SELECT beehive_acquire('a', 'web-1'); --> 1773997200000002",
        "SELECT beehive_acquire('a', 'web-1'); --> 1773997200000001
         SELECT beehive_acquire('b', 'web-1'); --> 1773997200000001",
    ];
    let database = Database::new();
    for example in wrong {
        let differences = Reader::new(&database).differences(example);
        assert_eq!(differences.len(), 1, "{example}\n{differences:?}");
    }
}

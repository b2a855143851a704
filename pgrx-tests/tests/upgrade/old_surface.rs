//! Whatever a client of an earlier release could call or select, it still can, with the same results.

use std::fs;

use beehive_tests::postgres::Column;
use beehive_tests::{Build, Conn, Locks, assert_mentions, output_of};

use crate::{Site, UPDATE, for_each_release};

fn surface(release: Build) -> String {
    let path = release
        .source()
        .join("pgrx-tests/tests/release/surface.txt");
    fs::read_to_string(path).expect("the release's surface.txt")
}

/// An argument as surface.txt declares it: `[IN] name type [DEFAULT value]`.
struct Argument<'a> {
    name: &'a str,
    type_name: &'a str,
    default: Option<&'a str>,
}

impl<'a> Argument<'a> {
    fn parse(text: &'a str) -> Self {
        let text = text.trim_start_matches("INOUT ").trim_start_matches("IN ");
        let (declaration, default) = match text.split_once(" DEFAULT ") {
            Some((declaration, default)) => (declaration, Some(default)),
            None => (text, None),
        };
        let (name, type_name) = declaration.split_once(' ').expect("a name and a type");
        Self {
            name,
            type_name,
            default,
        }
    }

    /// A value of exactly the old type, as a driver would bind it.
    fn value(&self) -> String {
        let value = self.default.unwrap_or(match self.name {
            "names" => "'{x}'",
            "role" => "'pg_monitor'",
            "group_name" => "'group'",
            "schedule" => "'0 0 1 1 *'",
            "permits" => "NULL",
            "database" => "current_database()",
            _ => "'x'",
        });
        format!("({value})::{}", self.type_name)
    }
}

/// The argument lists of a call: the required ones alone, all by position, and all by name.
fn argument_lists(arguments: &[Argument]) -> [String; 3] {
    let required = arguments.iter().filter(|it| it.default.is_none());
    let named = |argument: &Argument| format!("{} => {}", argument.name, argument.value());
    [
        required.map(Argument::value).collect::<Vec<_>>(),
        arguments.iter().map(Argument::value).collect(),
        arguments.iter().rev().map(named).collect(),
    ]
    .map(|list| list.join(", "))
}

/// The statements that use the public function, procedure or view that a line declares, if any.
fn uses_of(line: &str) -> Vec<String> {
    let Some((kind, rest)) = line.split_once(' ') else {
        return Vec::new();
    };
    let (name, rest) = rest.split_once(['(', ' ']).unwrap_or((rest, ""));
    let verb = match kind {
        _ if name.starts_with("beehive_private.") => return Vec::new(),
        "view" => return vec![format!("SELECT * FROM {name}")],
        "function" => "SELECT * FROM",
        "procedure" => "CALL",
        _ => return Vec::new(),
    };
    let arguments = rest.split_once(") returns ").map(|(list, _)| list);
    let arguments = arguments.or(rest.strip_suffix(')')).expect("arguments");
    let arguments: Vec<_> = (arguments.split_terminator(", ").map(Argument::parse)).collect();
    let calls = argument_lists(&arguments).map(|list| format!("{verb} {name}({list})"));
    calls.into()
}

/// Runs a statement while the caller holds `x`. Gives its columns' names and types, and the value
/// of a lone boolean, since that does not change with the time.
fn outcome(conn: &mut Conn, sql: &str) -> Vec<String> {
    conn.run("SELECT beehive_acquire('x')");
    let rows = conn.rows(sql);
    let statement = conn.prepare(sql).expect("it has just run");
    let columns = statement.columns().iter();
    let describe = |column: &Column| match column.type_().name() {
        "bool" if statement.columns().len() == 1 => format!("{} bool = {rows:?}", column.name()),
        type_name => format!("{} {type_name}", column.name()),
    };
    columns.map(describe).collect()
}

#[test]
#[ignore = "make test-upgrade"]
fn every_call_and_view_still_works_by_position_and_by_name() {
    for_each_release(|release| {
        let statements: Vec<_> = surface(release).lines().flat_map(uses_of).collect();
        let (routines, views) = if release == Build::V0_1 {
            (27, 8)
        } else {
            (40, 10)
        };
        assert_eq!(statements.len(), routines * 3 + views);

        let mut site = Site::start(release);
        let outcomes = |site: &Site| {
            let mut conn = site.db.node("a");
            let outcomes = statements.iter().map(|sql| outcome(&mut conn, sql));
            outcomes.collect::<Vec<_>>()
        };
        let before = outcomes(&site);
        site.update();
        for ((sql, before), after) in statements.iter().zip(before).zip(outcomes(&site)) {
            assert!(
                after.starts_with(&before),
                "{sql}\ngave {before:?}\nand now gives {after:?}"
            );
        }
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn every_argument_and_setting_keeps_its_default() {
    const ARGUMENTS: &str = "SELECT proname || '(' || pg_get_function_arguments(oid) FROM pg_proc
        WHERE pronamespace = 'public'::regnamespace";
    // The changelog has the two defaults that differ.
    const CATCH_UP: [&str; 2] = [
        "catch_up interval DEFAULT '01:00:00'",
        "catch_up interval DEFAULT NULL",
    ];
    const SETTINGS: &str = "SELECT name, setting FROM pg_settings
        WHERE name LIKE 'beehive.%' AND name <> 'beehive.failover_quiet'";
    for_each_release(|release| {
        let mut site = Site::start(release);
        let describe = |site: &Site| {
            let mut conn = site.db.connect();
            conn.takes("x");
            conn.run("SELECT beehive_unlock('x')");
            [conn.rows(ARGUMENTS), conn.rows(SETTINGS)].concat()
        };
        let before = describe(&site);
        site.update();
        let after = describe(&site);
        for old in &before {
            let old = &old.replace(CATCH_UP[0], CATCH_UP[1]);
            let is_extended = |new: &String| new.starts_with(&format!("{old}, "));
            let is_kept = after.contains(old) || after.iter().any(is_extended);
            assert!(is_kept, "{old}\nis not the start of any of {after:#?}");
        }
    });
}

/// A function that gains an argument is a new one to PostgreSQL, and a view is bound to the old.
#[test]
#[ignore = "make test-upgrade"]
fn a_view_on_a_function_of_0_2_survives_the_update_and_a_later_dump_or_is_named() {
    const REPLACED: [&str; 2] = ["beehive_job_claim(", "beehive_job_fail("];
    let calls: Vec<_> = (surface(Build::V0_2).lines())
        .filter(|line| line.starts_with("function "))
        .filter_map(|line| uses_of(line).pop())
        .collect();
    let mut site = Site::start(Build::V0_2);
    let mut conn = site.db.node("a");
    let create = |(number, call): (usize, &String)| {
        let call = call.trim_start_matches("SELECT * FROM ");
        format!("CREATE VIEW ours_{number} AS SELECT {call}::text = 't' AS is_true")
    };
    for view in calls.iter().enumerate() {
        conn.run(&create(view));
    }
    let is_replaced = |(_, call): &(usize, &String)| REPLACED.iter().any(|it| call.contains(it));
    let bound = Vec::from_iter(calls.iter().enumerate().filter(is_replaced));
    let outcomes = |mut conn: Conn| -> Vec<_> {
        let select = |number| outcome(&mut conn, &format!("SELECT * FROM ours_{number}"));
        (0..calls.len()).map(select).collect()
    };
    let before = outcomes(conn);
    site.install_current();
    let refusal = site.db.connect().fails(UPDATE, "2BP01");
    for (number, _) in &bound {
        assert_mentions(refusal.detail(), &[&format!("view ours_{number} ")]);
        site.db.connect().run(&format!("DROP VIEW ours_{number}"));
    }
    site.update();
    for view in bound {
        site.db.connect().run(&create(view));
    }
    assert_eq!(outcomes(site.db.node("a")), before);

    let dump = output_of(&mut site.db.program("pg_dump"));
    let dump = site.server.sandbox().write("dump.sql", &dump);
    site.server.connect().run("CREATE DATABASE restored");
    let restored = site.server.database("restored");
    output_of(restored.psql().arg("--file").arg(dump));
    assert_eq!(outcomes(restored.node("a")), before);
}

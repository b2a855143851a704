//! No input gives an internal error, a panic or a silent NULL.

use beehive_tests::{Conn, Database, Locks};

use crate::signatures::{SIGNATURES, Signature};

/// A bad argument, no such hold, another mode, and the timeout that ends a long wait.
const EXPECTED: [&str; 4] = ["22023", "55000", "55006", "57014"];

#[rustfmt::skip]
fn extremes(argument: &str, version: i64) -> Vec<&'static str> {
    let mut values = match argument {
        "lease" | "wait" | "every" | "retention" | "hold_at_least" | "first_delay" | "retry_delay" => {
            let mut intervals = vec![
                "'0'", "'1 microsecond'", "'-1 microsecond'", "'100 years'", "'1 month -30 days'",
                "'178000000 years'", "'-178000000 years'", "'2147483647 days'", "'2562047788 hours'",
                "'-2562047788 hours'", "'2147483647 months 2147483647 days 2562047788 hours'",
            ];
            if version >= 170_000 {
                intervals.extend(["'infinity'", "'-infinity'"]);
            }
            intervals
        }
        "token" => vec!["0", "'-9223372036854775808'", "9223372036854775807"],
        "permits" | "max_count" | "retries" => vec!["0", "-1", "'-2147483648'", "2147483647"],
        "shared" | "keep_alive" | "permanent" => vec!["true", "false"],
        "names" => vec!["'{}'", "'{x,x}'", "'{{x,y},{z,x}}'", "'[-5:-4]={x,y}'", "'{NULL}'"],
        "metadata" => vec!["'null'", "'1e100000'", "'\"\\ud83d\\udd12\"'"],
        "at" => vec!["'infinity'", "'-infinity'", "'4713-01-01 BC'", "'294276-12-31'"],
        _ => vec!["''", "' '", "'%s%n'", "''''", "chr(1114111)", "repeat('🔒', 255)", "repeat('y', 70000)"],
    };
    values.push("NULL");
    values
}

fn assert_handled(conn: &mut Conn, signature: &Signature, call: &str) {
    match conn.try_rows(call) {
        Ok(rows) => assert!(
            !(signature.always_answers() && rows == ["NULL"]),
            "{call}\ngave NULL"
        ),
        Err(error) => assert!(
            error
                .code()
                .is_some_and(|code| EXPECTED.contains(&code.code())),
            "{call}\nfailed: {error:?}"
        ),
    }
}

/// Passes every extreme to every argument, each time after `setup`, in a transaction that is undone.
fn sweep(setup: &str) {
    let mut a = Database::new().node("a");
    let version = a.int("SHOW server_version_num");
    // The procedure cannot run in a transaction. Its arguments are those of beehive_acquire.
    for signature in SIGNATURES.iter().filter(|own| own.function != "lock") {
        for argument in signature.arguments() {
            for value in extremes(argument, version) {
                a.run(&format!("BEGIN; {setup}"));
                let call = signature.call_with(argument, value);
                let call = format!("SET LOCAL statement_timeout = '50 ms'; {call}");
                assert_handled(&mut a, signature, &call);
                a.run("ROLLBACK");
            }
        }
    }
    a.gives("SELECT count(*) FROM beehive_locks", "0");
}

#[test]
fn on_a_new_lock() {
    sweep("");
}

#[test]
fn on_the_callers_own_hold() {
    sweep("SELECT beehive_try_acquire('x')");
}

#[test]
fn on_another_nodes_hold() {
    sweep("SELECT beehive_try_acquire('x', 'b')");
}

//! Each bad argument of each function is 22023, says which it was, and changes nothing.

use beehive_tests::{Database, Locks};

use crate::signatures::SIGNATURES;

/// Passes each of `values` to every function that has `argument`, with the lock `x` held.
#[track_caller]
fn assert_refused(argument: &str, values: &[&str]) {
    assert_refused_except(argument, values, &[]);
}

#[track_caller]
fn assert_refused_except(argument: &str, values: &[&str], exempt: &[&str]) {
    let mut a = Database::new().node("a");
    a.takes("x");
    let before = a.all_locks();
    let mut refused = 0;
    for signature in SIGNATURES {
        if !signature.takes(argument) || exempt.contains(&signature.function) {
            continue;
        }
        for value in values {
            let call = signature.call_with(argument, value);
            let error = a.fails(&call, "22023");
            let named = error.message().contains(argument.trim_end_matches('s'));
            assert!(named, "{call}\ndoes not name {argument}: {error}");
            refused += 1;
        }
    }
    assert!(refused > 0, "no function takes {argument}");
    assert_eq!(a.all_locks(), before);
    a.gives("SELECT node FROM beehive_requests", "");
}

const TOO_LONG: [&str; 3] = [
    "repeat('x', 256)",
    "repeat('🔒', 256)",
    "repeat('x', 1000000)",
];

#[test]
fn a_null_empty_or_long_name() {
    assert_refused("name", &[&["NULL", "''"], &TOO_LONG[..]].concat());
}

#[test]
fn a_null_empty_or_long_job() {
    assert_refused("job", &[&["NULL", "''"], &TOO_LONG[..]].concat());
}

#[test]
fn a_null_node_is_not_the_default() {
    assert_refused_except("node", &["NULL"], &["recall", "force_unlock"]);
}

#[test]
fn an_empty_or_long_node() {
    assert_refused("node", &[&["''"], &TOO_LONG[..]].concat());
}

#[test]
fn a_long_thread() {
    assert_refused("thread", &TOO_LONG);
}

#[test]
fn a_lease_of_zero_or_less() {
    let leases = ["'0'", "'-1 microsecond'", "'-1 year'", "'1 day -24 hours'"];
    assert_refused("lease", &leases);
}

#[test]
fn a_lease_over_a_hundred_years() {
    assert_refused(
        "lease",
        &[
            "'100 years 1 microsecond'",
            "'36526 days'",
            "'876601 hours'",
            "'178000000 years'",
            "'2147483647 days'",
            "'2562047788 hours'",
            // 2^64 microseconds and a little: a valid lease if the sum were to wrap.
            "'213503983 days'",
        ],
    );
}

#[test]
fn an_infinite_lease() {
    let version = Database::new().connect().int("SHOW server_version_num");
    // Before 17 there is no infinity, but the values that now stand for it can be written.
    let infinities = match version {
        170_000.. => ["'infinity'", "'-infinity'"],
        _ => [
            "'2147483647 months 2147483647 days 9223372036854775807 microseconds'",
            "'-2147483648 months -2147483648 days -9223372036854775808 microseconds'",
        ],
    };
    assert_refused("lease", &infinities);
}

#[test]
fn a_long_description() {
    assert_refused("description", &["repeat('x', 4097)", "repeat('🔒', 4097)"]);
}

#[test]
fn large_metadata_however_well_it_compresses() {
    assert_refused(
        "metadata",
        &[
            "to_jsonb(repeat('x', 65537))",
            "to_jsonb(array_fill(1234567, '{20000}'))",
        ],
    );
}

#[test]
fn a_bad_array_of_names() {
    assert_refused(
        "names",
        &[
            "NULL",
            "'{y,NULL}'",
            "ARRAY['y', '']",
            "ARRAY['y', repeat('x', 256)]",
            "ARRAY(SELECT generate_series(0, 100000)::text)",
        ],
    );
}

#[test]
fn an_unknown_if_held() {
    assert_refused("if_held", &["'again'", "''", "NULL"]);
}

#[test]
fn permits_of_zero_or_less() {
    assert_refused("permits", &["0", "-1"]);
}

#[test]
fn a_negative_max_count() {
    assert_refused("max_count", &["-1"]);
}

#[test]
fn a_node_setting_that_is_too_long_is_never_cut() {
    let mut conn = Database::new().connect();
    conn.gives("SELECT beehive_create('x')", "t");
    conn.fails(
        "SELECT set_config('beehive.node_id', repeat('x', 256), false);
         SELECT beehive_try_acquire('x')",
        "22023",
    );
}

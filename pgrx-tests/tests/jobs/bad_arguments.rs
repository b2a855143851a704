//! Arguments that only jobs have. Those shared with other calls are in the suite `leases`.

use beehive_tests::{Database, Locks, assert_mentions};

use crate::support::{Jobs, start};

#[test]
fn each_is_22023_names_itself_and_starts_nothing() {
    let mut a = Database::new().node("a");
    for arguments in [
        "every => '0'",
        "every => '-1 day'",
        "every => '1 month 1 day'",
        "every => '178000000 years'",
        "every => '1 day', date_format => 'yyyyMMdd'",
        "at => 'infinity', every => '1 day'",
        "at => '-infinity', date_format => 'yyyy'",
        "time_zone => '', every => '1 day'",
        "time_zone => NULL, every => '1 day'",
        "retention => '0'",
        "retention => '-1 hour'",
        "retention => '101 years'",
        "hold_at_least => '-1 s'",
        "hold_at_least => '101 years'",
        "retries => -2",
        "first_delay => '-1 s'",
        "retry_delay => '-1 s'",
        "permanent => NULL",
    ] {
        let error = a.fails(&start(arguments), "22023");
        let (argument, _) = arguments.split_once(' ').expect("a named argument");
        assert_mentions(error.message(), &[argument]);
    }
    a.gives("SELECT name FROM beehive_locks", "");
}

#[test]
fn a_bad_argument_is_refused_before_any_pause() {
    let sql = start("first_delay => '1 day', date_format => 'YYYYMMDD'");
    Database::new().node("a").fails(&sql, "22023");
}

#[test]
fn a_name_that_its_period_makes_too_long_is_refused_not_cut() {
    let mut a = Database::new().node("a");
    let dated = |length: usize, period: &str| {
        format!("SELECT length(beehive_job_start(repeat('é', {length}), {period}))")
    };
    a.gives(&dated(247, "date_format => 'yyyyMMdd'"), "255");
    a.fails(&dated(248, "date_format => 'yyyyMMdd'"), "22023");
    a.fails(&dated(250, "every => '1 day'"), "22023");
}

#[test]
fn the_ends_of_time_are_named_or_refused() {
    let mut a = Database::new().node("a");
    for at in [
        "4713-01-01 BC",
        "0001-01-01 BC",
        "10000-01-01",
        "294276-12-31",
    ] {
        for period in [
            "every => '1 month'",
            "every => '1 h'",
            "date_format => 'YYYYww'",
        ] {
            let sql = start(&format!(
                "permanent => true, at => '{at}', {period}, time_zone => 'Pacific/Kiritimati'"
            ));
            match a.try_rows(&sql) {
                Ok(rows) => assert!(rows[0].starts_with("job"), "{sql}"),
                Err(error) => assert_eq!(error.code().map(|code| code.code()), Some("22023")),
            }
        }
    }
    assert!(a.starts(""));
}

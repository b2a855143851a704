//! `every`: one lock for each period of the calendar.

use beehive_tests::{Conn, Database, Locks};

use crate::support::{Jobs, start};

/// How often the job runs if it is tried every five minutes from `from` until just before `to`.
fn runs(conn: &mut Conn, every: &str, zone: &str, from: &str, to: &str) -> i64 {
    conn.int(&format!(
        "BEGIN;
         SELECT count(beehive_job_start('job', permanent => true, every => '{every}',
                                        time_zone => '{zone}', at => moment))
         FROM generate_series(timestamptz '{from} {zone}',
                              timestamptz '{to} {zone}' - interval '1 us', '5 min') moment;
         ROLLBACK"
    ))
}

#[test]
fn the_name_shows_where_the_period_starts() {
    let mut a = Database::new().node("a");
    for (every, name) in [
        ("1 month", "job@2024-02-01"),
        ("1 week", "job@2024-02-26"),
        ("1 day", "job@2024-02-29"),
        ("6 hours", "job@2024-02-29T18:00:00"),
    ] {
        let every = format!("every => '{every}'");
        assert_eq!(a.lock_at("2024-02-29 19:52:07Z", &every), name);
    }
    let name = a.lock_at("2024-02-29 19:52:07Z", "every => '15 minutes'");
    assert!(name.starts_with("job@2024-02-29T19:45:00"), "{name}");
}

#[test]
fn a_period_includes_its_first_microsecond_and_its_last() {
    let mut a = Database::new().node("a");
    for (every, first, last) in [
        ("15 minutes", "2024-05-05 10:15", "2024-05-05 10:29"),
        ("1 hour", "2024-12-31 23:00", "2024-12-31 23:59"),
        ("1 day", "2024-02-29 00:00", "2024-02-29 23:59"),
        ("1 day", "1969-12-31 00:00", "1969-12-31 23:59"),
        ("1 week", "2020-12-28 00:00", "2021-01-03 23:59"),
        ("1 week", "1999-12-27 00:00", "2000-01-02 23:59"),
        ("1 month", "2024-01-01 00:00", "2024-01-31 23:59"),
        ("1 month", "2024-02-01 00:00", "2024-02-29 23:59"),
        ("1 month", "2100-02-01 00:00", "2100-02-28 23:59"),
        ("1 month", "2024-12-01 00:00", "2024-12-31 23:59"),
    ] {
        let (first, last) = (format!("{first}Z"), format!("{last}:59.999999Z"));
        let before = a.text(&format!("SELECT timestamptz '{first}' - interval '1 us'"));
        let after = a.text(&format!("SELECT timestamptz '{last}' + interval '1 us'"));
        let every = format!("every => '{every}'");
        let [before, first, last, after] =
            [before, first, last, after].map(|at| a.lock_at(&at, &every));
        assert_eq!(first, last);
        assert_ne!(before, first);
        assert_ne!(last, after);
    }
}

#[test]
fn days_weeks_and_months_agree_with_date_trunc_for_years() {
    let mut a = Database::new().node("a");
    for unit in ["day", "week", "month"] {
        a.gives(
            &format!(
                "SELECT moment, name FROM
                     generate_series(timestamptz '2019-12-01', '2025-02-01', '23 hours') moment,
                     beehive_job_start('job', every => '1 {unit}', at => moment,
                                       time_zone => 'America/Santiago') name
                 WHERE name IS DISTINCT FROM 'job@' ||
                           date_trunc('{unit}', moment AT TIME ZONE 'America/Santiago')::date
                    OR NOT beehive_release(name)"
            ),
            "",
        );
    }
}

#[test]
fn a_daily_job_runs_once_on_days_of_23_and_25_hours() {
    let mut a = Database::new().node("a");
    for (zone, from, to) in [
        ("Europe/Amsterdam", "2024-03-30", "2024-04-02"),
        ("Europe/Amsterdam", "2024-10-26", "2024-10-29"),
        ("Australia/Lord_Howe", "2024-04-06", "2024-04-09"),
        // Midnight was skipped here, and came twice there.
        ("America/Sao_Paulo", "2018-11-03", "2018-11-06"),
        ("America/Havana", "2023-11-04", "2023-11-07"),
        // Samoa had no 30 December.
        ("Pacific/Apia", "2011-12-29", "2012-01-02"),
    ] {
        assert_eq!(runs(&mut a, "1 day", zone, from, to), 3, "{zone} {from}");
    }
}

#[test]
fn a_short_period_runs_in_both_of_a_repeated_hour() {
    let mut a = Database::new().node("a");
    for (from, to, hours) in [
        ("2024-03-10", "2024-03-11", 23),
        ("2024-11-03", "2024-11-04", 25),
    ] {
        let mut runs = |every| runs(&mut a, every, "America/New_York", from, to);
        assert_eq!(runs("1 hour"), hours);
        assert_eq!(runs("15 minutes"), hours * 4);
        assert_eq!(runs("6 hours"), 4);
    }
}

#[test]
fn hours_follow_a_zone_whose_offset_is_not_whole() {
    let mut a = Database::new().node("a");
    let mut runs = |from, to| runs(&mut a, "1 hour", "Asia/Kathmandu", from, to);
    assert_eq!(runs("2024-05-05 09:00", "2024-05-05 10:00"), 1);
    assert_eq!(runs("2024-05-05 09:55", "2024-05-05 10:05"), 2);
}

#[test]
fn two_spellings_of_a_period_pick_one_lock() {
    let mut a = Database::new().node("a");
    for spellings in [
        ["1 hour", "3600"],
        ["1 week", "7 days"],
        ["1 day", "24 hours"],
    ] {
        let [one, other] =
            spellings.map(|every| a.lock_at("2024-05-08 10:10Z", &format!("every => '{every}'")));
        assert_eq!(one, other);
    }
}

#[test]
fn the_default_moment_is_the_calls_not_the_transactions() {
    let mut a = Database::new().node("a");
    let each_second = start("permanent => true, every => '1 second'");
    a.run(&format!("BEGIN; {each_second}"));
    a.wait_until(&format!("{each_second} IS NOT NULL"));
}

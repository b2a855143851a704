//! `date_format`: the Java patterns that name periods, and the refusal of the rest.

use beehive_tests::postgres::error::DbError;
use beehive_tests::{Conn, Database, Locks, assert_mentions, literal};

use crate::support::{Jobs, start};

fn format(pattern: &str) -> String {
    format!("date_format => {}", literal(pattern))
}

#[track_caller]
fn refused(conn: &mut Conn, pattern: &str) -> DbError {
    conn.fails(&start(&format(pattern)), "22023")
}

#[test]
fn the_date_is_appended_with_no_separator() {
    let mut a = Database::new().node("a");
    for (pattern, name) in [
        ("yyyy", "job2024"),
        ("yyMM", "job2402"),
        ("yyyyMMdd", "job20240209"),
        ("yyyyMMddHH", "job2024020917"),
        ("yyyyMMddHHmm", "job202402091705"),
        ("yyyyMMddHHmmss", "job20240209170503"),
        ("_yyyy-MM-dd HH:mm", "job_2024-02-09 17:05"),
        ("d.M.yyyy", "job9.2.2024"),
        ("dd-MMM-yyyy", "job09-Feb-2024"),
        ("yyyyDDD", "job2024040"),
        ("YYYY-'W'ww", "job2024-W06"),
        ("yyyy-MM-dd'T'HH", "job2024-02-09T17"),
        ("'day' yyyyMMdd", "jobday 20240209"),
        ("yyyyMMdd HH 'o''clock'", "job20240209 17 o'clock"),
        ("''yy", "job'24"),
        ("yyyy年MM月", "job2024年02月"),
    ] {
        let named = a.lock_at("2024-02-09 17:05:03.9Z", &format(pattern));
        assert_eq!(named, name, "{pattern}");
    }
}

#[test]
fn the_iso_year_turns_on_a_monday() {
    let mut a = Database::new().node("a");
    for (day, name) in [
        ("2020-12-31", "job202053"),
        ("2021-01-03", "job202053"),
        ("2021-01-04", "job202101"),
        ("2024-12-29", "job202452"),
        ("2024-12-30", "job202501"),
    ] {
        assert_eq!(a.lock_at(day, &format("YYYYww")), name);
    }
}

#[test]
fn patterns_agree_with_to_char_over_leap_years_and_centuries() {
    let mut a = Database::new().node("a");
    for (java, postgres) in [
        ("yyyyMMddHHmmss", "YYYYMMDDHH24MISS"),
        ("yyyyDDD", "YYYYDDD"),
        ("YYYYww", "IYYYIW"),
    ] {
        a.gives(
            &format!(
                "SELECT moment, name FROM
                     unnest('{{1999-12-01,2019-12-01,2099-12-01}}'::timestamptz[]) since,
                     generate_series(since, since + '14 months', '19:17:13') moment,
                     beehive_job_start('job', date_format => '{java}', at => moment,
                                       time_zone => 'Europe/London') name
                 WHERE name IS DISTINCT FROM
                           'job' || to_char(moment AT TIME ZONE 'Europe/London', '{postgres}')
                    OR NOT beehive_release(name)"
            ),
            "",
        );
    }
}

#[test]
fn a_pattern_reads_the_wall_clock_so_a_repeated_hour_is_one_period() {
    let mut a = Database::new().node("a");
    let hourly = "date_format => 'yyyyMMddHH', time_zone => 'Europe/Amsterdam'";
    assert_eq!(a.lock_at("2024-10-27 00:30Z", hourly), "job2024102702");
    assert_eq!(a.lock_at("2024-10-27 01:30Z", hourly), "job2024102702");
    assert_eq!(a.lock_at("2024-03-31 00:59Z", hourly), "job2024033101");
    assert_eq!(a.lock_at("2024-03-31 01:00Z", hourly), "job2024033103");
}

#[test]
fn a_to_char_pattern_is_refused_with_the_java_one_in_its_hint() {
    let mut a = Database::new().node("a");
    for pattern in ["YYYYMMDD", "YYYY-MM-DD", "yyyymmdd", "YYYYMMDDHH24MI"] {
        assert_mentions(refused(&mut a, pattern).hint(), &["yyyy"]);
    }
}

#[test]
fn patterns_that_would_merge_or_split_periods_are_refused() {
    let mut a = Database::new().node("a");
    for pattern in [
        "yyyyww",
        "YYYYMMdd",
        "yyyyMMDD",
        "yyyyMMddhh",
        "yyyyMMddHH24",
        "yyyyMd",
    ] {
        refused(&mut a, pattern);
    }
    a.gives("SELECT name FROM beehive_locks", "");
}

#[test]
fn any_other_letter_is_refused_by_name() {
    let mut a = Database::new().node("a");
    for letter in "aAbBEGQSTVxXzZ".chars() {
        let error = refused(&mut a, &format!("yyyyMMdd-{letter}"));
        let named = [format!("\"{letter}\""), format!("'{letter}'")];
        let found = named.iter().any(|name| error.message().contains(name));
        assert!(found, "{letter} is not named in: {error}");
    }
}

#[test]
fn malformed_patterns_are_refused() {
    let mut a = Database::new().node("a");
    for pattern in ["yyyy'open", "'", &"y".repeat(300)] {
        refused(&mut a, pattern);
    }
}

//! `beehive_job_times`, in the server's own time zones.

use beehive_tests::{Conn, Database, Locks, assert_hinted, assert_mentions};

/// The next three firings, by the zone's clock and with its offset.
fn firings(conn: &mut Conn, schedule: &str, zone: &str, after: &str) -> String {
    conn.text(&format!(
        "SET TimeZone = '{zone}';
         SELECT string_agg(to_char(at, 'DD HH24:MIOF'), ', ')
         FROM beehive_job_times('{schedule}', '{zone}', '{after}', 3) at"
    ))
}

#[test]
fn both_changes_of_summer_time_follow_the_rules_in_every_zone() {
    let mut conn = Database::new().connect();
    for line in [
        "Europe/Berlin | 30 2 * * * | 2024-03-30 | 30 02:30+01, 31 03:00+02, 01 02:30+02",
        "Europe/Berlin | 30 2 * * * | 2024-10-26 | 26 02:30+02, 27 02:30+02, 28 02:30+01",
        "Europe/Berlin | 30 * * * * | 2024-03-31 01:00 | 31 01:30+01, 31 03:30+02, 31 04:30+02",
        "Europe/Berlin | 30 * * * * | 2024-10-27 01:45 | 27 02:30+02, 27 02:30+01, 27 03:30+01",
        "America/New_York | */30 2 * * * | 2024-03-10 | 10 03:00-04, 11 02:00-04, 11 02:30-04",
        "America/New_York | */30 1 * * * | 2024-11-03 | 03 01:00-04, 03 01:30-04, 03 01:00-05",
        "America/New_York | @hourly | 2024-11-03 | 03 01:00-04, 03 01:00-05, 03 02:00-05",
        "America/Santiago | @daily | 2024-09-06 12:00 | 07 00:00-04, 08 01:00-03, 09 00:00-03",
        "America/Santiago | 30 23 * * * | 2024-04-05 | 05 23:30-03, 06 23:30-03, 07 23:30-04",
        "Australia/Lord_Howe | 15 2 * * * | 2024-10-05 | 05 02:15+10:30, 06 02:30+11, 07 02:15+11",
        "Australia/Lord_Howe | 45 1 * * * | 2024-04-06 | 06 01:45+11, 07 01:45+11, 08 01:45+10:30",
        "Australia/Lord_Howe | */30 * * * * | 2024-10-06 01:00 | 06 01:30+10:30, 06 02:30+11, 06 03:00+11",
        "Australia/Lord_Howe | */30 * * * * | 2024-04-07 01:00 | 07 01:30+11, 07 01:30+10:30, 07 02:00+10:30",
        "Europe/London | */5 0-6 * * * | 2024-10-27 00:50Z | 27 01:55+01, 27 01:00+00, 27 01:05+00",
        "CET | 0 0 12 ? * SUN#5 * | 2024-01-01 | 31 12:00+02, 30 12:00+02, 29 12:00+02",
        "UTC | CRON_TZ=Asia/Tokyo @daily | 2024-05-01 | 01 15:00+00, 02 15:00+00, 03 15:00+00",
        // Samoa skipped 30 December.
        "Pacific/Apia | 0 12 * * * | 2011-12-29 | 29 12:00-10, 31 00:00+14, 31 12:00+14",
        "Asia/Kathmandu | 30 3 * * Mon-Fri | 2024-05-03 | 03 03:30+05:45, 06 03:30+05:45, 07 03:30+05:45",
    ] {
        let parts = Vec::from_iter(line.split(" | "));
        let found = firings(&mut conn, parts[1], parts[0], parts[2]);
        assert_eq!(found, parts[3], "{line}");
    }
}

#[test]
fn a_claim_goes_by_the_same_times_whatever_the_connections_zone() {
    let mut conn = Database::new().connect();
    conn.run("SET TimeZone = 'Asia/Tokyo'");
    for (at, run) in [
        ("2024-03-31 01:00Z", "job@2024-03-31T01:00:00Z"),
        ("2024-10-27 00:30Z", "job@2024-10-27T00:30:00Z"),
        ("2024-10-27 01:30Z", ""),
    ] {
        conn.gives(
            &format!(
                "SELECT name FROM beehive_job_claim('job', '30 2 * * *', time_zone => 'Europe/Berlin',
                                                    at => '{at}', overlap => true)
                 WHERE name IS NOT NULL"
            ),
            run,
        );
    }
}

#[test]
fn it_gives_five_moments_after_now_in_utc() {
    Database::new().connect().gives(
        "SET TimeZone = 'Asia/Tokyo';
         SELECT count(*), bool_and(at > now() AND extract(hour FROM at) = 9), max(at) - min(at)
         FROM beehive_job_times('@daily') at",
        "5|t|4 days",
    );
}

#[test]
fn it_ends_with_its_count_or_the_year_9999() {
    let mut conn = Database::new().connect();
    for (arguments, count) in [
        ("count => 0", 0),
        ("count => 1000", 1000),
        ("after => '9997-06-01'", 2),
    ] {
        let sql = format!("SELECT count(*) FROM beehive_job_times('@yearly', {arguments})");
        assert_eq!(conn.int(&sql), count);
    }
}

#[test]
fn a_bad_argument_is_named() {
    let mut conn = Database::new().connect();
    let error = conn.fails("SELECT beehive_job_times('30 3 * * mondays')", "22023");
    assert_mentions(error.message(), &["day of week", "\"mondays\""]);
    assert_hinted(&error);
    for (arguments, word) in [
        ("NULL", "schedule"),
        ("'@daily', 'localtime'", "time_zone"),
        ("'CRON_TZ=Mars/Base @daily'", "Mars/Base"),
        ("'CRON_TZ=Asia/Tokyo @daily', 'Europe/Berlin'", "time_zone"),
        ("'0 0 8 1-7 * SAT'", "ambiguous"),
        ("'@daily', after => 'infinity'", "after"),
        ("'@daily', count => -1", "count"),
        ("'@daily', count => 100001", "count"),
    ] {
        let error = conn.fails(&format!("SELECT beehive_job_times({arguments})"), "22023");
        assert_mentions(error.message(), &[word]);
    }
}

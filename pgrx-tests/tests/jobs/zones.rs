//! The zone of a period is an IANA name, and never the connection's own.

use beehive_tests::{Database, Locks, assert_hinted};

use crate::support::{Jobs, start, workers};

const PERIODS: [&str; 2] = ["every => '1 day'", "date_format => '@yyyy-MM-dd'"];

#[test]
fn connections_in_different_zones_pick_the_same_period() {
    let (mut a, mut b) = workers();
    a.run("SET TIME ZONE 'Pacific/Kiritimati'; SET DateStyle = 'SQL, DMY'");
    b.run("SET TIME ZONE 'Pacific/Pago_Pago'; SET IntervalStyle = iso_8601");
    for period in PERIODS {
        for at in ["2024-06-01 00:00Z", "2024-06-01 23:59Z"] {
            assert_eq!(a.lock_at(at, period), "job@2024-06-01");
            assert_eq!(b.lock_at(at, period), "job@2024-06-01");
        }
    }
}

#[test]
fn the_zone_picks_the_day() {
    let mut a = Database::new().node("a");
    for period in PERIODS {
        for (zone, at, name) in [
            ("Asia/Tokyo", "2024-06-01 14:59Z", "job@2024-06-01"),
            ("Asia/Tokyo", "2024-06-01 15:00Z", "job@2024-06-02"),
            ("America/Los_Angeles", "2024-01-01 07:59Z", "job@2023-12-31"),
            ("Europe/Amsterdam", "2024-01-15 22:30Z", "job@2024-01-15"),
            ("Europe/Amsterdam", "2024-07-15 22:30Z", "job@2024-07-16"),
            // AT TIME ZONE would read this as an abbreviation, with no summer time.
            ("CET", "2024-07-15 22:30Z", "job@2024-07-16"),
            ("Etc/UTC", "2024-07-15 23:30Z", "job@2024-07-15"),
        ] {
            let arguments = format!("{period}, time_zone => '{zone}'");
            assert_eq!(a.lock_at(at, &arguments), name, "{zone}");
        }
    }
}

#[test]
fn every_region_and_city_that_the_server_knows_is_accepted() {
    Database::new().node("a").gives(
        "SELECT bool_and(beehive_job_start(name, date_format => 'yyyyMMddHHmm', at => now(),
                                           time_zone => name)
                         = name || to_char(now() AT TIME ZONE name, 'YYYYMMDDHH24MI'))
         FROM pg_timezone_names
         WHERE name ~ '^(Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific)/'",
        "t",
    );
}

#[test]
fn what_is_not_an_iana_name_is_refused_with_a_hint() {
    let mut a = Database::new().node("a");
    for zone in [
        "UTC+1",
        "GMT-5",
        "+01:00",
        "2",
        "PST",
        "CEST",
        "CET-1CEST,M3.5.0,M10.5.0/3",
        "Europe/Amsterdam+1",
        "Europe/Atlantis",
        "Europe",
        "localtime",
    ] {
        for period in PERIODS {
            let sql = start(&format!("{period}, time_zone => '{zone}'"));
            assert_hinted(&a.fails(&sql, "22023"));
        }
    }
}

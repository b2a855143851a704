//! What the exporter gives, what its role may do, and the page's other queries.

use std::collections::BTreeMap;

use beehive_tests::{Locks, literal};
use serde_json::json;

use super::exporter::{Samples, queries, scrape};
use super::timeline::Timeline;
use super::{ONE_RUN, PAGE, healthy_server, page_sql};

/// The values of the metric's series that have this text among their labels.
fn values<'a>(samples: &'a Samples, metric: &str, labels: &str) -> Vec<&'a str> {
    let is_wanted =
        |series: &str| series.starts_with(&format!("{metric}{{")) && series.contains(labels);
    let wanted = samples.iter().filter(|(series, _)| is_wanted(series));
    wanted.map(|(_, value)| value.as_str()).collect()
}

#[test]
fn a_crowd_of_locks_gives_a_bounded_number_of_series_which_the_page_lists() {
    let (_server, db) = healthy_server();
    db.node("a").run(&format!(
        "SELECT beehive_acquire('lock-' || n, 'node-' || n) FROM generate_series(1, 300) n;
         SELECT beehive_request('lock-' || n, 'waiter-' || place)
         FROM generate_series(1, 40) n, generate_series(1, n) place;
         SELECT beehive_job_fail(name)
         FROM generate_series(1, 30) n, beehive_job_claim('job-' || n, {ONE_RUN}, max_attempts => 1)"
    ));
    let limits = ("BEEHIVE_HOLD_LIMITS", r#"{"": "1 us"}"#.to_owned());
    let jobs = ("BEEHIVE_JOBS", r#"{"backup": "26 hours"}"#.to_owned());
    let samples = scrape(&db, &BTreeMap::from([limits, jobs]));

    let counts = queries().map(|query| values(&samples, &format!("sql_{query}"), "").len());
    assert_eq!(Vec::from_iter(counts), [4, 15, 1, 10, 6, 10, 10, 0, 2]);
    for (metric, labels, value) in [
        ("sql_beehive_queue", r#"name="lock-40""#, "40"),
        ("sql_beehive_queue", r#"name="lock-31""#, "31"),
        ("sql_beehive_locks", r#"col="held""#, "301"),
        ("sql_beehive_locks", r#"col="requests""#, "820"),
        ("sql_beehive_stats", r#"col="grants""#, "332"),
        ("sql_beehive_job", r#"col="limit_seconds""#, "93600"),
    ] {
        assert_eq!(
            values(&samples, metric, labels),
            [value],
            "{metric} {labels}"
        );
    }
    let oldest = values(&samples, "sql_beehive_long_hold", r#"name="lock-1""#);
    assert_eq!(oldest.len(), 1);

    for query in queries() {
        let start = format!("| `sql_{query}` |");
        assert!(PAGE.contains(&start), "the page lacks {start}");
    }
}

#[test]
fn awkward_names_reach_the_alerts() {
    let longest = "é".repeat(200);
    let names = [
        "it's \"quoted\" at \\ $$ %_",
        "two\nlines\tand a tab",
        "{{ $labels }} a=\"b\",} # 1",
        "ключ/鍵/🐝",
        " ",
        &longest,
    ];
    let (_server, db) = healthy_server();
    let (mut a, mut timeline) = (db.node("a"), Timeline::new(&db));
    let mut alerts = Vec::new();
    for name in names {
        a.run(&format!(
            "SELECT beehive_acquire('held ' || {0}), beehive_job_fail(name)
             FROM beehive_job_claim({0}, {ONE_RUN}, max_attempts => 1)",
            literal(name)
        ));
        let escaped = (name.replace('\\', "\\\\").replace('"', "\\\""))
            .replace('\n', "\\n")
            .replace('\t', "\\t");
        alerts.extend([
            format!("BeehiveLeaderless name={}", json!(name)),
            format!("BeehiveHeldTooLong name={}", json!(format!("held {name}"))),
            format!("BeehiveJobOverdue job_name={}", json!(name)),
            format!("BeehiveJobFailed job_name={}", json!(escaped)),
        ]);
    }
    // Two series with the same labels would fail the whole scrape, so each leader is listed twice.
    let leaders = json!([names, names].concat());
    let jobs = json!(BTreeMap::from(names.map(|name| (name, "1 day"))));
    (timeline.set("BEEHIVE_LEADERS", &leaders.to_string()))
        .set("BEEHIVE_JOBS", &jobs.to_string())
        .set("BEEHIVE_HOLD_LIMITS", r#"{"held ": "1 us"}"#);
    timeline.scrape().pass_minute().pass_minute();
    timeline.firing(1, &Vec::from_iter(alerts.iter().map(String::as_str)));
}

#[test]
fn the_exporters_role_can_run_the_pages_queries_but_change_no_lock() {
    let (_server, db) = healthy_server();
    let [_, _, find_locks] = page_sql();
    let (mut a, mut monitor) = (db.node("a"), db.connect_as("prometheus"));
    monitor.fails("SELECT beehive_try_acquire('x')", "42501");
    monitor.fails("SELECT beehive_force_unlock('leader')", "42501");

    a.run(
        "SELECT beehive_acquire('invoice:held'), beehive_create('invoice:free'),
                beehive_job_finish(beehive_job_start('invoices', permanent => true))",
    );
    a.takes_and_outlives("invoice:expired");
    let mut names = |sql: &str| {
        let rows = monitor.rows(sql);
        Vec::from_iter(
            rows.iter()
                .filter_map(|row| Some(row.split_once('|')?.0.to_owned())),
        )
    };
    let expected = ["invoice:held", "invoice:free"];
    for (query, name) in find_locks.split(';').zip(expected) {
        assert_eq!(names(query), [""; 0]);
        assert_eq!(names(&query.replace("now()", "now() + '8 days'")), [name]);
    }
}

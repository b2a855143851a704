//! Claiming a scheduled job whose history is long, or has a long gap, and cleaning that history.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::{Conn, Database, Server};

use super::{FLAT, Sizes, idle_jobs, unflushed};
use crate::client::Sql;
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::series::{Series, figure, grouped};
use crate::turn::worker;

const FEW: u32 = 10;
const RUNS_A_STATEMENT: u32 = 1000;
const RUNS_A_SECOND: u32 = 8_000;
const READINGS: u32 = 10;

/// Claims and finishes each run of the job `$1`, from the second `$2` of its schedule to `$3`.
const RUN: &str = "SELECT count(*) FROM generate_series($2::int, $3::int) second,
    beehive_job_claim($1, '* * * * * *', 'host', at => '2001-01-01Z'::timestamptz + second * '1 s'::interval)
    WHERE CASE WHEN name IS NOT NULL THEN beehive_job_finish(name, 'host', token) END";
const ASK: &str =
    "SELECT count(name) FROM beehive_job_claim('tick', '* * * * * *', 'host', at => '2001-01-01Z')";
const LIST: &str = "SELECT count(*) FROM beehive_job_runs WHERE job = 'other'";
const RUN_IN_YEAR: &str = "SELECT beehive_job_finish(name, 'host', token)
    FROM beehive_job_claim($1, '* * * * * *', 'host', 'Europe/Berlin',
                           at => make_timestamptz($2::int, 1, 1, 0, 0, 0))";

type Work = fn(&History, &mut Sql);

const WORKS: [(&str, Work); 3] = [
    ("claim with nothing due", |_, sql| {
        assert_eq!(sql.call(ASK, &[]).number(), 0);
    }),
    ("claim and finish", |history, sql| history.advance(sql, 1)),
    ("list another job's 10 runs", |_, sql| {
        assert_eq!(sql.call(LIST, &[]).number(), FEW.into());
    }),
];

/// A database in which the job `tick` has had some runs, and the job `other` ten.
struct History {
    database: Database,
    runs: AtomicU32,
}

fn complete(sql: &mut Sql, job: &str, first: u32, count: u32) {
    let range = [first, first + count - 1].map(|second| second.to_string());
    let done = sql.call(RUN, &[job, &range[0], &range[1]]).number();
    assert_eq!(done, count.into(), "due runs were refused");
}

impl History {
    fn build(server: &Server, runs: u32) -> Self {
        eprintln!("  recording {} runs", grouped(runs));
        let history = Self {
            database: server.create_database(&format!("runs_{runs}")),
            runs: AtomicU32::new(0),
        };
        let sql = &mut Sql::connect(&history.database);
        complete(sql, "other", 0, FEW);
        for done in (0..runs).step_by(RUNS_A_STATEMENT as usize) {
            history.advance(sql, RUNS_A_STATEMENT.min(runs - done));
        }
        history.database.connect().run("VACUUM ANALYZE");
        history
    }

    fn advance(&self, sql: &mut Sql, count: u32) {
        let first = self.runs.fetch_add(count, Ordering::Relaxed);
        complete(sql, "tick", first, count);
    }

    /// The pages that each of [`WORKS`] touches, in their order.
    fn pages(&self) -> [f64; 3] {
        let mut conn = self.database.connect();
        let run = || {
            let second = self.runs.fetch_add(1, Ordering::Relaxed).to_string();
            (RUN.replace("$1", "'tick'").replace("$2", &second)).replace("$3", &second)
        };
        let statements: [&dyn Fn() -> String; 3] = [&|| ASK.into(), &run, &|| LIST.into()];
        statements.map(|statement| {
            // The first call reads the catalog, and now and then one takes a step of the cleanup.
            let counts = (0..9).map(|_| pages_touched(&mut conn, &statement()));
            Series::from_iter(counts).median()
        })
    }
}

fn pages_touched(conn: &mut Conn, statement: &str) -> f64 {
    let plan = conn.rows(&format!("EXPLAIN (ANALYZE, BUFFERS) {statement}"));
    let line = plan.iter().find(|line| line.contains("Buffers:"));
    let words = line.expect("the plan counts buffers").split([' ', ',']);
    let counts = words.filter_map(|word| word.strip_prefix("hit=").or(word.strip_prefix("read=")));
    counts.filter_map(|count| count.parse::<f64>().ok()).sum()
}

pub fn run(options: &Options, report: &mut Report) {
    let server = unflushed().start();
    compare_histories(options, report, &server);
    cross_gaps(options, report, &server);
    drop(server);
    clean_up(options, report);
    idle_jobs::list(options, report);
    idle_jobs::serve(options, report);
}

fn compare_histories(options: &Options, report: &mut Report, server: &Server) {
    let sizes = [FEW, options.locks()];
    let histories = sizes.map(|runs| History::build(server, runs));
    // Measuring the time adds runs, so the pages are counted first.
    let pages = histories.each_ref().map(History::pages);
    let label = |work: &str, runs: u32| format!("{work} {runs}");
    let mut entries = Vec::new();
    for (name, work) in WORKS {
        for (history, runs) in histories.iter().zip(sizes) {
            entries.push(Entry::each(&label(name, runs), move |_| {
                let mut sql = Sql::connect(&history.database);
                worker(move || work(history, &mut sql))
            }));
        }
    }
    let results = race(options, &[1], &entries);

    let costs = |name| sizes.map(|runs| results.median_us(&label(name, runs), 1));
    let columns =
        ["µs", "pages"].map(|unit| sizes.map(|it| format!("{} runs, {unit}", grouped(it))));
    let title = "Scheduled jobs, by the length of the history at the start";
    let mut table = Table::new(title, columns.as_flattened());
    for (index, (name, _)) in WORKS.iter().enumerate() {
        let times = costs(name).map(|time| time.to_string());
        let counts = pages.map(|pages| pages[index].to_string());
        table.row(name, times.into_iter().chain(counts));
    }
    report.table(table);
    for (name, _) in WORKS {
        let [few, many] = costs(name);
        let what = format!("{name}, time after {} runs ÷ {FEW}", grouped(sizes[1]));
        report.target(&what, many.over(&few), AtMost(FLAT));
    }
}

fn cross_gaps(options: &Options, report: &mut Report, server: &Server) {
    const NAME: &str = "claim and finish after a year's gap, every second";
    const YEARS: u32 = 5000;
    let (database, calls) = (server.create_database("gaps"), &AtomicU32::new(0));
    let entry = Entry::each(NAME, |_| {
        let mut sql = Sql::connect(&database);
        worker(move || {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            let (job, year) = (format!("job-{}", call / YEARS), 2001 + call % YEARS);
            assert!(sql.call(RUN_IN_YEAR, &[&job, &year.to_string()]).boolean());
        })
    });
    let results = race(options, &[1], &[entry]);
    let slow_ms = results.series(NAME, 1, |sample| sample.p99_us / 1000.0);
    report.target(&format!("{NAME}: p99, ms"), slow_ms, AtMost(50.0));
}

fn clean_up(options: &Options, report: &mut Report) {
    // Autovacuum's minute is shortened along with the retention, or it would never come round.
    let server = Server::builder()
        .set("beehive.retention", "1 s")
        .set("autovacuum_naptime", "1s")
        .start();
    let database = server.create_database("bench");
    let (mut sql, mut observer) = (Sql::connect(&database), database.connect());

    let columns = ["runs kept", "tables and indexes, kB"];
    let mut table = Table::new("A job's history with a retention of 1 s", columns);
    let total = options.paced(RUNS_A_SECOND);
    let (start, mut sizes) = (Instant::now(), Vec::new());
    for runs in (RUNS_A_STATEMENT..=total).step_by(RUNS_A_STATEMENT as usize) {
        complete(&mut sql, "tick", runs - RUNS_A_STATEMENT, RUNS_A_STATEMENT);
        sleep((Duration::from_secs(runs.into()) / RUNS_A_SECOND).saturating_sub(start.elapsed()));
        if runs / (total / READINGS) > sizes.len() as u32 {
            let kept = observer.int("SELECT count(*) FROM beehive_job_runs") as f64;
            let Sizes { tables, indexes } = Sizes::read(&mut observer);
            let label = format!("after {} runs", grouped(runs));
            table.row(&label, [kept, tables + indexes].map(figure));
            sizes.push(tables + indexes);
        }
    }
    report.table(table);
    // Not one of the runs whose record has gone may run again.
    assert_eq!(sql.call(RUN, &["tick", "0", "999"]).number(), 0);
    let what = "a job's history: peak size, second half ÷ first";
    report.target(what, Series::from_iter(sizes).growth(), AtMost(FLAT));
}

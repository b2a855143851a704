//! What jobs cost while none is running: their hosts' calls, and the list of them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::{Database, Server};

use super::{FLAT, for_each_number, unflushed};
use crate::client::Sql;
use crate::cost::{background_pids, percent_of_a_core};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::{AtMost, Under};
use crate::report::{Report, Table};
use crate::series::grouped;
use crate::turn::worker;

const HOSTS: u32 = 100;
const JOBS: u32 = 100;
const RUNS: u32 = 10;

// The calls of a library's scheduler, and their pace.
const CLAIM: &str = "SELECT * FROM beehive_job_claim($1, '0 0 29 2 *', $2, lease => '30 s')";
const CLAIM_PERIOD: Duration = Duration::from_secs(120);
const POLL: &str = "SELECT beehive_job_triggered()";
const POLL_PERIOD: Duration = Duration::from_millis(1500);

/// It uses whole rows, so that no column's cost is planned away.
const LIST: &str = "SELECT count(job::text) FROM (SELECT s AS job FROM beehive_schedules s) jobs";

/// Each host has a connection, and jobs that no other has.
pub fn serve(options: &Options, report: &mut Report) {
    eprintln!("  {HOSTS} hosts with {JOBS} idle jobs each");
    let server = Server::builder().set("max_connections", "200").start();
    let database = server.create_database("bench");
    let mut hosts = Vec::from_iter((0..HOSTS).map(|_| Sql::connect(&database)));
    let mut pids = background_pids(&database);
    pids.extend(hosts.iter().map(Sql::pid));
    let claim = |hosts: &mut [Sql], number: u32| {
        let (host, job) = (number % HOSTS, number % (HOSTS * JOBS));
        hosts[host as usize].call(CLAIM, &[&format!("job-{job}"), &format!("host-{host}")]);
    };
    (0..HOSTS * JOBS).for_each(|number| claim(&mut hosts, number));

    let (start, mut claims, mut polls) = (Instant::now(), 0, 0);
    let mut keep_pace = |until: Duration| {
        while start.elapsed() < until {
            let claim_at = CLAIM_PERIOD * claims / (HOSTS * JOBS);
            let poll_at = POLL_PERIOD * polls / HOSTS;
            sleep(claim_at.min(poll_at).saturating_sub(start.elapsed()));
            if claim_at < poll_at {
                claim(&mut hosts, claims);
                claims += 1;
            } else {
                let triggered = hosts[(polls % HOSTS) as usize].call(POLL, &[]);
                assert!(triggered.is_empty_array());
                polls += 1;
            }
        }
    };
    // A claim that closely follows its job's last may have less to write than the later ones.
    let settled = options.long_run.min(CLAIM_PERIOD);
    keep_pace(settled);
    let busy = percent_of_a_core(&pids, || keep_pace(settled + options.long_run));
    let what = format!("{HOSTS} hosts with {JOBS} idle jobs each, % of a core");
    report.target(&what, busy, Under(5.0));
}

fn with_history(server: &Server, jobs: u32, runs: u32) -> Database {
    let database = server.create_database(&format!("jobs_{jobs}_{runs}"));
    let mut conn = database.connect();
    let run_all = format!(
        "(SELECT count(*) = {runs} FROM generate_series(1, {runs}) minute,
          beehive_job_claim('job-' || n, '* * * * *', 'host',
                            at => '2001-01-01Z'::timestamptz + minute * '1 min'::interval)
          WHERE CASE WHEN name IS NOT NULL THEN beehive_job_finish(name, 'host', token) END)"
    );
    for_each_number(&mut conn, jobs, &run_all);
    conn.run("VACUUM ANALYZE");
    database
}

pub fn list(options: &Options, report: &mut Report) {
    let server = unflushed().start();
    // A search reads a whole page of the index, so the time grows until a job's records fill one.
    let sizes = [
        (JOBS, RUNS),
        (JOBS, RUNS * 10),
        (JOBS, RUNS * 100),
        (JOBS * 10, RUNS),
    ];
    let cases = sizes.map(|(jobs, runs)| {
        let label = format!("{} jobs with {runs} runs each", grouped(jobs));
        (label, jobs, with_history(&server, jobs, runs))
    });
    let entries = cases.each_ref().map(|(label, jobs, database)| {
        Entry::each(label, move |_| {
            let mut sql = Sql::connect(database);
            worker(move || assert_eq!(sql.call(LIST, &[]).number(), i64::from(*jobs)))
        })
    });
    let results = race(options, &[1], &entries);

    let mut table = Table::new("Reading all of beehive_schedules", ["µs"]);
    let [base, long, longer, wider] = cases.each_ref().map(|(label, ..)| {
        let time = results.median_us(label, 1);
        table.row(label, [time.to_string()]);
        time
    });
    report.table(table);
    let what = |more| format!("reading beehive_schedules, time with ten times the {more} ÷ before");
    report.target(&what("history"), longer.over(&long), AtMost(FLAT));
    report.target(&what("jobs"), wider.over(&base), AtMost(10.0 * FLAT));
}

//! A fleet of clients behind a pooler, each renewing its holds as the libraries do.

use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::{PgBouncer, together};

use super::{for_each_number, postgres};
use crate::cost::percent_of_a_core;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::series::{figure, grouped};

const HOLDS: u32 = 5;
/// A quarter of the clients' default lease.
const PERIOD: Duration = Duration::from_millis(7500);
const POOL: usize = 8;

pub fn run(options: &Options, report: &mut Report) {
    let nodes = options.locks() / 50;
    let (_server, database) = postgres();
    let mut admin = database.connect();
    let take =
        format!("beehive_try_acquire('lock-' || n, 'node-' || n % {nodes}, lease => '30 s')");
    for_each_number(&mut admin, nodes * HOLDS, &take);
    let calls = admin.rows(
        "SELECT format('CALL beehive_attend(%L, %L, ''0'')', node, array_agg(token))
         FROM beehive_locks GROUP BY node",
    );
    let pooler = PgBouncer::start(&database, POOL);
    // Each of several connections to the pooler makes the calls of a share of the nodes.
    let attend = |periods: u32, period: Duration| {
        let share = calls.len().div_ceil(POOL);
        let lost = together(POOL, |index| {
            let mut conn = pooler.database().connect();
            let own = &calls[index * share..calls.len().min((index + 1) * share)];
            let start = Instant::now();
            let numbered = (1..=periods * own.len() as u32).zip(own.iter().cycle());
            let lost = numbered.filter(|(number, call)| {
                let news = conn.text(call);
                sleep((period * *number / own.len() as u32).saturating_sub(start.elapsed()));
                !news.contains(r#""lost": []"#)
            });
            lost.count()
        });
        lost.into_iter().sum::<usize>()
    };
    // A node's first call makes its row, and a connection's loads the library.
    let mut lost = attend(1, Duration::ZERO);

    let pids =
        admin.rows("SELECT pid FROM pg_stat_activity WHERE backend_type <> 'autovacuum worker'");
    let pids = Vec::from_iter(pids.iter().map(|pid| pid.parse().expect("a process id")));
    let mut so_far = || {
        [
            "pg_snapshot_xmax(pg_current_snapshot())",
            "pg_current_wal_insert_lsn() - '0/0'",
        ]
        .map(|total| admin.int(&format!("SELECT {total}")) as f64)
    };
    // Longer than a lease, so that only these calls keep the holds.
    let periods = (options.long_run.div_duration_f64(PERIOD).ceil() as u32).max(5);
    let before = so_far();
    let busy = percent_of_a_core(&pids, || lost += attend(periods, PERIOD));
    let after = so_far();
    let held = admin.int("SELECT count(*) FROM beehive_held_locks");
    let lost = lost as f64 + f64::from(nodes * HOLDS) - held as f64;

    let fleet = format!("{} nodes with five holds each", grouped(nodes));
    let mut table = Table::new(&format!("{fleet}, through PgBouncer"), ["measured"]);
    let seconds = (PERIOD * periods).as_secs_f64();
    for (label, value) in [
        ("calls a second", f64::from(nodes) / PERIOD.as_secs_f64()),
        ("the server's processor time, % of a core", busy),
        ("transaction ids a second", (after[0] - before[0]) / seconds),
        (
            "WAL a second, kB",
            (after[1] - before[1]) / seconds / 1000.0,
        ),
        (
            "nodes that would fill one core",
            f64::from(nodes) * 100.0 / busy,
        ),
    ] {
        table.row(label, [figure(value)]);
    }
    report.table(table);
    report.target(&format!("{fleet}, locks lost"), lost, AtMost(0.0));
}

//! What it costs to keep every lock of a large table, by a heartbeat from each node every 3 s.

use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::Database;

use crate::contestant::{Beehive, SELECT_1};
use crate::cost::{Cost, background_pids, percent_of_a_core};
use crate::options::Options;
use crate::report::Bound::Under;
use crate::report::{Report, Table};
use crate::series::{figure, grouped};

const PERIOD: Duration = Duration::from_secs(3);
const POOL: usize = 8;
/// PostgreSQL's default `checkpoint_timeout` is 5 minutes.
const CHECKPOINTS_A_DAY: f64 = 288.0;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// `nodes` have `holds` between them.
pub fn run(
    options: &Options,
    report: &mut Report,
    database: &Database,
    nodes: &[String],
    holds: u32,
) {
    eprintln!("  a heartbeat from each node every 3 s");
    let periods = options.long_run.div_duration_f64(PERIOD).ceil() as u32;
    let beat = |periods| {
        Cost::of(database, || {
            pace(database, nodes, periods, Beehive::heartbeat)
        })
    };
    // After a checkpoint, the first change to each page puts the whole page in the WAL.
    database.connect().run("CHECKPOINT");
    let (after_checkpoint, _) = beat(1);
    let (cost, busy) = beat(periods);
    let page_images = after_checkpoint.wal_bytes - cost.wal_bytes / f64::from(periods);
    let empty = pace(database, nodes, 1, |client| {
        assert_eq!(client.sql.call(SELECT_1, &[]).number(), 1);
    });

    let fleet = format!(
        "{} holds on {} nodes",
        grouped(holds),
        grouped(nodes.len() as u64)
    );
    let mut table = Table::new(
        &format!("{fleet}, each with a heartbeat every 3 s"),
        ["measured"],
    );
    let days = (PERIOD * periods).div_duration_f64(DAY);
    let wal_bytes = cost.wal_bytes / days + page_images * CHECKPOINTS_A_DAY;
    for (label, value) in [
        ("the server's processor time, % of a core", busy),
        ("the same for as many calls of SELECT 1", empty),
        ("WAL a day, MB", wal_bytes / 1e6),
        ("transaction ids a day", cost.transaction_ids / days),
        ("dead rows a day", cost.dead_rows / days),
        (
            "growth of tables and indexes a day, MB",
            cost.growth_bytes / days / 1e6,
        ),
    ] {
        table.row(label, [figure(value)]);
    }
    report.table(table);
    report.target(&format!("{fleet}, % of a core"), busy, Under(5.0));
}

/// Makes the call as each node in each period, evenly spaced, through a pool of connections.
/// Answers with the share of a core that the server has used.
fn pace(database: &Database, nodes: &[String], periods: u32, call: fn(&mut Beehive)) -> f64 {
    let mut pool = [(); POOL].map(|()| Beehive::connect(database));
    // A connection's first call loads the library.
    for client in &mut pool {
        call(client.acting_as(nodes[0].clone()));
    }
    let mut pids = background_pids(database);
    pids.extend(pool.iter().map(|client| client.sql.pid()));
    let count = nodes.len() as u32;
    percent_of_a_core(&pids, || {
        let start = Instant::now();
        for (number, node) in (1..=periods * count).zip(nodes.iter().cycle()) {
            call(pool[number as usize % POOL].acting_as(node.clone()));
            sleep((PERIOD * number / count).saturating_sub(start.elapsed()));
        }
    })
}

//! A check on the yardstick: a client slower than pgbench would make beehive look nearer the limit.

use std::path::Path;
use std::time::Duration;

use beehive_tests::{Database, output_of};

use super::postgres;
use crate::contestant::{SELECT_1, selecting_1};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::{Report, Table, clients};
use crate::turn::Sample;

const OURS: &str = "the benchmark's client";
const PGBENCH: &str = "pgbench, prepared";

pub fn run(options: &Options, report: &mut Report) {
    let (server, database) = postgres();
    let script = server.sandbox().write("select.sql", SELECT_1);
    let entries = [
        Entry::each(OURS, |_| selecting_1(&database, 1)),
        Entry::custom(PGBENCH, |count, length| {
            pgbench(&database, &script, count, length)
        }),
    ];
    let results = race(options, &options.clients, &entries);
    let columns = options.clients.iter().map(|&count| clients(count));
    let mut table = Table::new("SELECT 1 a second, by client program", columns);
    for name in [OURS, PGBENCH] {
        table.row(
            name,
            options
                .clients
                .iter()
                .map(|&count| results.rate(name, count)),
        );
    }
    report.table(table);
}

fn pgbench(database: &Database, script: &Path, clients: u32, length: Duration) -> Sample {
    let output = output_of(
        database
            .program("pgbench")
            .args(["--no-vacuum", "--protocol=prepared"])
            .args([format!("--client={clients}"), format!("--jobs={clients}")])
            .arg(format!("--time={}", length.as_secs_f64().ceil()))
            .arg("--file")
            .arg(script),
    );
    let rate = |line: &str| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok();
    let rate = output.lines().find_map(rate);
    Sample {
        rate: rate.unwrap_or_else(|| panic!("pgbench gave no rate:\n{output}")),
        ..Sample::default()
    }
}

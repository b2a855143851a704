//! A steady flow of names that are used once, which must not make the tables grow.

use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::Server;

use super::{FLAT, Sizes};
use crate::client::Sql;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::series::{Series, figure, grouped};

const NAMES_A_SECOND: u32 = 8_000;
const BATCH: u32 = 100;
const READINGS: u32 = 10;

const TAKE: &str = "SELECT count(*) FROM generate_series($1::int, $2::int) i
    WHERE beehive_try_acquire('order-' || lpad(i::text, 9, '0'), 'worker', lease => '30 s')";
const RELEASE: &str = "SELECT count(*) FROM generate_series($1::int, $2::int) i
    WHERE beehive_release('order-' || lpad(i::text, 9, '0'), 'worker')";

pub fn run(options: &Options, report: &mut Report) {
    // Autovacuum's minute is shortened along with the retention, or it would never come round.
    let server = Server::builder()
        .set("beehive.retention", "1 s")
        .set("autovacuum_naptime", "1s")
        .start();
    let database = server.create_database("bench");
    let (mut sql, mut observer) = (Sql::connect(&database), database.connect());

    let columns = ["seconds", "locks kept", "tables, kB", "indexes, kB"];
    let mut table = Table::new("One-off names with a retention of 1 s", columns);
    let (start, mut readings) = (Instant::now(), Vec::new());
    let names_a_reading = options.paced(NAMES_A_SECOND) / READINGS;
    for names in (BATCH..=options.paced(NAMES_A_SECOND)).step_by(BATCH as usize) {
        let range = [names - BATCH + 1, names].map(|number| number.to_string());
        for statement in [TAKE, RELEASE] {
            let done = sql.call(statement, &[&range[0], &range[1]]).number();
            assert_eq!(done, BATCH.into(), "{statement}");
        }
        sleep((Duration::from_secs(names.into()) / NAMES_A_SECOND).saturating_sub(start.elapsed()));

        if names % names_a_reading == 0 {
            let label = format!("after {} names", grouped(names));
            eprintln!("  {label}");
            let kept = observer.int("SELECT count(*) FROM beehive_locks") as f64;
            let sizes = Sizes::read(&mut observer);
            let seconds = start.elapsed().as_secs_f64();
            table.row(
                &label,
                [seconds, kept, sizes.tables, sizes.indexes].map(figure),
            );
            readings.push(sizes);
        }
    }
    report.table(table);

    let tables: Series = readings.iter().map(|sizes| sizes.tables).collect();
    let indexes: Series = readings.iter().map(|sizes| sizes.indexes).collect();
    for (part, sizes) in [("tables", tables), ("indexes", indexes)] {
        let what = format!("one-off names: {part}' peak size, second half ÷ first");
        report.target(&what, sizes.growth(), AtMost(FLAT));
    }
}

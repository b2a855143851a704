//! How soon a blocked caller is woken.

use std::mem::swap;
use std::time::{Duration, Instant};

use beehive_tests::Database;

use super::postgres;
use crate::contestant::{Beehive, Locks, Queues, fresh};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::Under;
use crate::report::{Report, Table};
use crate::turn::{Worker, timed};

const BLOCKED: &str = "from the unlock to a blocked caller's reply";
const UNCONTENDED: &str = "the same two calls and commits, with nobody waiting";

pub fn run(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    let entries = [
        Entry::each(BLOCKED, |_| passing(&database, to_blocked)),
        Entry::each(UNCONTENDED, |_| passing(&database, to_newcomer)),
    ];
    let results = race(options, &[1], &entries);
    let mut table = Table::new("One hand-over", ["median, µs", "p99, µs"]);
    for name in [BLOCKED, UNCONTENDED] {
        let p99 = results.series(name, 1, |sample| sample.p99_us);
        table.row(name, [results.median_us(name, 1), p99]);
    }
    report.table(table);
    let beyond = results
        .median_us(BLOCKED, 1)
        .minus(&results.median_us(UNCONTENDED, 1));
    report.target("hand-over beyond its commits, µs", beyond, Under(1000.0));
}

/// Two clients that pass a lock back and forth.
fn passing(
    database: &Database,
    pass: fn(&str, &mut Beehive, &mut Beehive) -> Duration,
) -> Worker<'static> {
    let name = fresh("lock");
    let (mut holder, mut next) = (Beehive::connect(database), Beehive::connect(database));
    holder.take(&name);
    Box::new(move || {
        let took = pass(&name, &mut holder, &mut next);
        swap(&mut holder, &mut next);
        took
    })
}

fn to_blocked(name: &str, holder: &mut Beehive, next: &mut Beehive) -> Duration {
    next.block_on(name, holder);
    let start = Instant::now();
    holder.unlock_while(name, || {
        next.wake();
        start.elapsed()
    })
}

fn to_newcomer(name: &str, holder: &mut Beehive, next: &mut Beehive) -> Duration {
    timed(|| {
        holder.unlock(name);
        next.wait_for(name);
    })
}

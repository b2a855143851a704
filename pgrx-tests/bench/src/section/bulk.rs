//! Taking many locks in one call, beside taking them one by one.

use super::postgres;
use crate::contestant::{Beehive, Locks, fresh};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Report;
use crate::turn::{self, Sample, worker};

const BATCH: u32 = 1000;

pub fn run(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    let connect = |_| Beehive::connect(&database);
    let batching = |mut client: Beehive| worker(move || client.take_all(&fresh("lock"), BATCH));
    let entries = [
        Entry::custom("beehive_acquire_all", |clients, length| {
            let mut workers: Vec<_> = (0..clients).map(connect).map(batching).collect();
            let calls = turn::run(&mut workers, length);
            Sample {
                rate: calls.rate * f64::from(BATCH),
                client_cpu_us: calls.client_cpu_us / f64::from(BATCH),
                ..calls
            }
        }),
        Entry::each("beehive_try_acquire", |index| {
            let mut client = connect(index);
            worker(move || client.take(&fresh("lock")))
        }),
    ];
    let results = race(options, &options.clients, &entries);
    report.rates("New locks a second, 1,000 a call or one", &results);
}

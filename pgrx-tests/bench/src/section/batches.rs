//! Calls that serve many locks at once, beside the calls that serve one.

use beehive_tests::Database;

use super::postgres;
use crate::contestant::{Beehive, Locks, fresh, renewing};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::AtLeast;
use crate::report::Report;
use crate::turn::{self, Sample, worker};

const HOLDS: u32 = 10_000;
const BATCH: u32 = 1000;

const HEARTBEAT: &str = "beehive_heartbeat";
const RENEW: &str = "beehive_renew";
const ACQUIRE_ALL: &str = "beehive_acquire_all";
const TRY: &str = "beehive_try_acquire";

pub fn heartbeat(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    let node = |index| {
        let mut client = Beehive::connect(&database);
        client.acting_as(format!("busy-{index}"));
        client
    };
    let nodes = options.clients.iter().copied().fold(1, u32::max);
    for index in 0..nodes {
        node(index).take_all(&fresh("lock"), HOLDS);
    }
    let beating = |mut client: Beehive| worker(move || client.heartbeat());
    let entries = [
        Entry::custom(HEARTBEAT, |clients, length| {
            let began = database.connect().text("SELECT clock_timestamp()");
            let mut workers: Vec<_> = (0..clients).map(node).map(beating).collect();
            let sample = turn::run(&mut workers, length);
            assert_eq!(renewed_since(&database, &began), (clients * HOLDS).into());
            sample
        }),
        Entry::each(RENEW, |_| renewing(Beehive::connect(&database))),
    ];
    let results = race(options, &options.clients, &entries);
    report.rates("Calls a second with 10,000 holds a node", &results);
    report.ratio("10,000 holds", &results, [HEARTBEAT, RENEW], AtLeast(0.5));
}

fn renewed_since(database: &Database, time: &str) -> i64 {
    database.connect().int(&format!(
        "SELECT count(*) FROM beehive_locks
         WHERE node LIKE 'busy-%' AND expires_at > '{time}'::timestamptz + '30 s'"
    ))
}

pub fn bulk(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    let connect = |_| Beehive::connect(&database);
    let batching = |mut client: Beehive| worker(move || client.take_all(&fresh("lock"), BATCH));
    let entries = [
        Entry::custom(ACQUIRE_ALL, |clients, length| {
            let mut workers: Vec<_> = (0..clients).map(connect).map(batching).collect();
            let calls = turn::run(&mut workers, length);
            Sample {
                rate: calls.rate * f64::from(BATCH),
                client_cpu_us: calls.client_cpu_us / f64::from(BATCH),
                ..calls
            }
        }),
        Entry::each(TRY, |index| {
            let mut client = connect(index);
            worker(move || client.take(&fresh("lock")))
        }),
    ];
    let results = race(options, &options.clients, &entries);
    report.rates("New locks a second, 1,000 a call or one", &results);
    report.ratio(
        "locks a second",
        &results,
        [ACQUIRE_ALL, TRY],
        AtLeast(30.0),
    );
}

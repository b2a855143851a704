//! The same work, done by beehive and by each alternative.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Instant;

use super::postgres;
use crate::contestant::*;
use crate::options::Options;
use crate::race::{Entry, close_race, race};
use crate::report::Bound::{AtLeast, AtMost, Over};
use crate::report::{Report, Table};
use crate::turn::{self, Worker, worker};

const QUEUERS: u32 = 8;

pub fn refuse(options: &Options, report: &mut Report) {
    let ((_server, database), redis, etcd) = (postgres(), Redis::start(), Etcd::start());
    LeaseTable::create(&database);
    let entries = [
        refused(ADVISORY, || Advisory::connect(&database)),
        Entry::each(SELECT_1, |_| selecting_1(&database, 1)),
        refused(BEEHIVE, || Beehive::connect(&database)),
        refused(TABLE, || LeaseTable::connect(&database)),
        refused(REDIS, || Redis::connect(&redis)),
        refused(ETCD, || Etcd::connect(&etcd)),
    ];
    let results = close_race(options, &entries);
    report.rates("Refused tries a second", &results);
    report.chart("Refused tries a second", &results);
    report.ratio("refused try", &results, [BEEHIVE, TABLE], AtLeast(1.0));
    report.ratio("refused try", &results, [BEEHIVE, SELECT_1], AtLeast(0.75));
}

pub fn cycle(options: &Options, report: &mut Report) {
    let ((_server, database), redis, etcd) = (postgres(), Redis::start(), Etcd::start());
    LeaseTable::create(&database);
    let entries = [
        Entry::each(ADVISORY, |_| {
            cycling(Advisory::connect(&database), fresh("lock"))
        }),
        Entry::each(EMPTY_WRITE, |_| writing_nothing(&database, 2)),
        Entry::each(BEEHIVE, |_| {
            cycling(Beehive::connect(&database), fresh("lock"))
        }),
        Entry::each(TABLE, |_| {
            cycling(LeaseTable::connect(&database), fresh("lock"))
        }),
        Entry::each(REDIS, |_| cycling(Redis::connect(&redis), fresh("lock"))),
        Entry::each(ETCD, |_| cycling(Etcd::connect(&etcd), fresh("lock"))),
    ];
    let results = close_race(options, &entries);
    report.rates("Acquire-and-unlock cycles a second", &results);
    report.chart("Acquire-and-unlock cycles a second", &results);
    for (rival, bound) in [(TABLE, AtLeast(0.95)), (ETCD, Over(1.0))] {
        report.ratio("acquire and unlock", &results, [BEEHIVE, rival], bound);
    }
}

pub fn queue(options: &Options, report: &mut Report) {
    let ((_server, database), etcd) = (postgres(), Etcd::start());
    let entries = [
        queueing(ADVISORY, || Advisory::connect(&database)),
        queueing(BEEHIVE, || Beehive::connect(&database)),
        queueing(ETCD, || Etcd::connect(&etcd)),
    ];
    let results = race(options, &[QUEUERS], &entries);
    let median = |name| results.median_us(name, QUEUERS);
    let p99 = |name| results.series(name, QUEUERS, |sample| sample.p99_us);

    let columns = ["hand-overs a second", "median wait, µs", "p99 wait, µs"];
    let mut table = Table::new("8 clients queueing on one lock", columns);
    for name in [ADVISORY, BEEHIVE, ETCD] {
        table.row(name, [results.rate(name, QUEUERS), median(name), p99(name)]);
    }
    report.table(table);
    report.ratio("hand-overs", &results, [BEEHIVE, ETCD], AtLeast(3.0));
    let spread = p99(BEEHIVE).over(&median(BEEHIVE));
    report.target(
        "hand-overs, 8 clients: p99 wait ÷ median wait",
        spread,
        AtMost(3.0),
    );
}

/// Every client tries for the same lock, which one more client holds.
fn refused<'a, L: Locks + 'a>(label: &str, connect: impl Fn() -> L + 'a) -> Entry<'a> {
    Entry::new(label, move |clients| {
        let (mut holder, name) = (connect(), fresh("lock"));
        let contender = |_| {
            let (mut client, name) = (connect(), name.clone());
            worker(move || client.be_refused(&name))
        };
        let mut workers: Vec<_> = (0..clients).map(contender).collect();
        Box::new(move |length| {
            assert!(holder.try_lock(&name), "the free lock {name} was refused");
            let sample = turn::run(&mut workers, length);
            holder.unlock(&name);
            sample
        })
    })
}

/// Every client waits for the same lock and unlocks it at once. The wait is what is timed.
fn queueing<'a, Q: Queues + 'a>(label: &str, connect: impl Fn() -> Q + 'a) -> Entry<'a> {
    Entry::team(label, move |clients| {
        let (name, last_token) = (fresh("lock"), Arc::new(AtomicI64::new(0)));
        let queuer = |_| -> Worker {
            let (mut client, name, last_token) = (connect(), name.clone(), last_token.clone());
            Box::new(move || {
                let asked = Instant::now();
                let token = client.wait_for(&name);
                let waited = asked.elapsed();
                if let Some(token) = token {
                    let last = last_token.swap(token, Ordering::SeqCst);
                    assert!(token > last, "{name} was granted out of order");
                }
                client.unlock(&name);
                waited
            })
        };
        (0..clients).map(queuer).collect()
    })
}

//! Keeping a lock: how fast, at what cost to the database, and with a synchronous standby.

use beehive_tests::{Database, Replication, Server};

use super::postgres;
use crate::contestant::*;
use crate::cost::Cost;
use crate::options::Options;
use crate::race::{Entry, close_race};
use crate::report::Bound::{AtLeast, Under};
use crate::report::{Question, Report, Table, clients};
use crate::series::figure;
use crate::turn::worker;

const RENEW: &str = "beehive_renew";
const TRY: &str = "beehive_try_acquire";
const HEARTBEAT: &str = "beehive_heartbeat";
const ETCD_CLUSTER: &str = "etcd, three members";

const HOLDS_A_NODE: u32 = 10_000;

pub fn alone(options: &Options, report: &mut Report) {
    let ((server, database), redis, etcd) = (postgres(), Redis::start(), Etcd::start());
    LeaseTable::create(&database);
    let nodes = BusyNodes::create(options, &server);
    let entries = [
        Entry::each(SELECT_1, |_| selecting_1(&database, 1)),
        by_renew(&database),
        by_try(&database),
        nodes.beating(),
        by_table(&database),
        Entry::each(REDIS, |_| renewing(Redis::connect(&redis))),
        Entry::each(ETCD, |_| renewing(Etcd::connect(&etcd))),
    ];
    let results = close_race(options, &entries);
    nodes.assert_renewed();
    report.rates("Renewals a second", &results);
    report.chart("Renewals a second", &results);

    report.under(Question::Cost);
    let costed = [
        (&database, by_renew(&database)),
        (&database, by_try(&database)),
        (&nodes.database, nodes.beating()),
        (&database, by_table(&database)),
    ];
    report_costs(options, report, &costed);
}

pub fn with_standby(options: &Options, report: &mut Report) {
    let ((server, database), etcd) = (postgres(), Etcd::start_cluster(3));
    LeaseTable::create(&database);
    let nodes = BusyNodes::create(options, &server);
    let _standby = server.standby(Replication::Synchronous);
    let leader = Etcd::leader(&etcd);

    let renewals = [
        by_renew(&database),
        by_try(&database),
        nodes.beating(),
        by_table(&database),
        Entry::each(ETCD_CLUSTER, |_| renewing(Etcd::connect(leader))),
    ];
    let results = close_race(options, &renewals);
    nodes.assert_renewed();
    report.rates("Renewals a second, with a synchronous standby", &results);
    report.chart("Renewals a second, with a standby", &results);
    for call in [RENEW, TRY, HEARTBEAT] {
        let work = "renewal with a synchronous standby";
        report.ratio(work, &results, [call, TABLE], AtLeast(1.0));
    }

    let cycles = [
        Entry::each(BEEHIVE, |_| {
            cycling(Beehive::connect(&database), fresh("lock"))
        }),
        Entry::each(TABLE, |_| {
            cycling(LeaseTable::connect(&database), fresh("lock"))
        }),
        Entry::each(ETCD_CLUSTER, |_| {
            cycling(Etcd::connect(leader), fresh("lock"))
        }),
    ];
    let title = "Acquire-and-unlock cycles a second, with a synchronous standby";
    report.rates(title, &close_race(options, &cycles));
}

fn by_renew(database: &Database) -> Entry<'_> {
    Entry::each(RENEW, |_| renewing(Beehive::connect(database)))
}

fn by_try(database: &Database) -> Entry<'_> {
    Entry::each(TRY, |_| {
        let (mut client, name) = (Beehive::connect(database), fresh("lock"));
        worker(move || client.take(&name))
    })
}

fn by_table(database: &Database) -> Entry<'_> {
    Entry::each(TABLE, |_| renewing(LeaseTable::connect(database)))
}

/// A node with many holds for each client. They have a database of their own, so that their rows
/// do not slow the contestants that have one lock.
struct BusyNodes {
    database: Database,
    count: u32,
}

impl BusyNodes {
    fn create(options: &Options, server: &Server) -> Self {
        let nodes = Self {
            database: server.create_database("nodes"),
            count: options.clients.iter().copied().fold(1, u32::max),
        };
        for index in 0..nodes.count {
            nodes.connect(index).take_all(&fresh("lock"), HOLDS_A_NODE);
        }
        nodes.database.connect().run("VACUUM ANALYZE");
        nodes
    }

    fn connect(&self, index: u32) -> Beehive {
        let mut client = Beehive::connect(&self.database);
        client.acting_as(format!("busy-{index}"));
        client
    }

    fn beating(&self) -> Entry<'_> {
        Entry::each(HEARTBEAT, |index| {
            let mut client = self.connect(index);
            worker(move || client.heartbeat())
        })
    }

    fn assert_renewed(&self) {
        let renewed = "SELECT count(*) FROM beehive_locks WHERE renewed_at > acquired_at";
        let holds = self.count * HOLDS_A_NODE;
        assert_eq!(self.database.connect().int(renewed), holds.into());
    }
}

fn report_costs(options: &Options, report: &mut Report, entries: &[(&Database, Entry)]) {
    let columns = ["transaction ids", "dead rows", "bytes of WAL"];
    let mut table = Table::new("The cost of 100 renewals in quick succession", columns);
    for (database, entry) in entries {
        for &count in &options.clients {
            let (cost, sample) = Cost::of(database, || entry.run(count, 2 * options.turn));
            let [ids, rows, wal] = [cost.transaction_ids, cost.dead_rows, cost.wal_bytes]
                .map(|total| 100.0 * total / sample.operations as f64);
            let label = format!("{}, {}", entry.name(), clients(count));
            table.row(&label, [ids, rows, wal].map(figure));
            if entry.name() != TABLE {
                let what = |unit| format!("{label}: {unit} in 100 calls");
                report.target(&what("transaction ids"), ids, Under(1.0));
                report.target(&what("dead rows"), rows, Under(1.0));
            }
        }
    }
    report.table(table);
}

//! What the clients in `clients/` add to the calls that they make.

use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::{Ask, Client, ClientKind, Conn, Database, PgBouncer};

use super::postgres;
use crate::options::Options;
use crate::report::Bound::{AtMost, Under};
use crate::report::{Report, Table};
use crate::series::{Series, figure};
use crate::turn::timed;

const BATCH: u32 = 200;
/// For the runtimes that compile what they have run often.
const WARM_UP: Duration = Duration::from_secs(3);
const HANDOVERS: u64 = 9;
const HOLDS: usize = 1000;
const HOLDS_LEASE_MS: u32 = 8000;

const LOCK: Ask = Ask {
    name: "passed",
    mode: "exclusive",
    lease: Duration::from_secs(30),
    wait: None,
};

pub fn run(options: &Options, report: &mut Report) {
    let (server, database) = postgres();
    overhead(options, report, &database);
    handover(options, report, &database);
    // Autovacuum would take transaction ids too.
    server.configure("autovacuum", "off");
    server.reload();
    footprint(report, |kind| server.create_database(&kind.name()));
}

fn overhead(options: &Options, report: &mut Report, database: &Database) {
    let columns = ["with the library, µs", "two bare calls, µs"];
    let mut table = Table::new("An uncontended lock in each library", columns);
    for kind in ClientKind::LIBRARIES {
        let mut driver = kind.driver(database);
        let mut round = |length: Duration| {
            let (start, mut cycles, mut totals) = (Instant::now(), 0, [0.0; 2]);
            while start.elapsed() < length {
                driver.send(&format!("bench 1 {} {BATCH}", kind.name()));
                for (total, micros) in totals.iter_mut().zip(driver.expect("timed 1").split(' ')) {
                    *total += micros.parse::<f64>().expect("a number");
                }
                cycles += BATCH;
            }
            totals.map(|total| total / f64::from(cycles))
        };
        round(WARM_UP);
        let [library, bare] = Series::of_rounds(options.rounds, || round(options.turn * 2));
        table.row(&kind.name(), [&library, &bare]);
        let what = format!("{}: an uncontended lock over two bare calls", kind.name());
        report.target(&what, library.over(&bare), AtMost(1.5));
    }
    report.table(table);
}

fn handover(options: &Options, report: &mut Report, database: &Database) {
    let columns = ["directly, ms", "through PgBouncer, ms"];
    let mut table = Table::new("A hand-over between two clients", columns);
    let pooler = PgBouncer::start(database, 5);
    for kind in ClientKind::all() {
        let blocking = handovers_ms(options, kind, database);
        let polling = handovers_ms(options, kind, pooler.database());
        table.row(&kind.name(), [&blocking, &polling]);
        let what = format!("{}: a hand-over between two processes, ms", kind.name());
        report.target(&what, blocking, Under(20.0));
    }
    report.table(table);
}

/// Each round's median time from the end of one process's work to the start of the other's.
fn handovers_ms(options: &Options, kind: ClientKind, database: &Database) -> Series {
    let mut admin = database.connect();
    let [mut holder, mut next] = [(); 2].map(|()| Client::start(kind, database));
    holder.lock(1, LOCK);
    holder.held(1);
    let mut pass = |turn: u64| {
        next.lock(1, LOCK);
        admin.wait_until("SELECT EXISTS (SELECT FROM beehive_requests)");
        // Work of many lengths, so that it ends at every phase of the waiter's calls.
        sleep(Duration::from_millis(turn * 97 % 280));
        let took = timed(|| {
            holder.finish_work(1);
            next.held(1);
        });
        holder.left(1);
        std::mem::swap(&mut holder, &mut next);
        took.as_secs_f64() * 1000.0
    };
    let round = |round| Series::from_iter((0..HANDOVERS).map(|it| pass(round * HANDOVERS + it)));
    let medians = ((0..options.rounds.into()).map(round)).map(|round| round.median());
    let medians = medians.collect();
    holder.leave(1);
    medians
}

fn footprint(report: &mut Report, database_for: impl Fn(ClientKind) -> Database) {
    let mut table = Table::new(
        "1,000 holds in one process",
        ["threads", "connections", "calls a round", "transaction ids"],
    );
    for kind in ClientKind::LIBRARIES {
        let database = database_for(kind);
        let (mut driver, mut admin) = (kind.driver(&database), database.connect());
        driver.send(&format!("many 1 lock- {HOLDS} {HOLDS_LEASE_MS}"));
        let threads: u32 = driver.expect("holding 1").parse().expect("a number");

        let (mut connections, outlived) = (0, "renewed_at > acquired_at + lease");
        let kept = format!("SELECT count(*) FROM beehive_held_locks WHERE {outlived}");
        // A node's first heartbeat makes its row.
        admin.wait_until("SELECT bool_and(renewed_at > acquired_at) FROM beehive_held_locks");
        let so_far = |admin: &mut Conn| {
            let calls = admin.int("SELECT heartbeats + renewals FROM beehive_stats");
            (
                calls,
                admin.int("SELECT pg_snapshot_xmax(pg_current_snapshot())"),
            )
        };
        let (before, began) = (so_far(&mut admin), Instant::now());
        while admin.int(&kept) < HOLDS as i64 {
            assert!(!driver.has_said("lost"), "{kind:?} lost a hold");
            connections = connections.max(admin.int(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                 AND backend_type = 'client backend' AND pid <> pg_backend_pid()",
            ));
            sleep(Duration::from_millis(100));
        }
        let after = so_far(&mut admin);
        let rounds = (began.elapsed().as_secs_f64() * 4000.0 / f64::from(HOLDS_LEASE_MS)).ceil();
        let calls = (after.0 - before.0) as f64 / rounds;
        let ids = (after.1 - before.1) as f64;
        driver.send("leave 1");
        driver.expect("left 1 ok");

        table.row(
            &kind.name(),
            [threads.into(), connections as f64, calls, ids].map(figure),
        );
        let what = |cost| format!("{}: {cost} for 1,000 holds", kind.name());
        report.target(&what("threads"), f64::from(threads), AtMost(1.0));
        report.target(&what("connections"), connections as f64, AtMost(2.0));
        report.target(&what("calls a round"), calls, AtMost(1.0));
        report.target(&what("transaction ids"), ids, AtMost(1.0));
    }
    report.table(table);
}
